"""Check and time this package on a GPU, within eight minutes.

    KERAS_BACKEND=jax python -m benchmarks.gpu FOLDER [--parts multi30k precision attention speed]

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

_SECONDS, _FOR_MULTI30K, _FOR_OTHERS = 475, 320, 100  # in all, and the most for each part
_PARTS = ("multi30k", "precision", "attention", "speed")


class Runner:
    """Each measurement has a process of its own, since JAX keeps most of a GPU's memory."""

    def __init__(self) -> None:
        self._end, self.has_failed = time.monotonic() + _SECONDS, False
        usual = "jax" if importlib.util.find_spec("jax") else "torch"
        self._environment = {"KERAS_BACKEND": usual, "TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}

    def __call__(
        self, title: str, module: str, *arguments: object, seconds: int = _FOR_OTHERS
    ) -> dict:
        command = [sys.executable, "-m", f"benchmarks.gpu.{module}", *map(str, arguments)]
        seconds = max(min(seconds, int(self._end - time.monotonic())), 0)
        try:
            printed = subprocess.check_output(
                command, env=self._environment, timeout=seconds, text=True
            )
        except subprocess.SubprocessError as error:
            print(f"{title}: {error}", flush=True)
            self.has_failed = True
            return {}
        figures = json.loads(printed.splitlines()[-1])
        shown = (
            f"{k} {v:,.{0 if v > 999 else 4}f}" if isinstance(v, float) else f"{k} {v}"
            for k, v in figures.items()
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
    if not device:
        sys.exit(1)
    size, peak = "full" if device["GPU"] else "small", device["peak TFLOP/s"]
    if "multi30k" in arguments.parts:
        run("Multi30k", "ours", "multi30k", arguments.folder, 3, size, seconds=_FOR_MULTI30K)
    if "precision" in arguments.parts:
        run("bfloat16 against float32", "ours", "precision")
    for kind in ("causal", "windowed", "padded") if "attention" in arguments.parts else ():
        run(f"A step of {kind} attention", "ours", "attention", size, kind)
    for preset in ("base", "big") if "speed" in arguments.parts else ():
        ours = run(f"`{preset}`", "ours", "speed", preset, size, peak)
        if importlib.util.find_spec("torch"):
            peer = run(f"`{preset}` in PyTorch", "peer", preset, size, peak, device["dtype"])
            if ours and "tokens/s" in peer:
                print(f"`{preset}`: {ours['tokens/s'] / peer['tokens/s']:.2f} times PyTorch eager")
    sys.exit(run.has_failed)


if __name__ == "__main__":
    main()
