"""The files of a run folder, and replacing them so that nothing is lost."""

import contextlib
import itertools
import json
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from keras_transformer_blocks import folders
from keras_transformer_blocks.errors import UsageError

MANIFEST, MODEL, HISTORY = "task.json", "model.keras", "history.json"
CHECKPOINT, RECORD = "checkpoint.zip", "checkpoint.json"  # the second is in the first
NAIVE_BAYES = "naive_bayes.npz"
TOKENIZERS = ("tokenizer", "target_tokenizer")
_TOKENIZER_FILES = [f"{name}{end}" for name in TOKENIZERS for end in (".model", ".imported.json")]
FILES = (MANIFEST, CHECKPOINT, MODEL, HISTORY, NAIVE_BAYES, *_TOKENIZER_FILES)
# What reading a damaged file may raise. zipfile takes some damage for a password or a new method.
_BAD_VALUES = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
DAMAGE = (*_BAD_VALUES, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_DRAFT = ".draft"


@contextlib.contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Hold the folder for writing. It raises now, rather than after hours of training."""
    if (lock := folders.lock_in(folder, _DRAFT)).is_symlink():
        raise UsageError(f"{lock} is a link, which no run's lock is. Choose another folder.")
    with folders.locked(folder, _DRAFT):
        taken = [name for name in FILES if os.path.lexists(folder / name)]
        if taken and not overwrite:
            ours = [name for name in (MANIFEST, CHECKPOINT) if _was_written_here(folder / name)]
            held = "a run" if MANIFEST in ours else "an unfinished run" if ours else taken[0]
            go_on = ", train it on with `--resume`" if CHECKPOINT in ours else ""
            raise FileExistsError(
                f"{folder} already holds {held}. Choose another folder{go_on}, or replace it with "
                "`--overwrite` (in Python, `overwrite=True`)."
            )
        yield


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A place for new files, so that a full disk leaves the folder's own whole."""
    try:
        with folders.draft_in(folder, _DRAFT) as draft:
            yield draft
    except (OSError, RuntimeError) as error:  # HDF5 raises either
        number = getattr(error, "errno", None)
        raise OSError(
            f"Cannot write in {folder}: {os.strerror(number) if number else error}. What it held "
            "is intact. Is its disk full?"
        ) from error


def put_in_place(draft: Path, names: Collection[str], outdated: Collection[str] = ()) -> None:
    """Each file is on the disk before any is renamed, so that a power cut leaves none half done."""
    folder = draft.parent
    ours = [name for name in {*names, *outdated} if _was_written_here(folder / name)]
    for name in names:
        with (draft / name).open("r+b") as file:
            os.fsync(file.fileno())
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            _set_aside(folder / name)
        (draft / name).replace(folder / name)
    for name in {*ours} - {*names}:
        (folder / name).unlink()


def _was_written_here(path: Path) -> bool:
    with contextlib.suppress(*DAMAGE):
        if path.name == CHECKPOINT:
            record = json.loads(zipfile.Path(path, RECORD).read_bytes()) if path.is_file() else {}
            return {"format_version", "task", "position"} <= record.keys()
        checksums = json_in(path.with_name(MANIFEST))["crc32"]
        if path.name == HISTORY:
            keys = {re.sub("^val_.*", "loss", key) for record in json_in(path) for key in record}
            return keys - {"learning_rate"} == {"step", "loss"}
        return path.name == MANIFEST or (path.is_file() and crc32(path) == checksums[path.name])
    return False


def _set_aside(path: Path) -> None:
    places = (path.with_stem(f"{path.stem}.old{number}") for number in itertools.count(1))
    kept = path.rename(next(place for place in places if not os.path.lexists(place)))
    warnings.warn(f"{path} is not as a run wrote it, so it is kept as {kept.name}.", stacklevel=2)


def json_in(path: Path) -> Any:
    if not path.is_file():  # a link to a device would be read for ever
        raise FileNotFoundError(f"{path.name} is not a file.")
    return json.loads(path.read_bytes())


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


@contextlib.contextmanager
def naming_damage(place: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        cause = f"{error} is missing" if re.fullmatch("'[^ ]*'", str(error)) else str(error)
        raise UsageError(
            f"The run in {place} is damaged: {cause.strip('.')}. Restore it from a copy, or train "
            "it again; `--resume` does that from a sound checkpoint."
        ) from error
