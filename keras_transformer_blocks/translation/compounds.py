"""Putting a term into a compound: "Bodenlampe" with "Leuchte" becomes "Boden-Leuchte"."""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import matches, without
from keras_transformer_blocks.translation.draft import Draft

_SHORTEST = 3  # bytes, of each half
_LEAST_CHANGE = 0.25  # in the share that stands for the term, from one piece to the next


def with_term(
    compound: tf.Tensor, term: tf.Tensor, pieces: Draft, is_own: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`term` in place of the half that translates its own parts, and whether there is one.

    `pieces` is the translation with its tokens for words.
    """
    texts = tf.concat([[""], pieces.words], axis=0)
    own = tf.concat([[0.0], pieces.share_of(is_own)], axis=0)
    changes = own - tf.roll(own, 1, axis=0)
    starts = tf.cumsum(tf.strings.length(texts), exclusive=True)
    before = tf.strings.substr(tf.strings.reduce_join(texts), 0 * starts, starts)
    heads = without(before, r"(?s)^.*[^\pL\pM]")
    sizes, size = tf.strings.length(heads), tf.strings.length(compound)
    begins = tf.strings.substr(compound, 0 * sizes, sizes + tf.strings.length(texts))
    fits = (begins == heads + texts) & (sizes >= _SHORTEST) & (size - sizes >= _SHORTEST)
    strengths = tf.where(fits & matches(begins, r"[\pL\pM]+"), tf.abs(changes), 0.0)

    best = tf.argmax(strengths, output_type=tf.int32)
    tail = tf.strings.substr(compound, tf.minimum(sizes[best], size), size)
    joined = tf.where(changes[best] > 0, heads[best] + "-" + term, term + "-" + tail)
    return joined, strengths[best] > _LEAST_CHANGE
