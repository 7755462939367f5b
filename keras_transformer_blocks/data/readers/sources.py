"""From a path to its bytes, through zip, gzip, bzip2 and xz."""

import bz2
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
from typing import IO, Any

from keras_transformer_blocks.errors import UsageError

_BLOCK = 1 << 20
_ZIP = rb"PK(\x03\x04|\x05\x06)"
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ\0": lzma}
_NOT_READ = {
    rb"(?s).{257}ustar(\0|  \0)": "a tar archive. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted workbook or document. Save it as .xlsx or text",
}
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
_NOT_DATA = re.compile(r"\..*|_?(readme|about|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a bad offset.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@dataclasses.dataclass(frozen=True)
class Source:
    """Bytes that can be read any number of times."""

    name: str
    open_raw: Callable[[], IO[bytes]]
    member: str | None = None  # of a zip archive
    sheet: str | None = None  # of a workbook

    @classmethod
    def of_path(cls, path: str | os.PathLike[str]) -> "Source":
        """`corpus.zip/train.tsv` is a file in an archive, and `corpus.xlsx/Train` is a sheet."""
        path = Path(path)
        for parent in filter(Path.is_file, path.parents):
            outer, inner = cls.of_path(parent), path.relative_to(parent).as_posix()
            if outer.is_workbook:
                return dataclasses.replace(outer, sheet=inner)
            if inner in (names := outer._names()):
                return outer._member(inner)
            if names:
                raise UsageError(f"{outer.name} has no file {inner!r}, only {names[:20]}.")
        if not path.is_file():  # a pipe can be read only once
            content = path.read_bytes()
            return cls(str(path), lambda: io.BytesIO(content))
        return cls(str(path), lambda: path.open("rb"))

    @property
    def name_parts(self) -> list[str]:
        return re.sub(r"\.(gz|bz2|xz)$", "", Path(self.name).name.lower()).split(".")

    @property
    def is_workbook(self) -> bool:
        return "xl/workbook.xml" in self._names()

    def files(self) -> list["Source"]:
        """Itself, or the files of a zip archive, without its readme and licence."""
        if self.member or not self.starts_with(_ZIP) or self.is_workbook:
            return [self]
        names = [name for name in self._names() if not name.endswith("/")]
        if _DOCUMENT_PARTS & set(names):
            raise UsageError(f"{self.name} is a document or a workbook, but not .xlsx or text.")
        data = [name for name in names if not _NOT_DATA.fullmatch(PurePosixPath(name).name)]
        return list(map(self._member, data))

    def only_file(self) -> "Source":
        files = self.files()
        if not files:
            raise UsageError(f"There is no text in {self.name}.")
        if len(files) > 1:
            raise UsageError(
                f"{self.name} holds several files: {[file.member for file in files[:20]]}. Name "
                f"one as if the archive were a folder, as in `{files[0].name}`; or choose two "
                "aligned files with `--languages`."
            )
        for mark, kind in _NOT_READ.items():
            if files[0].starts_with(mark):
                raise UsageError(f"{files[0].name} is {kind}.")
        return files[0]

    @contextlib.contextmanager
    def open(self, *damage: type[Exception]) -> Iterator[IO[bytes]]:
        """Unpacked. An error of the kinds in `damage` is also put down to the file."""
        damage = (*_DAMAGE, ValueError, *damage)
        with self.open_raw() as stream, contextlib.ExitStack() as stack:
            try:
                if self.member is not None:
                    stream = stack.enter_context(zipfile.ZipFile(stream).open(self.member))
                head = stream.read(10)
                stream.seek(0)
                for mark, module in _COMPRESSIONS.items():
                    if re.match(mark, head):
                        stream = stack.enter_context(module.open(stream))
                yield stream
            except UsageError:
                raise
            except damage as error:
                raise UsageError(
                    f"{self.name} cannot be read: {error}. It may be damaged or incomplete."
                ) from None

    def blocks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while block := stream.read(_BLOCK):
                yield block

    def starts_with(self, pattern: bytes) -> bool:
        with self.open() as stream:
            return bool(re.match(pattern, stream.read(512)))

    def _names(self) -> list[str]:
        with self.open() as stream:
            return zipfile.ZipFile(stream).namelist() if self.starts_with(_ZIP) else []

    def _member(self, name: str) -> "Source":
        return Source(f"{self.name}/{name}", self.open_raw, name)
