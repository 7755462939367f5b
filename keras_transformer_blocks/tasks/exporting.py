"""A task's export, and what it says of itself."""

import copy
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.backend.devices import tracing_for_cpu
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.runs.folder import claimed
from keras_transformer_blocks.serving.export import (
    Signature,
    check_quantize,
    checked_names,
    export_version,
)
from keras_transformer_blocks.serving.limits import MOST, ROWS
from keras_transformer_blocks.serving.served_model import for_export
from keras_transformer_blocks.tasks import int8_check, storing
from keras_transformer_blocks.tasks.base import BaseTask

_SHORT = 512  # tokens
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


def export(
    task: BaseTask,
    folder: Path,
    quantize: str | None,
    names: Sequence[str] | None,
    options: Mapping[str, Any],
) -> Path:
    check_text_ops()
    checked = task._checked_options(options)
    check_quantize(quantize)
    task = storing.in_float32(task)
    served, products = copy.copy(task), None
    if on_tensorflow():
        longest = 2 * task.max_length if task.max_length <= _SHORT else None
        run = functools.partial(_outputs, task._ids_read(int8_check.TEXTS[0])[: task.max_length])
        served.model, products = for_export(task.model, quantize, run, longest)
    with tracing_for_cpu():
        every = served._signatures(checked)
    wanted = {name: every[name] for name in checked_names(names, every)}
    if not on_tensorflow():
        return _export_on_tensorflow(
            task, folder, {**options, "quantize": quantize, "signatures": list(wanted)}
        )
    if quantize is not None:
        int8_check.warn_if_int8_differs(task.model, list(map(task._ids_read, int8_check.TEXTS)))
    tokenizers = list(storing.tokenizers_of(task).values())
    description = _description(task, checked, wanted) | {"quantize": quantize}
    return export_version(
        folder,
        wanted,
        task.model,
        tokenizers,
        products,
        checks_ragged=False,
        description=description,
    )


def _outputs(ids: list[int], model: Any, count: int) -> Any:
    rows = tf.constant([ids] * count)
    inputs = (rows, tf.fill(rows.shape, model.start_id)) if isinstance(model, Transformer) else rows
    return model(inputs, training=False)


def description_of(task: BaseTask) -> dict[str, Any]:
    """What `ktb info` shows of a run. Its limits and signatures are those of a default export."""
    signatures = task._signatures(options := task._checked_options({}))
    inputs = {name: {"inputs": list(each.example)} for name, each in signatures.items()}
    return _description(task, options, signatures) | {"signatures": inputs}


def _description(
    task: BaseTask, options: dict[str, Any], signatures: dict[str, Signature]
) -> dict[str, Any]:
    plain = bool | int | float | str  # which leaves out a glossary's terms
    limits = {name: most for each in signatures.values() for name, most in each.row_limits.items()}
    return {
        "task": task.kind,
        "version": task._saved_by,
        **{name: task.origin.get(name) for name in ("checkpoint", "revision", "parent")},
        "parameters": task.model.count_params(),
        **{name: getattr(task, name, None) for name in ("problem", "labels", "prompts")},
        "options": {name: value for name, value in options.items() if isinstance(value, plain)},
        "limits": {"max_length": task.max_length, "rows": MOST[ROWS], **limits},
    }


def _export_on_tensorflow(task: BaseTask, folder: Path, options: Any) -> Path:
    """From JAX or PyTorch. A process has one Keras backend, so a second one writes the export."""
    settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    environment = {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as scratch:
        with claimed(run := Path(scratch, "run"), overwrite=False):
            storing.write(task, run)
        command, job = [sys.executable, "-c", _SCRIPT, scratch], pickle.dumps((folder, options))
        done = subprocess.run(command, input=job, env=environment, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"The export failed:\n{done.stderr.decode(errors='replace')}")
        result, messages = pickle.loads(Path(scratch, "result").read_bytes())
    for message in messages:
        warn(message)
    if isinstance(result, Exception):
        raise result
    return result
