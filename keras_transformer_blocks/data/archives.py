"""From a path to its bytes, through gzip and zip."""

import contextlib
import dataclasses
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

_GZIP_MARK, _ZIP_MARKS = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_BLOCK = 1 << 20
_OTHER_KINDS = {
    "a tar archive": rb"(?s).{257}ustar[\0 ]",
    "compressed with xz": rb"\xfd7zXZ\0",
    "compressed with bzip2": rb"BZh\d1AY&SY",
    "compressed with Zstandard": rb"\x28\xb5\x2f\xfd",
    "Parquet": rb"PAR1\x15",
    "a workbook or a document": rb"\xd0\xcf\x11\xe0",
}
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_NOT_DATA = re.compile(r"\..*|_?(readme|about|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a bad offset.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


@dataclasses.dataclass(frozen=True)
class Source:
    """Bytes that can be read any number of times."""

    name: str
    open_raw: Callable[[], IO[bytes]]
    member: str | None = None  # of a zip archive

    @classmethod
    def of_bytes(cls, content: bytes, name: str) -> "Source":
        return cls(name, lambda: io.BytesIO(content))

    @classmethod
    def of_path(cls, path: str | os.PathLike[str]) -> "Source":
        """`corpus.zip/train.tsv` is a file in an archive."""
        path = Path(path)
        for parent in path.parents:
            if parent.is_file() and (archive := cls.of_path(parent))._is_zip():
                return archive._member(path.relative_to(parent).as_posix())
        if not path.is_file():  # a pipe can be read only once
            return cls.of_bytes(path.read_bytes(), str(path))
        return cls(str(path), lambda: path.open("rb"))

    @property
    def name_parts(self) -> list[str]:
        return Path(self.name).name.lower().removesuffix(".gz").split(".")

    def files(self) -> list["Source"]:
        """Itself, or the files of a zip archive, without its readme and licence."""
        if not self._is_zip():
            return [self]
        names = [name for name in self._names() if not name.endswith("/")]
        if _WORKBOOK_PARTS & set(names):
            raise ValueError(f"{self.name} is a workbook or a document. Save it as CSV or text.")
        data = [name for name in names if not _NOT_DATA.fullmatch(PurePosixPath(name).name)]
        return [self._member(name) for name in data]

    def only_file(self) -> "Source":
        files = self.files()
        if not files:
            raise ValueError(f"There is no text in {self.name}.")
        if len(files) > 1:
            raise ValueError(
                f"{self.name} holds several files: {[file.member for file in files[:20]]}. Name "
                f"one as if the archive were a folder, as in `{files[0].name}`; or choose two "
                "aligned files with `--languages`."
            )
        head = next(files[0].blocks(), b"")
        for kind, mark in _OTHER_KINDS.items():
            if re.match(mark, head):
                raise ValueError(f"{files[0].name} is {kind}. Unpack it, or save it as text.")
        return files[0]

    def blocks(self) -> Iterator[bytes]:
        with self.open_raw() as raw, self._naming_damage(), contextlib.ExitStack() as stack:
            stream = raw
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(raw))
                stream = stack.enter_context(archive.open(self.member))
            is_gzip = stream.read(2) == _GZIP_MARK
            stream.seek(0)
            read = stack.enter_context(gzip.open(stream)).read if is_gzip else stream.read
            while block := read(_BLOCK):
                yield block

    def _is_zip(self) -> bool:
        with self.open_raw() as raw:
            return self.member is None and raw.read(4) in _ZIP_MARKS

    def _names(self) -> list[str]:
        with self.open_raw() as raw, self._naming_damage(), zipfile.ZipFile(raw) as archive:
            return archive.namelist()

    def _member(self, name: str) -> "Source":
        if name not in (names := self._names()):
            raise ValueError(f"{self.name} has no file {name!r}, only {names[:20]}.")
        return Source(f"{self.name}/{name}", self.open_raw, name)

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise ValueError(
                f"{self.name} cannot be read or unpacked: {error}. It may be damaged or incomplete."
            ) from None
