"""Keeping two processes from writing one folder."""

import contextlib
import fcntl
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

_LOCK = ".lock"
_held: set[tuple[Path, int]] = set()  # by a thread, which may enter again


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and removes it again if it stays empty. The lock ends with its process."""
    holder = (folder.resolve(), threading.get_ident())
    if holder in _held:
        yield
        return
    made = [path for path in (holder[0], *holder[0].parents) if not path.exists()]
    descriptor = _acquire(folder)
    _held.add(holder)
    try:
        yield
    finally:
        _held.remove(holder)
        with contextlib.suppress(OSError):
            (holder[0] / _LOCK).unlink()
            for path in made:
                path.rmdir()
        os.close(descriptor)


def _acquire(folder: Path) -> int:
    path = folder / _LOCK
    while True:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except (FileExistsError, NotADirectoryError):
            file = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
            raise NotADirectoryError(f"{file} is a file, so it cannot hold a run.") from None
        except OSError as error:
            raise type(error)(f"Cannot write in {folder}: {error.strerror}.") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        except FileNotFoundError:
            pass  # its last holder removed it just now
        except BlockingIOError:
            os.close(descriptor)
            raise BlockingIOError(
                f"Another process is writing {folder}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            warnings.warn(
                f"The file system of {folder} has no locks ({error.strerror}). See to it that no "
                "other process writes there.",
                stacklevel=2,
            )
            return descriptor
        os.close(descriptor)
