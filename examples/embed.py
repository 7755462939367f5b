"""An encoder learns sentence embeddings from pairs that belong together, such as translations.

python examples/embed.py FILE [FILE]    # a table of pairs, or two aligned files
"""

import argparse

import keras_transformer_blocks as ktb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", metavar="FILE")
    pairs = ktb.data.read_pairs(*parser.parse_args().files)
    cut = len(pairs) * 19 // 20
    training, test = pairs[:cut], pairs[cut:]

    tokenizer = ktb.text.SentencePieceTokenizer.train(text for pair in training for text in pair)
    model = ktb.models.TextEncoder.from_preset(
        "tiny", vocabulary_size=tokenizer.vocabulary_size, pooling="mean", unit_length=True
    )
    task = ktb.tasks.TextEmbedder(model, tokenizer)
    task.fit(training, epochs=2)

    first, second = task.predict(test[0])
    print(f"cosine {sum(a * b for a, b in zip(first, second, strict=True)):.2f} for {test[0]}")
    print(task.evaluate(test))


if __name__ == "__main__":
    main()
