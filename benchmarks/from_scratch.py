"""Train one task with `ktb train` and default settings, and score its test set.

    .venv/bin/python benchmarks/from_scratch.py generate input.txt    # tiny Shakespeare
    .venv/bin/python benchmarks/from_scratch.py classify FOLDER       # train, dev and test.tsv
    .venv/bin/python benchmarks/from_scratch.py tag FOLDER            # train, dev and test.conll

Further flags go to `ktb train`. Run nothing beside it.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import shakespeare
from commands import KTB

import keras_transformer_blocks as ktb


def score_without_naive_bayes(run: Path, test: Path) -> None:
    task = ktb.load(run)
    task.naive_bayes = None
    print(f"the transformer alone: {task.evaluate(ktb.data.read_labeled(test))['accuracy']:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["generate", "classify", "tag"])
    parser.add_argument("data", type=Path)
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, training, test = (Path(scratch, name) for name in ("run", "train", "test"))
        if arguments.task == "generate":
            for path, text in zip((training, test), shakespeare.split(arguments.data), strict=True):
                path.write_text(text, "utf-8")
        else:
            suffix = "tsv" if arguments.task == "classify" else "conll"
            training, test = (arguments.data / f"{name}.{suffix}" for name in ("train", "test"))
            flags += ["--valid", arguments.data / f"dev.{suffix}"]
        started = time.monotonic()
        subprocess.check_call(
            [KTB, "train", arguments.task, "--train", training, "--out", run, *flags]
        )
        print(f"training command: {time.monotonic() - started:.0f} s", flush=True)
        subprocess.check_call([KTB, "evaluate", run, "--test", test])
        if arguments.task == "classify":
            score_without_naive_bayes(run, test)


if __name__ == "__main__":
    main()
