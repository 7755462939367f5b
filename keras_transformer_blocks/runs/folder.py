"""The files of a run folder, and replacing them so that nothing is lost."""

import contextlib
import errno
import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer_blocks import folders
from keras_transformer_blocks.backend.devices import is_out_of_memory
from keras_transformer_blocks.errors import UsageError, warn

MANIFEST, MODEL, HISTORY = "task.json", "model.keras", "history.json"
CHECKPOINT, RECORD = "checkpoint.zip", "checkpoint.json"  # the second is in the first
_TOKENIZERS = [
    f"{side}tokenizer{end}" for side in ("", "target_") for end in (".model", ".imported.json")
]
_USUAL_FILES = (MANIFEST, CHECKPOINT, MODEL, HISTORY, *_TOKENIZERS)  # a manifest may list more
# What reading a damaged file may raise. zipfile takes some damage for a password or a new method.
_BAD_VALUES = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
DAMAGE = (*_BAD_VALUES, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_DRAFT, _SAVED, _DELETE = ".draft", ".saved", ".delete"


@contextlib.contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Hold the folder for writing. It raises now, rather than after hours of training."""
    if (lock := folders.lock_in(folder, _DRAFT)).is_symlink():
        raise UsageError(f"{lock} is a link, which no run's lock is. Choose another folder.")
    with folders.locked(folder, _DRAFT):
        _finish_saving(folder)
        taken = [name for name in _USUAL_FILES if os.path.lexists(folder / name)]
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
        if (number := _errno_of(error)) is None:
            raise
        hint = " Is its disk full?" if number in folders.NO_ROOM else ""
        raise OSError(
            f"Cannot write in {folder}: {os.strerror(number)}. What it held is intact.{hint}"
        ) from error


def _errno_of(error: BaseException) -> int | None:
    """The operating system's error number, if it has one. HDF5 puts it in the message."""
    in_message = re.search(r"\berrno = (\d+)", str(error))
    return int(in_message[1]) if in_message else getattr(error, "errno", None)


def replace_checkpoint(draft: Path) -> None:
    _prepare(draft / CHECKPOINT)
    (draft / CHECKPOINT).replace(draft.parent / CHECKPOINT)


def replace_run(draft: Path, keeps_checkpoint: bool) -> None:
    """Put the draft's files in place, and delete those of the old run that it lacks.

    One rename, of the draft itself, turns the old run into the new one. From then on `current`
    finds each file, whether or not it has been moved yet.
    """
    folder, new, listed = draft.parent, _files_in(draft), []
    with contextlib.suppress(*DAMAGE):
        listed = list(json_in(folder / MANIFEST)["crc32"].keys())
    for old in _files_in(folder):
        is_kept = (draft / old.name).exists() or (old.name == CHECKPOINT and keeps_checkpoint)
        if not is_kept and old.name in (*_USUAL_FILES, *listed) and _was_written_here(old):
            (draft / f"{old.name}{_DELETE}").touch()
    for path in new:
        _prepare(path)
    draft.rename(folders.working_path(folder, _SAVED))
    _finish_saving(folder)


def _files_in(folder: Path) -> list[Path]:
    """The manifest comes last, since it tells whose the others are."""
    return sorted(filter(Path.is_file, folder.iterdir()), key=lambda path: path.name == MANIFEST)


def current(folder: Path, name: str) -> Path:
    """The path from which to read a run's file, also after a save that was killed."""
    for saved in folders.working_folders(folder, _SAVED):
        if (saved / name).exists() or (saved / f"{name}{_DELETE}").exists():
            return saved / name
    return folder / name


def _finish_saving(folder: Path) -> None:
    for saved in folders.working_folders(folder, _SAVED):
        for path in _files_in(saved):
            if path.suffix == _DELETE:
                (folder / path.stem).unlink(missing_ok=True)
            else:
                path.replace(folder / path.name)
    folders.remove_working_folders(folder, _SAVED)


def _prepare(new: Path) -> None:
    """Flush a draft's file against a power cut, and move any user's file out of its way."""
    with new.open("r+b") as file:
        os.fsync(file.fileno())
    old = new.parent.with_name(new.name)
    if os.path.lexists(old) and not _was_written_here(old):
        _set_aside(old)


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
    warn(f"{path} is not as a run wrote it, so it is kept as {kept.name}.")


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
        # zipfile seeks to wherever a damaged offset points.
        if _errno_of(error) not in (None, errno.EINVAL) or is_out_of_memory(error):
            raise  # the machine's fault, not the file's
        if unknown := re.search(r"Could not locate (\w+ '[^']*')", str(error)):  # Keras's words
            raise UsageError(
                f"The run in {place} needs the {unknown[1]:.80}, which is not registered with "
                "Keras. Import the module that defines it."
            ) from error
        cause = f"{error} is missing" if re.fullmatch("'[^ ]*'", str(error)) else str(error)
        raise UsageError(
            f"The run in {place} is damaged: {cause.strip('.')}. Restore it from a copy, or train "
            "it again; `--resume` does that from a sound checkpoint."
        ) from error
