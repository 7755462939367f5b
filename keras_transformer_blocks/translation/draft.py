"""One translation as a list of words, while terms and marks are put into it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import SPACE, matches

NEVER = -1e6  # as a gain
Nest = TypeVar("Nest")


class Draft(NamedTuple):
    """Words, spaces and punctuation. Gap 0 is before the first, gap 1 after it, and so on."""

    words: tf.Tensor
    shares: tf.Tensor  # (words, source parts), as from `alignment.shares`
    is_fixed: tf.Tensor  # a term, a stand-in or a mark that has been put there

    def spliced(self, start: tf.Tensor, end: tf.Tensor, words: Any, shares: tf.Tensor) -> "Draft":
        """With `words` in place of those between two gaps. `shares` is for each with a letter."""
        words = tf.convert_to_tensor(words)
        new = Draft(words, _where(is_word(words)[:, None], shares), ~is_space(words))
        parts = zip(self, new, strict=True)
        return Draft(*(tf.concat([old[:start], each, old[end:]], axis=0) for old, each in parts))

    def share_of(self, is_wanted: tf.Tensor) -> tf.Tensor:
        """For each word, how much of it translates the wanted parts of the source."""
        return tf.reduce_sum(_where(is_wanted, self.shares), axis=1)

    def gains(self, is_wanted: tf.Tensor) -> tf.Tensor:
        """What each word adds to a span that should be the translation of those parts."""
        beyond_half = self.share_of(is_wanted) - 0.5
        is_aligned = tf.reduce_sum(self.shares, axis=1) > 0
        weighted = tf.where(is_word(self.words), beyond_half, 0.5 * beyond_half - 0.05)
        return tf.where(is_aligned, weighted, -0.01)

    def gains_of_gaps(self, is_earlier: tf.Tensor, follows_space: tf.Tensor) -> tf.Tensor:
        """For something without words, which comes after the earlier parts of the source."""
        leaning = self.share_of(is_earlier) - self.share_of(~is_earlier)
        by_side = tf.where(follows_space, 0.01, -0.01)
        return totals(tf.where(is_space(self.words), by_side, leaning))


def _where(is_wanted: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.cast(is_wanted, tf.float32) * values


def is_word(texts: tf.Tensor) -> tf.Tensor:
    return matches(texts, r".*[\pL\pN].*")


def is_space(texts: tf.Tensor) -> tf.Tensor:
    return matches(texts, f"[{SPACE}]+")


def totals(values: tf.Tensor) -> tf.Tensor:
    """For each gap, the sum of the values before it."""
    return tf.concat([[0.0], tf.cumsum(tf.cast(values, tf.float32))], axis=0)


def over_spans(values: tf.Tensor) -> tf.Tensor:
    """(gaps, gaps): the sum between each two. It is negated where the second is the earlier."""
    before = totals(values)
    return before - before[:, None]


def best_span(gains: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The two gaps of the highest of (gaps, gaps)."""
    best = tf.argmax(tf.reshape(gains, [-1]), output_type=tf.int32)
    return best // tf.shape(gains)[1], best % tf.shape(gains)[1]


def for_each(indices: tf.Tensor, step: Callable[[tf.Tensor, Nest], Nest], start: Nest) -> Nest:
    """`state = step(index, state)`, for a nest of tensors whose sizes may change."""
    indices = tf.cast(indices, tf.int32)
    free = tf.nest.map_structure(lambda each: tf.TensorShape([None] * each.shape.rank), start)
    return tf.while_loop(
        lambda done, _: done < tf.size(indices),
        lambda done, state: (done + 1, step(indices[done], state)),
        (tf.constant(0), start),
        (tf.TensorShape([]), free),
        parallel_iterations=1,
    )[1]
