"""Which words of a translation stand for which of its source, as cross-attention tells."""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import matches

_SAME_WORD = 0.5  # what a copied word or sign adds to its attention


class Attention(NamedTuple):
    scores: tf.Tensor  # (layers, 1 + target tokens, source tokens), the start token's first
    source_pieces: tf.Tensor
    target_pieces: tf.Tensor
    prefix: tf.Tensor  # the text that the source's pieces begin with


def shares(attention: Attention, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """(target parts, source parts): how much of each of the first translates each of the second.

    The parts are strings that give the two texts when joined.
    """
    by_source = _overlaps(attention.source_pieces, tf.concat([[attention.prefix], source], axis=0))
    by_target = _overlaps(attention.target_pieces, target)
    # The prefix and the end token draw attention, but stand for no word.
    weights = _normalized(tf.transpose(by_target) @ _by_token(attention.scores) @ by_source[:, 1:])
    same = (target[:, None] == source) & matches(source, r"\S.*")
    weights = _normalized(
        weights * (1 + tf.cast(same, tf.float32))
        + _SAME_WORD * _normalized(tf.cast(same, tf.float32))
    )
    # A word that the whole translation looks at says little about any part of it.
    return _normalized(weights / tf.maximum(tf.reduce_sum(weights, axis=0), 1.0))


def _by_token(scores: tf.Tensor) -> tf.Tensor:
    """A decoder's first layers look at the source of the token read, the rest at the next one's."""
    scores, early = tf.where(tf.math.is_finite(scores), scores, 0.0), tf.shape(scores)[0] // 3
    reading = tf.reduce_sum(scores[:early, 1:], axis=0) / tf.cast(tf.maximum(early, 1), tf.float32)
    return reading + tf.reduce_mean(scores[early:, :-1], axis=0)


def _normalized(weights: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, axis=1, keepdims=True))


def _overlaps(pieces: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
    """(pieces, parts): the share of each piece that lies in each part of the same text.

    Tokenizers give no offsets, so characters are counted, and scaled for what normalizing changed.
    """

    def bounds(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sizes = tf.strings.length(tf.strings.regex_replace(texts, r"\s", ""), "UTF8_CHAR")
        sizes = _normalized(tf.cast(sizes, tf.float32)[None])[0]
        return tf.cumsum(sizes, exclusive=True), tf.cumsum(sizes)

    (starts, ends), (firsts, lasts) = bounds(pieces), bounds(parts)
    common = tf.minimum(ends[:, None], lasts) - tf.maximum(starts[:, None], firsts)
    return _normalized(tf.where(common > 1e-5, common, 0.0))
