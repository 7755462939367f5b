"""A run folder while it is trained in. Only the chief worker opens it."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from keras_transformer_blocks.backend.workers import Workers
from keras_transformer_blocks.tasks import token_cache
from keras_transformer_blocks.tasks.checkpoint import Checkpoint
from keras_transformer_blocks.tasks.folder_lock import locked
from keras_transformer_blocks.tasks.run_folder import CHECKPOINT, MANIFEST, claimed


@dataclasses.dataclass(frozen=True)
class TrainingFolder:
    path: Path
    checkpoint: Checkpoint | None  # to resume from


@contextlib.contextmanager
def training_folder(
    path: Path, resume: bool, overwrite: bool, workers: Workers
) -> Iterator[TrainingFolder]:
    if resume and overwrite:
        raise ValueError("Give `resume` or `overwrite`, not both.")
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | None = None
        with workers.failing_together():
            if workers.is_chief:
                stack.enter_context(locked(path))
                if resume and (path / CHECKPOINT).exists():
                    file = stack.enter_context((path / CHECKPOINT).open("rb"))
                elif resume and (path / MANIFEST).exists():
                    raise FileExistsError(
                        f"The run in {path} has no checkpoint to resume. Train a copy of it "
                        f"further with `--from {path}`, or replace it with `--overwrite`."
                    )
                stack.enter_context(claimed(path, overwrite or file is not None))
                stack.callback(_remove_cache_without_checkpoint, path)
        if not workers.from_chief(file is not None):
            yield TrainingFolder(path, None)
            return
        file = file or stack.enter_context(tempfile.TemporaryFile())
        workers.copy_from_chief(file)  # so the workers need no shared disk
        yield TrainingFolder(path, Checkpoint(file, path / CHECKPOINT))


def _remove_cache_without_checkpoint(path: Path) -> None:
    if not (path / CHECKPOINT).exists():
        token_cache.remove_cache(path)
