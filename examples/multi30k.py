"""Train an English-German translator on Multi30k with plain `fit()`, and export it.

    python examples/multi30k.py                  # downloads the data, 1.3 MB
    python examples/multi30k.py --data FOLDER    # or reads it from a folder

This is AdamW with constant dropout. `Translator.from_examples(pairs).fit(pairs)` has the tuned
recipe of `ktb train`, which learns more in the same time.

Multi30k is by Elliott et al. 2016, for non-commercial research and education.
"""

import argparse
from pathlib import Path

import keras

import keras_transformer_blocks as ktb

URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"


def read_split(split: str, folder: Path | None) -> list[tuple[str, str]]:
    names = [f"{split}.en.gz", f"{split}.de.gz"]
    if folder is not None:
        return ktb.data.read_pairs(*(folder / name for name in names))
    paths = [keras.utils.get_file(name, f"{URL}/{name}", cache_subdir="multi30k") for name in names]
    return ktb.data.read_pairs(*paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with train.en.gz, val.en.gz and so on")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/multi30k"))
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists; choose another --out")
    training, validation, test = (
        read_split(split, arguments.data) for split in ("train", "val", "test_2016_flickr")
    )

    tokenizer = ktb.text.SentencePieceTokenizer.train(text for pair in training for text in pair)
    model = ktb.models.Transformer.from_preset(
        "tiny", vocabulary_size=tokenizer.vocabulary_size, dtype=ktb.training.preferred_dtype()
    )
    task = ktb.tasks.Translator(model, tokenizer)
    model.summary()

    model.compile(keras.optimizers.AdamW(4e-3, beta_2=0.98, weight_decay=0.05, global_clipnorm=1))
    model.fit(
        task.dataset(training),
        validation_data=task.dataset(validation, shuffle=False),
        epochs=arguments.epochs,
        callbacks=[ktb.training.BudgetScheduler()],
        shuffle=False,  # the dataset shuffles itself
    )
    task.save(arguments.out)

    print(task.predict(["A dog runs along the beach."])[0])
    print(f"BLEU on test2016: {task.evaluate(test)['bleu']:.1f}")
    print(f"SavedModel: {task.export(arguments.out / 'serving')}")


if __name__ == "__main__":
    main()
