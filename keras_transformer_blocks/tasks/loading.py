"""`ktb.load`: a run folder back to its task."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer_blocks.errors import UsageError, warn
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.folder import CHECKPOINT, DAMAGE, MANIFEST, current
from keras_transformer_blocks.runs.stored import FinishedRun
from keras_transformer_blocks.tasks.registry import TASKS
from keras_transformer_blocks.tasks.storing import restored


def load(folder: str | os.PathLike[str]) -> Any:
    """Load the task that `ktb train` or a task's `save` wrote to `folder`.

    Its `model` is a plain float32 `keras.Model`; compile it to train further. An unfinished run
    gives the latest weights of its checkpoint, as does the path of a `checkpoint.zip` itself.

    Example:
        >>> ktb.load("runs/en-de").predict(["A dog runs."])  # doctest: +SKIP
        ['Ein Hund rennt.']
    """
    with stored_in(path := Path(folder)) as stored:
        task = task_in(stored, "float32")
    if stored.path != path:
        warn(f"The run in {path} is unfinished. Its checkpoint is read.")
    elif _history_in(current(path, CHECKPOINT)) not in (None, task.history):
        warn(
            f"{path} gives the model of its last finished training. A later one is unfinished; "
            f"for its weights, give the path {path / CHECKPOINT}."
        )
    return task


@contextlib.contextmanager
def stored_in(path: Path) -> Iterator[FinishedRun | Checkpoint]:
    """The finished run at `path`, or else the checkpoint that it is or holds."""
    if not current(path, MANIFEST).exists() and (path / CHECKPOINT).is_file():
        path /= CHECKPOINT
    if path.suffix == ".zip" and path.is_file():
        with path.open("rb") as file:
            yield Checkpoint(file, path)
    else:
        yield FinishedRun(path)


def _history_in(path: Path) -> list[Any] | None:
    # A finished run does not need its checkpoint, which may be missing or damaged.
    with contextlib.suppress(*DAMAGE), path.open("rb") as file:
        return Checkpoint(file, path).history()
    return None


def task_in(stored: FinishedRun | Checkpoint, dtype: str) -> Any:
    if (kind := stored.record["task"]) not in TASKS:
        raise UsageError(
            f"The run in {stored.path} is for the task {kind!r:.60}, which this release does not "
            "have. Upgrade keras-transformer-blocks."
        )
    task = restored(TASKS[kind].load(), stored, dtype)
    task._loaded_from = str(stored.path)
    return task
