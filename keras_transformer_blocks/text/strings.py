"""Python text to TensorFlow strings, and small operations on those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import check_text_ops, tensorflow_text, tf
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.text.ragged import as_texts

# For a class in a pattern
SPACE = r"\t-\r\x85\pZ"
LINE_BREAK = r"\n-\r\x85\x{2028}\x{2029}"
# The characters of SPACE, for `str.strip`
SPACES = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and not "\x1c" <= c <= "\x1f")


def as_strings(texts: Any) -> tf.Tensor:
    """A string tensor, from a tensor or from Python strings or bytes of any nesting."""
    check_text_ops()
    if tf.is_tensor(texts):
        return texts
    return tf.constant(np.frompyfunc(_as_bytes, 1, 1)(np.array(texts, dtype=object)), tf.string)


def _as_bytes(text: Any) -> bytes:
    if isinstance(text, str):
        return text.encode("utf-8", "surrogatepass")  # half a pair becomes bytes to repair
    if isinstance(text, bytes):
        return text
    raise UsageError(f"Expected text; got {text!r}.")


def as_valid_text(text: Any) -> str:
    """As `repair_utf8`, without TensorFlow."""
    is_plain = isinstance(text, str) and text.isascii()
    return text if is_plain else _as_bytes(text).decode(errors="replace")


def repair_utf8(texts: tf.Tensor) -> tf.Tensor:
    """Replace bytes that are not UTF-8 with U+FFFD."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def without_broken_end(texts: tf.Tensor) -> tf.Tensor:
    """Without the U+FFFD that `repair_utf8` made of a last character whose bytes stop short."""
    return without(texts, r"\x{FFFD}+$")


def stripped(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, f"^[{SPACE}]+|[{SPACE}]+$", "")


def matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Whether each does as a whole. A dot also matches a line break."""
    return tf.strings.regex_full_match(texts, f"(?s){pattern}")


def literal(text: str) -> str:
    """A pattern that matches just this text."""
    return "".join(each if each.isalnum() else f"\\x{{{ord(each):X}}}" for each in text)


def without(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_replace(texts, pattern, "")


class StringMap:
    """A search among sorted hashes. As constants, they need no place among an export's tables."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        keys, values = (as_strings(["", *each]) for each in (entries, entries.values()))
        order = tf.argsort(_hashes(keys))
        self._keys, self._values = tf.gather(keys, order), tf.gather(values, order)

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        """The value of each of `(count,)`, or an empty string."""
        places = tf.searchsorted(_hashes(self._keys)[:-1], _hashes(texts))
        is_key = tf.gather(self._keys, places) == texts
        return tf.where(is_key, tf.gather(self._values, places), "")


def _hashes(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, 2**62)


def isolate(texts: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """(batch,) to (batch, None): the matches of `pattern`, and the stretches between them."""
    # The op ends a text at a NUL. So it gets another control character, and gives only lengths.
    without_nul = tf.strings.regex_replace(texts, r"\x00", "\x01")
    parts = tensorflow_text.regex_split(without_nul, pattern, keep_delim_regex_pattern="(?s).*")
    lengths = tf.cast(tf.strings.length(parts.values), tf.int64)
    bytes_ = tf.RaggedTensor.from_row_lengths(tf.strings.bytes_split(texts).values, lengths)
    return parts.with_values(as_texts(bytes_))
