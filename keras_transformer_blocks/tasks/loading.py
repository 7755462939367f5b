"""`ktb.load`: a run folder back to its task."""

import os
import warnings
from pathlib import Path
from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.tasks.checkpoint import Checkpoint
from keras_transformer_blocks.tasks.run_folder import CHECKPOINT, DAMAGE, MANIFEST, Run, read_run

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
    if path.suffix == ".zip" and path.is_file():
        with path.open("rb") as file:
            return task_of(Checkpoint(file, path).run("float32"), path)
    run = read_run(path)
    _warn_of_later_training(path / CHECKPOINT, run)
    return task_of(run, path)


def _warn_of_later_training(path: Path, run: Run) -> None:
    try:
        with path.open("rb") as file:
            is_later = Checkpoint(file, path).record["position"]["history"] != run.history
    except DAMAGE:
        return  # the run does not need it
    if is_later:
        warnings.warn(
            f"{path.parent} gives the model of its last finished training. A later one is "
            f"unfinished; for its weights, give the path {path}.",
            stacklevel=3,
        )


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
