"""Check and time this package on a GPU, within eight minutes.

    KERAS_BACKEND=jax python -m benchmarks.gpu FOLDER [--parts precision speed attention multi30k]

FOLDER holds Multi30k's train, val and test_2016_flickr, each as .en.gz and .de.gz. It needs Keras,
JAX or PyTorch, sentencepiece and sacreBLEU, but no TensorFlow. Without a GPU every size is small,
which only shows that it works.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

_SECONDS = 470
_AFTER_TRAINING = 110  # seconds, for compiling, validating and translating
_PARTS = ("precision", "speed", "attention", "multi30k")


class Runner:
    """Each measurement has a process of its own, since JAX keeps most of a GPU's memory."""

    def __init__(self) -> None:
        self._end, self.has_failed = time.monotonic() + _SECONDS, False
        usual = "jax" if importlib.util.find_spec("jax") else "torch"
        self._environment = {"KERAS_BACKEND": usual, "TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def __call__(self, title: str, module: str, *arguments: object) -> dict:
        command = [sys.executable, "-m", f"benchmarks.gpu.{module}", *map(str, arguments)]
        try:
            printed = subprocess.check_output(
                command, env=self._environment, timeout=max(self.seconds_left, 0), text=True
            )
        except subprocess.SubprocessError as error:
            print(f"{title}: {error}", flush=True)
            self.has_failed = True
            return {}
        figures = json.loads(printed.splitlines()[-1])
        shown = (
            f"{k} {v:,.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items()
        )
        print(f"{title}: {', '.join(shown)}", flush=True)
        self.has_failed = self.has_failed or figures.get("agrees") is False
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    arguments, run = parser.parse_args(), Runner()
    device = run("Device", "ours", "device")
    size = "full" if device.get("GPU") else "small"
    if "precision" in arguments.parts:
        run("bfloat16 against float32", "ours", "precision")
    for preset in ("base", "big") if "speed" in arguments.parts else ():
        ours = run(f"`{preset}`", "ours", "speed", preset, size, device.get("peak TFLOP/s"))
        if importlib.util.find_spec("torch"):
            peer = run(f"`{preset}` in PyTorch", "peer", preset, size, device.get("peak TFLOP/s"))
            if ours and peer:
                print(f"`{preset}`: {ours['tokens/s'] / peer['tokens/s']:.2f} times PyTorch eager")
    if "attention" in arguments.parts:
        run("Causal attention, forward and backward", "ours", "attention", size)
    if "multi30k" in arguments.parts:
        minutes = min(3, max(run.seconds_left - _AFTER_TRAINING, 6) / 60)
        run("Multi30k", "ours", "multi30k", arguments.folder, minutes, size)
    sys.exit(run.has_failed)


if __name__ == "__main__":
    main()
