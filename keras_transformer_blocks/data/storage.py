"""A file that is written once from start to end, and then read at any place."""

import contextlib
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO

import numpy as np


class Storage:
    def __init__(self, file: IO[bytes], remedy: str = "") -> None:
        self._file, self._remedy = file, remedy
        self._lock = threading.Lock()
        weakref.finalize(self, _close, file)

    @classmethod
    def temporary(cls) -> "Storage":
        """It has no name, so even a killed process leaves nothing behind."""
        remedy = f"Make room in {tempfile.gettempdir()}, or set TMPDIR to another folder."
        return cls(tempfile.TemporaryFile(), remedy)

    @classmethod
    def create(cls, path: Path) -> "Storage":
        return cls(path.open("w+b"), f"Make room in {path.parent}.")

    def append(self, content: bytes) -> None:
        try:
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            message = f"Cannot keep the corpus on disk: {error.strerror}. {self._remedy}"
            raise OSError(message) from error

    def mapped(self, dtype: str) -> np.ndarray:
        """Its pages are the system's cache, which gives way when memory is short."""
        is_empty = not self._file.seek(0, os.SEEK_END)
        return np.zeros(0, dtype) if is_empty else np.asarray(np.memmap(self._file, dtype, "r"))

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # a full disk has been reported
        file.close()
