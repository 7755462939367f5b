"""Time and memory of `ktb train` up to its first step, for a corpus and for ten times as much.

    .venv/bin/python benchmarks/preparation.py deu-eng.zip

The larger corpus has each pair ten times, with a number in front so that all differ.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from commands import KTB

import keras_transformer_blocks as ktb


def prepare(corpus: Path, out: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes, read on Linux."""
    command = [KTB, "train", "translate", "--train", corpus, "--out", out]
    started = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        print(next(line for line in process.stderr if line.startswith("Training on")), end="")
        seconds, status = time.monotonic() - started, Path(f"/proc/{process.pid}/status")
        peak = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
        process.terminate()
    return seconds, int(peak.split()[1]) * 1024 / 1e9


def main() -> None:

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    with tempfile.TemporaryDirectory() as scratch:
        larger = Path(scratch, "larger.tsv")
        with larger.open("w", encoding="utf-8") as file:
            for source, target in ktb.data.read_pairs(corpus, stream=True):
                file.writelines(f"{n} {source}\t{n} {target}\n" for n in range(10))
        results = [prepare(path, Path(scratch, path.stem)) for path in (corpus, larger)]
    for label, (small, large) in zip(("s", "GB"), zip(*results, strict=True), strict=True):
        print(f"{small:.2f} {label} and {large:.2f} {label}: {large / small:.2f} times")


if __name__ == "__main__":
    main()
