"""Conversations from JSON, by TensorFlow ops.

A conversation is one string because TF Serving can batch strings safely. It would pad a list of
turns with the first turn of the request.
"""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import ROLES
from keras_transformer_blocks.text.ragged import as_texts, row_of_each
from keras_transformer_blocks.text.strings import isolate, matches, repair_utf8, without

SYSTEM, USER, ASSISTANT = range(len(ROLES))
_STRING = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[[:xdigit:]]{4})*"'
_ROLE, _CONTENT = (
    rf'\s*"role"\s*:\s*"(?:{"|".join(ROLES)})"\s*',
    rf'\s*"content"\s*:\s*{_STRING}\s*',
)
_MESSAGE = rf"\s*\{{(?:{_ROLE},{_CONTENT}|{_CONTENT},{_ROLE})\}}\s*"
_ESCAPES = dict(zip('"/bfnrt', '"/\b\f\n\r\t', strict=True))
_CODES = r"(?:\\u[[:xdigit:]]{4})+"


class Turns(NamedTuple):
    """The messages of some conversations, end to end. Each conversation has at least one."""

    rows: tf.Tensor  # to which each belongs
    roles: tf.Tensor
    contents: tf.Tensor

    @classmethod
    def of_users(cls, texts: tf.Tensor) -> "Turns":
        return cls(tf.range(tf.size(texts)), tf.fill(tf.shape(texts), USER), repair_utf8(texts))

    def only(self, wanted: tf.Tensor) -> "Turns":
        return Turns(*(field[wanted] for field in self))

    def with_system(self, text: str, count: tf.Tensor) -> "Turns":
        """With this system turn in place of any that the `count` conversations have."""
        own = Turns(tf.range(count), tf.fill([count], SYSTEM), tf.fill([count], text))
        both = [
            tf.concat(pair, 0) for pair in zip(own, self.only(self.roles != SYSTEM), strict=True)
        ]
        order = tf.argsort(both[0], stable=True)
        return Turns(*(tf.gather(field, order) for field in both))


def parsed(texts: tf.Tensor) -> tuple[Turns, tf.Tensor]:
    """The turns, and which texts are lists of messages. Any other becomes one empty user turn."""
    texts = repair_utf8(texts)
    is_valid = matches(texts, rf"\s*\[{_MESSAGE}(?:,{_MESSAGE})*\]\s*")
    parts = isolate(tf.where(is_valid, texts, '"role""user""content"""'), _STRING)
    is_string = tf.strings.substr(parts.values, 0, 1) == '"'
    strings = parts.values[is_string]
    strings = tf.reshape(without(strings, '^"|"$'), [-1, 4])
    has_role_first = strings[:, 0] == "role"
    names = tf.where(has_role_first, strings[:, 1], strings[:, 3])
    roles = tf.reduce_sum(tf.where(names[:, None] == ROLES, tf.range(len(ROLES)), 0), axis=1)
    contents = _unescaped(tf.where(has_role_first, strings[:, 3], strings[:, 1]))
    return Turns(tf.cast(row_of_each(parts)[is_string][::4], tf.int32), roles, contents), is_valid


def _unescaped(texts: tf.Tensor) -> tf.Tensor:
    texts = tf.strings.regex_replace(texts, r"\\\\", r"\\u005c")  # each one left begins an escape
    for letter, character in _ESCAPES.items():
        texts = tf.strings.regex_replace(texts, rf"\\{letter}", character)
    parts = isolate(texts, _CODES)
    is_code = matches(parts.values, _CODES)
    digits = tf.strings.regex_replace(tf.where(is_code, parts.values, ""), r"\\u", "")
    letters = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(digits), tf.uint8), tf.int32)
    values = letters % 16 + letters // 64 * 9  # of 0 to 9, and of a to f in either case
    pairs = tf.gather([bytes([byte]) for byte in range(256)], 16 * values[::2] + values[1::2])
    sizes = tf.cast(tf.strings.length(digits) // 2, tf.int64)
    utf16 = as_texts(tf.RaggedTensor.from_row_lengths(pairs, sizes))
    decoded = tf.strings.unicode_transcode(utf16, "UTF-16-BE", "UTF-8")
    return as_texts(parts.with_values(tf.where(is_code, decoded, parts.values)))
