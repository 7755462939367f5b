"""An export from JAX or PyTorch. A process has one Keras backend, so a second one writes it."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SCRIPT = """
import pathlib, pickle, sys, warnings
import keras_transformer_blocks as ktb
scratch = pathlib.Path(sys.argv[1])
folder, options = pickle.load(sys.stdin.buffer)
warned = []
warnings.showwarning = lambda message, kind, *_: warned.append((str(message), kind))
try:
    result = ktb.load(scratch / "run").export(folder, **options)
except (ktb.errors.UsageError, OSError) as error:
    result = error
messages = [message for message, kind in warned if kind is UserWarning]
(scratch / "result").write_bytes(pickle.dumps((result, messages)))
"""


def export_on_tensorflow(save: Callable[[Path], None], folder: Path, options: Any) -> Path:
    settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    environment = {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as scratch:
        save(Path(scratch, "run"))
        command, job = [sys.executable, "-c", _SCRIPT, scratch], pickle.dumps((folder, options))
        done = subprocess.run(command, input=job, env=environment, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"The export failed:\n{done.stderr.decode(errors='replace')}")
        result, messages = pickle.loads(Path(scratch, "result").read_bytes())
    for message in messages:
        warnings.warn(message, stacklevel=3)
    if isinstance(result, Exception):
        raise result
    return result
