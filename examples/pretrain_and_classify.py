"""An encoder learns to fill gaps in text, and is then carried into a classifier.

python examples/pretrain_and_classify.py TRAIN TEST    # tables of `text` and `label`
"""

import argparse

import keras_transformer_blocks as ktb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, metavar="FILE")
    training, test = map(ktb.data.read_labeled, parser.parse_args().files)
    texts = [text for text, _ in training]

    filler = ktb.tasks.MaskFiller.from_examples(texts, vocabulary_size=8000)
    filler.fit(texts, epochs=3)  # any unlabeled text would do, and more of it does better
    print(filler.predict(["this is [MASK] best"])[0])

    task = ktb.tasks.TextClassifier.from_task(filler, training)
    task.fit(training, epochs=4)
    print(task.evaluate(test))


if __name__ == "__main__":
    main()
