"""An encoder learns to tag named entities, with plain `fit()`.

python examples/tag.py TRAIN TEST    # CoNLL files
"""

import argparse

import keras_transformer_blocks as ktb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, metavar="FILE")
    training, test = map(ktb.data.read_conll, parser.parse_args().files)
    labels = sorted({label for _, tags in training for label in tags})

    tokenizer = ktb.text.SentencePieceTokenizer.train(" ".join(words) for words, _ in training)
    model = ktb.models.TokenClassifier.from_preset(
        "tiny", vocabulary_size=tokenizer.vocabulary_size, num_classes=len(labels)
    )
    task = ktb.tasks.TextTagger(model, tokenizer, labels)
    model.compile()
    model.fit(task.dataset(training), epochs=10, shuffle=False)  # the dataset shuffles itself

    print(task.predict(["I saw Ada Lovelace in London"])[0])
    print(task.evaluate(test))


if __name__ == "__main__":
    main()
