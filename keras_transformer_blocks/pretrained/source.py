"""A checkpoint's small files, which travel with its tokenizer so that it can be written again."""

import base64
import dataclasses
import hashlib
import io
import zipfile
from typing import Any

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.pretrained.checkpoint import SMALL_FILES, Checkpoint
from keras_transformer_blocks.runs.stored import checked_size

_KEPT = [pattern for pattern in SMALL_FILES if not pattern.endswith(".index.json")]


def keep_source(task: Any, checkpoint: Checkpoint) -> None:
    content, folder = io.BytesIO(), checkpoint.folder
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(path for pattern in _KEPT for path in folder.glob(pattern)):
            # An entry of our own has no date, so that each import gives the same bytes.
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
        for name, data in checkpoint.spare_files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
        archive.comment = _digest(task)
    source = base64.b64encode(content.getvalue()).decode()
    task.tokenizer.definition = dataclasses.replace(task.tokenizer.definition, source=source)


def source_of(task: Any) -> zipfile.ZipFile:
    """The files, if they still describe the task. A refusal gives only the reason."""
    if task.tokenizer.is_trained_here:
        raise UsageError("it was trained from scratch, and not from an import.")
    if not (source := task.tokenizer.definition.source):
        raise UsageError("its import, by version 0.1.0, did not keep the checkpoint's files.")
    checked_size(archive := zipfile.ZipFile(io.BytesIO(base64.b64decode(source))))
    if archive.comment != _digest(task):
        raise UsageError("fine-tuning added characters to its tokenizer, or changed its window.")
    return archive


def _digest(task: Any) -> bytes:
    """Of what fine-tuning may change, and the files could then not say."""
    described = (task.tokenizer.definition.pieces, task.model.options.sliding_window)
    return hashlib.sha256(ascii(described).encode()).hexdigest().encode()
