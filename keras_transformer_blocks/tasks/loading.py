"""`ktb.load`: a run folder back to its task."""

import os
from pathlib import Path
from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.tasks.run_folder import read_run

_TASKS = {task.kind: task for task in (getattr(tasks, name) for name in tasks.__all__)}


def load(folder: str | os.PathLike[str]) -> Any:
    """Load the task that `ktb train` or a task's `save` wrote to `folder`.

    Its `model` is a plain float32 `keras.Model`; compile it to train further.

    Example:
        >>> ktb.load("runs/en-de").predict(["A dog runs."])  # doctest: +SKIP
        ['Ein Hund rennt.']
    """
    run = read_run(Path(folder))
    if run.task not in _TASKS:
        raise ValueError(
            f"The run in {folder} is for the task {run.task!r}, which this release does not have. "
            "Upgrade keras-transformer-blocks."
        )
    return _TASKS[run.task](run.model, **run.tokenizers, **run.settings)
