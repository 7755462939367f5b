"""Import pretrained models, adapt them with default settings, and score them.

    .venv/bin/python benchmarks/pretrained.py news DATA    # t5-small's export
    .venv/bin/python benchmarks/pretrained.py sst2 DATA    # all-MiniLM-L6-v2 as a classifier
    .venv/bin/python benchmarks/pretrained.py memory DATA  # the peak of `ktb import`

DATA holds the folders newstest2014 and sst2. Run nothing beside it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import sacrebleu
from commands import KTB, T5, translate_as_server

MINI_LM = ("sentence-transformers/all-MiniLM-L6-v2",)
SMOL_LM = ("HuggingFaceTB/SmolLM2-135M-Instruct",)
NEWS_LINES = 128


def ktb(*arguments: object, program: object = KTB) -> int:
    """Run a command, and return its peak memory in bytes."""
    process = subprocess.Popen(list(map(str, (program, *arguments))))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"ktb {arguments[0]} failed.")
    return usage.ru_maxrss * 1024  # Linux's unit


def news(data: Path, scratch: Path) -> None:
    ktb("import", *T5, "--out", scratch)
    ktb("export", scratch, scratch / "serving", "--beams", 4)
    paths = (data / "newstest2014" / f"newstest2014.{language}" for language in ("en", "de"))
    sources, references = (path.read_text("utf-8").split("\n")[:NEWS_LINES] for path in paths)
    found = translate_as_server(scratch / "serving" / "1", sources)
    print(f"{sacrebleu.corpus_bleu(found, [references]).score:.2f} BLEU on {NEWS_LINES} lines")


def sst2(data: Path, scratch: Path) -> None:
    start, adapted, folder = scratch / "start", scratch / "adapted", data / "sst2"
    ktb("import", *MINI_LM, "--out", start)
    training = ["--train", folder / "train.tsv", "--valid", folder / "dev.tsv", "--minutes", 10]
    ktb("train", "classify", "--from", start, *training, "--out", adapted)
    ktb("evaluate", adapted, "--test", folder / "test.tsv")


def memory(data: Path, scratch: Path) -> None:
    """Beyond that of a process that has only imported the package and TensorFlow."""
    imports = "import tensorflow_text, keras_transformer_blocks.pretrained"
    at_start = ktb("-c", imports, program=sys.executable)
    for model in (MINI_LM, T5, SMOL_LM):
        peak = ktb("import", *model, "--out", scratch, "--overwrite")
        size = (scratch / "model.keras").stat().st_size
        print(f"{model[0]}: {size / 1e6:.0f} MB in float32, peak {(peak - at_start) / size:.2f} x")


def main() -> None:
    jobs = {job.__name__: job for job in (news, sst2, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=list(jobs))
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs[arguments.job](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
