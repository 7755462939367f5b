"""Which sentences a translator is given, and which of its outputs are not to be trusted."""

import collections

import regex

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import literal, matches, without
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation import results
from keras_transformer_blocks.translation.characters import EMOJI, INVISIBLE, SIGNS
from keras_transformer_blocks.translation.engine import Engine, Found
from keras_transformer_blocks.translation.profile import SLACK

# With context, an output outside these multiples of the usual length has mostly skipped its
# sentence, or begun with the rest of the one before.
_LENGTHS_IN_CONTEXT = (0.7, 1.7)
_GOES_ON = "[.,;:!?].*"


def is_translatable(engine: Engine, texts: tf.Tensor) -> tf.Tensor:
    has_words = matches(without(texts, f"{EMOJI}|[{INVISIBLE}{SIGNS}]"), r".*\pL.*")
    symbols = _known_symbols(engine.tokenizer) if engine.profile.symbols else ""
    return has_words | matches(texts, f".*[{symbols}].*") if symbols else has_words


def judged(
    engine: Engine, found: Found, sources: tf.Tensor, texts: tf.Tensor, is_lost: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The reason to flag each best text, and whether it strayed into its context."""
    lowest, usual, highest = engine.profile.length_ratios or (0, 1, float("inf"))
    ratios, truncated = _length_ratios(engine, found), found.outputs["truncated"][:, 0]
    is_unknown = is_lost | matches(texts, ".*\ufffd.*") & ~matches(sources, ".*\ufffd.*")
    reasons = tf.where(is_unknown, results.UNKNOWN, 0)
    reasons = tf.where(ratios > highest, results.TOO_LONG, reasons)
    reasons = tf.where((ratios < lowest) | (texts == ""), results.TOO_SHORT, reasons)
    reasons = tf.where(truncated, results.LENGTH, reasons)
    reasons = tf.where(found.was_cut, results.LONG_SENTENCE, reasons)

    lowest, highest = (usual * each for each in _LENGTHS_IN_CONTEXT)
    goes_on = matches(texts, _GOES_ON) & ~matches(sources, _GOES_ON)
    strayed = truncated | (ratios < lowest) | (ratios > highest) | goes_on | (texts == "")
    return reasons, found.had_context & strayed


def _length_ratios(engine: Engine, found: Found) -> tf.Tensor:
    with tf.init_scope():
        (prefix,) = engine.tokenizer.encode([engine.prefix.strip()])
    read = tf.maximum(lengths_of(found.source_ids) - len(prefix), 1) + SLACK
    return tf.cast((found.outputs["lengths"][:, 0] + SLACK) / read, tf.float32)


def _known_symbols(tokenizer: Tokenizer) -> str:
    """For a class in a pattern. A trained tokenizer has each byte, and again those that it saw."""
    counts = collections.Counter(each.strip() for each in tokenizer.piece_bytes.all)
    seen = (
        piece.decode(errors="replace")
        for piece, count in counts.items()
        if count > 1 or len(piece) > 1 or not tokenizer.is_trained_here
    )
    unwanted = r"[\p{L}\p{Z}\p{C}\p{M}\p{Default_Ignorable_Code_Point}\ufffd]"
    return literal("".join(sorted(set(regex.sub(unwanted, "", "".join(seen))))))
