"""An export from JAX or PyTorch. A process has one Keras backend, so a second one writes it."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SCRIPT = """
import pathlib, pickle, sys
import keras_transformer_blocks as ktb
scratch = pathlib.Path(sys.argv[1])
folder, options = pickle.load(sys.stdin.buffer)
try:
    result = ktb.load(scratch / "run").export(folder, **options)
except (ktb.errors.UsageError, OSError) as error:
    result = error
(scratch / "result").write_bytes(pickle.dumps(result))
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
        result = pickle.loads(Path(scratch, "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return result
