"""From a file's bytes to its text."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator

from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import mistake, warn

_SAMPLE, _CONTEXT = 16_384, 256  # bytes


def find_encoding(source: Source, named: str | None) -> str:
    if named is not None:
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(named).name)  # base64 is a codec too
        except LookupError:
            raise mistake("encoding", f"There is no text encoding called {named!r}.") from None
        return named
    import chardet  # here, so that training on lists needs none

    # XML names its own encoding. Elsewhere the rare ones would win on a few accented letters.
    is_xml = source.starts_with(rb"<\?xml")
    era = chardet.EncodingEra.ALL if is_xml else chardet.EncodingEra.MODERN_WEB
    sample = _telling_bytes(source)
    codec = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"] or "utf-8"
    if not (is_xml or sample.isascii() or codec.lower().startswith("utf")):
        letters = re.sub("[\0-\x7f]", "", sample.decode(errors="replace"))
        if 2 * letters.count("\ufffd") < len(letters):
            return "utf-8"  # with a damaged line, which is refused; a guess would spoil all others
        words = re.split(r"[\s,;]", sample.decode(codec, "ignore"))
        shown = " ".join([word[:30] for word in words if not word.isascii()][:5])
        warn(
            f"{source.name} is not valid UTF-8, and is read as {codec}. If {shown!r} is "
            "misspelled, name the right encoding with `--encoding`."
        )
    return codec


def _telling_bytes(source: Source) -> bytes:
    """The beginning, which may declare an encoding, and the place where ASCII first ends."""
    offset = 0
    for block in source.blocks():
        if found := re.search(rb"[^\x01-\x7f]", block):
            offset += found.start()
            break
        offset += len(block)
    with source.open() as stream:
        head = stream.read(min(offset, _CONTEXT))
        stream.seek(max(len(head), offset - _CONTEXT))
        return head + stream.read(_SAMPLE) + stream.readline(_SAMPLE)


def decoded(source: Source, codec: str) -> Iterator[str]:
    """The text in parts of about a megabyte, with its line ends as they are."""
    decoder, line = codecs.getincrementaldecoder(codec)(), 1
    for block in itertools.chain(source.blocks(), [b""]):
        try:
            text, nul, _ = decoder.decode(block, final=not block).partition("\0")
            line += text.count("\n")
        except UnicodeError as error:
            text, nul = None, ""
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(codec, "replace").count("\n")
        if text is None or nul:
            raise mistake(
                "encoding",
                f"{source.name}, line {line}: {nul and 'there is a NUL character, so '}the text is "
                f"not {codec}. Mend the line or, if the whole file has another encoding, name that "
                "with `--encoding`: for example utf-16-le, cp1251 or gbk.",
            )
        yield text
