"""A decoder-only model learns a plain text, and writes more of it.

python examples/generate.py FILE [--minutes 2]
"""

import argparse

import keras_transformer_blocks as ktb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--minutes", type=float, default=2)
    arguments = parser.parse_args()
    text = ktb.data.read_text(arguments.file)
    cut = len(text) * 19 // 20
    training, validation = text[:cut], text[cut:]

    task = ktb.tasks.TextGenerator.from_examples(training)
    task.fit(training, validation, minutes=arguments.minutes)

    print(task.predict([""], top_p=0.9, max_new_tokens=200)[0])
    print(task.evaluate(validation))


if __name__ == "__main__":
    main()
