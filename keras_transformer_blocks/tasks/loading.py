"""`ktb.load`: a run folder back to its task."""

import os
import warnings
from pathlib import Path
from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.tasks.checkpoint import Checkpoint
from keras_transformer_blocks.tasks.run_folder import CHECKPOINT, MANIFEST, Run, read_run

_TASKS = {task.kind: task for task in (getattr(tasks, name) for name in tasks.__all__)}


def load(folder: str | os.PathLike[str]) -> Any:
    """Load the task that `ktb train` or a task's `save` wrote to `folder`.

    Its `model` is a plain float32 `keras.Model`; compile it to train further. An unfinished run
    gives the latest weights of its checkpoint, as does the path of a `checkpoint.zip` itself.

    Example:
        >>> ktb.load("runs/en-de").predict(["A dog runs."])  # doctest: +SKIP
        ['Ein Hund rennt.']
    """
    path = Path(folder)
    if not (path / MANIFEST).exists() and (path / CHECKPOINT).exists():
        warnings.warn(f"The run in {path} is unfinished. Its checkpoint is read.", stacklevel=2)
        path /= CHECKPOINT
    if not (path.suffix == ".zip" and path.is_file()):
        return task_of(read_run(path), path)
    with path.open("rb") as file:
        return task_of(Checkpoint(file, path).run("float32"), path)


def task_of(run: Run, place: Path) -> Any:
    if run.task not in _TASKS:
        raise ValueError(
            f"The run in {place} is for the task {run.task!r}, which this release does not have. "
            "Upgrade keras-transformer-blocks."
        )
    try:
        task = _TASKS[run.task](run.model, **run.tokenizers, **run.settings)
    except TypeError as error:
        raise ValueError(f"The run in {place} is damaged: {error}") from error
    task.history = run.history
    return task
