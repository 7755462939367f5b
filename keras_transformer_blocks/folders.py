"""Writing in a user's folder: one writer at a time, and nothing deleted that is not ours.

The name of each working folder ends in a checksum. That proves who made it, even after a crash.
"""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def working_path(parent: Path, prefix: str) -> Path:
    return parent / _signed(f"{prefix}-{secrets.token_hex(4)}")


def new_working_folder(parent: Path, prefix: str) -> Path:
    (folder := working_path(parent, prefix)).mkdir()
    return folder


def working_folders(parent: Path, prefix: str) -> list[Path]:
    found = (each for each in parent.glob(f"{prefix}-*") if not each.is_symlink())
    return [each for each in found if each.name == _signed(each.name[:-9])]


def remove_working_folders(parent: Path, prefix: str) -> None:
    for folder in working_folders(parent, prefix):
        shutil.rmtree(folder, ignore_errors=True)


def _signed(name: str) -> str:
    return f"{name}-{zlib.crc32(f'keras-transformer-blocks{name}'.encode(errors='replace')):08x}"


@contextlib.contextmanager
def draft_in(parent: Path, prefix: str) -> Iterator[Path]:
    """A working folder in a `locked` one, for files that are not whole yet."""
    draft = new_working_folder(parent, prefix)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def naming_full_tmpdir() -> Iterator[None]:
    """Around the writing of temporary files, whose errors do not say which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(
            f"Cannot write in {tempfile.gettempdir()}: {error.strerror}. Make room there, or set "
            "TMPDIR to another folder."
        ) from error


def lock_in(folder: Path, prefix: str) -> Path:
    return folder / f"{prefix}.keras-transformer-blocks.lock"


@contextlib.contextmanager
def locked(folder: Path, prefix: str, wait: bool = False) -> Iterator[None]:
    """Make and hold a folder, and clear the drafts of a killed process. If it stays empty, it goes.

    The thread that holds it may enter again.
    """
    path = lock_in(Path(os.path.realpath(folder)), prefix)
    made = [each for each in path.parents if not os.path.lexists(each)]
    if not (nearest := path.parents[len(made)]).is_dir():
        raise NotADirectoryError(f"{nearest} is a file, so nothing can be written in it.")
    lock = filelock.FileLock(path, is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise BlockingIOError(
            f"Another process is writing {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise type(error)(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        if lock.lock_counter == 1:
            remove_working_folders(folder, prefix)
        yield
    finally:
        if lock.lock_counter == 1:
            with contextlib.suppress(OSError):
                path.unlink()
                for each in made:
                    each.rmdir()
        lock.release()
