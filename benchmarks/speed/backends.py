"""A `tiny` training step on each Keras backend. They take turns, step by step.

python -m benchmarks.speed.backends DATA
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.speed.beside_commit import ROOT, in_turns, start

_BACKENDS = ("tensorflow", "jax", "torch")


def main() -> None:
    with contextlib.ExitStack() as stack:
        workers = []
        for backend in _BACKENDS:
            os.environ["KERAS_BACKEND"] = backend
            workers.append(stack.enter_context(start(ROOT, "train", Path(sys.argv[1], "multi30k"))))
        in_turns(workers, [None] * 3)
        replies = in_turns(workers, [None] * 30)
    medians = [np.median([reply["seconds"] for reply in side]) for side in replies]
    for backend, seconds in zip(_BACKENDS, medians, strict=True):
        print(f"{backend}: {seconds:.3f} s, {seconds / medians[0]:.2f} times TensorFlow's")


if __name__ == "__main__":
    main()
