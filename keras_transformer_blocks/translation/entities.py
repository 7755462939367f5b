"""`&amp;` and its kin: a model reads the characters, and what it writes stays text."""

import functools
import html.entities

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts
from keras_transformer_blocks.text.strings import SPACE, StringMap, isolate, matches, without
from keras_transformer_blocks.translation.characters import ENTITY, SIGNS

_DECIMAL, _HEXADECIMAL = r"&#(\d{1,7});", r"&#[xX]([0-9A-Fa-f]{1,6});"


@functools.cache
def _named() -> StringMap:
    codes = {**html.entities.name2codepoint, "apos": ord("'")}
    with tf.init_scope():
        return StringMap({f"&{name};": chr(code) for name, code in codes.items()})


def _characters(parts: tf.Tensor) -> tf.Tensor:
    """What each stands for, if it is an entity that a model can be given. Otherwise nothing."""
    is_hexadecimal = matches(parts, _HEXADECIMAL)
    is_number = is_hexadecimal | matches(parts, _DECIMAL)
    digits = tf.strings.upper(without(tf.where(is_number, parts, ""), "[&#xX;]"))
    bytes_ = tf.io.decode_raw(tf.strings.substr("0" * 7 + digits, -7, 7), tf.uint8, fixed_length=7)
    values = tf.cast(bytes_, tf.int32) - ord("0")
    values = tf.where(values > 9, values - (ord("A") - ord("9") - 1), values)
    bases = tf.where(is_hexadecimal, 16, 10)[:, None]
    codes = tf.reduce_sum(values * bases ** tf.range(6, -1, -1), axis=1)
    rows = tf.RaggedTensor.from_row_lengths(codes, tf.ones_like(codes, tf.int64))
    found = tf.where(is_number, tf.strings.unicode_encode(rows, "UTF-8"), _named()(parts))
    return without(found, rf"[\pC\x{{FFFD}}{SIGNS}]")


def is_unknown(parts: tf.Tensor) -> tf.Tensor:
    """Such as `&product;`, or that of a control character."""
    return matches(parts, ENTITY) & (_characters(parts) == "")


def decoded(texts: tf.Tensor) -> tf.Tensor:
    parts = isolate(texts, ENTITY)
    characters = _characters(parts.values)
    return as_texts(parts.with_values(tf.where(characters == "", parts.values, characters)))


def escaped(words: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """The parts of a translation, escaped as its `source` is. No `<` can begin a tag."""
    bare, original = without(source, ENTITY), words
    usual = {"&": "&amp;", ">": "&gt;"}
    for character, entity in usual.items():
        is_free = matches(bare, f".*{character}.*")
        words = tf.where(is_free, words, tf.strings.regex_replace(words, character, entity))
    for character, names in {'"': "quot|#34|#x22", "'": "apos|#0?39|#x27"}.items():
        has_entity = matches(source, f".*&(?:{names});.*") & ~matches(bare, f".*{character}.*")
        entity = "&quot;" if character == '"' else "&#39;"
        words = tf.where(has_entity, tf.strings.regex_replace(words, character, entity), words)
    before_space = tf.concat([matches(original, f"[{SPACE}]+"), [False]], axis=0)[1:]
    is_free = (original == "<") & before_space & matches(bare, ".*<.*")
    return tf.where(is_free, words, tf.strings.regex_replace(words, "<", "&lt;"))
