"""Texts of any length as overlapping windows that a model can read, in ops that an export holds.

A text that fits is one window. A longer one is covered by full windows, evenly spaced.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.devices import batch_factor
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.framing import as_sentences, truncate_text, with_ids_around
from keras_transformer_blocks.text.pairs import kept_of_pair, room_for_pair
from keras_transformer_blocks.text.ragged import row_of_each
from keras_transformer_blocks.text.strings import repair_utf8, stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer

_TOKENS_AT_ONCE = 8192


class Windows(NamedTuple):
    """The windows of a batch of texts, in the texts' order."""

    ids: tf.RaggedTensor  # (windows, None), with the special tokens around them
    starts: tf.RaggedTensor  # (texts, None): where each window begins among its text's tokens
    was_cut: tf.Tensor  # (texts,): whether some of the text is in no window
    types: "tf.RaggedTensor | None" = None  # as `ids`, for pairs

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """From `(windows, features)` to `(texts, features)`."""
        return tf.math.segment_mean(values, row_of_each(self.starts))

    def max(self, values: tf.Tensor) -> tf.Tensor:
        """From `(windows, features)` to `(texts, features)`."""
        return tf.math.segment_max(values, row_of_each(self.starts))

    def map(self, function: Callable[[tf.Tensor, tf.Tensor], Sequence[tf.Tensor]]) -> list[Any]:
        """Join what `function(start, stop)` gives for slices of the windows, which bound memory."""
        longest = tf.maximum(tf.reduce_max(self.ids.row_lengths()), 1)
        size = tf.maximum(_TOKENS_AT_ONCE * batch_factor() // longest, 1)
        starts = tf.range(0, self.ids.nrows(), size)
        if tf.executing_eagerly():
            parts = [function(start, start + size) for start in starts]
            return [tf.concat(each, axis=0) for each in zip(*parts, strict=True)]
        traced = tf.function(function, autograph=False).get_concrete_function(size, size)

        def add_slice(index: tf.Tensor, done: list[tf.TensorArray]) -> tuple[Any, ...]:
            new = traced(starts[index], starts[index] + size)
            return index + 1, [array.write(index, v) for array, v in zip(done, new, strict=True)]

        count, like = tf.size(starts), traced.structured_outputs
        arrays = [
            tf.TensorArray(each.dtype, count, infer_shape=False, element_shape=each.shape)
            for each in like
        ]
        _, arrays = tf.while_loop(
            lambda index, _: index < count, add_slice, (0, arrays), parallel_iterations=1
        )
        return [array.concat() for array in arrays]


@dataclasses.dataclass(frozen=True)
class Reader:
    """Cuts texts into windows of at most `max_length` ids.

    Args:
        is_whole: False keeps only the first window of a text.
        most_bytes: The limit on a text that is read whole, if there is one.
        overlap: The least share of a window that is also in the next.
        passage_length: The most tokens of a text in a window, if the text does not fit in one.
    """

    tokenizer: Tokenizer
    max_length: int
    is_whole: bool = True
    most_bytes: int | None = None
    overlap: float = 0.25
    passage_length: int | None = None

    def beginnings(self, texts: tf.Tensor, margin: int = 1) -> tuple[tf.Tensor, tf.Tensor]:
        """What is to be read of each text, as valid UTF-8, and whether that is only a part.

        For a single window, that is what `margin` times its tokens can hold.
        """
        if not self.is_whole:
            return truncate_text(self.tokenizer, texts, margin * self.max_length)
        if self.most_bytes is None:
            return repair_utf8(texts), tf.zeros_like(texts, tf.bool)
        parts = repair_utf8(tf.strings.substr(texts, 0, self.most_bytes))
        return parts, tf.strings.length(texts) > self.most_bytes

    def of_texts(self, texts: tf.Tensor, prefix: str = "") -> Windows:
        """Each window begins with `prefix`."""
        texts, is_part = self.beginnings(as_sentences(texts, prefix))
        with tf.init_scope():  # The space after the prefix belongs to the next word.
            repeated = self.tokenizer.encode([prefix.rstrip()])[0] if prefix else []
        return self.of_ids(self.tokenizer.tokenize(texts), is_part, len(repeated))

    def of_ids(self, ids: tf.RaggedTensor, is_part: Any, repeated: int = 0) -> Windows:
        """So many of a row's first ids are `repeated` at the start of each of its windows."""
        tokenizer, repeated = self.tokenizer, min(repeated, self.room // 2)
        rest = ids[:, repeated:] if repeated else ids
        lengths = rest.row_lengths()
        sizes = self._shortened(tf.minimum(lengths, self.room - repeated), lengths)
        inner, starts, was_cut = _spread(rest, sizes, self._counts(lengths, sizes))
        if repeated:
            inner = tf.concat([tf.gather(ids[:, :repeated], row_of_each(starts)), inner], axis=1)
        framed = with_ids_around(inner, tokenizer.ids_before, tokenizer.ids_after)
        return Windows(framed, starts, is_part | was_cut)

    def of_pairs(self, firsts: tf.Tensor, seconds: tf.Tensor) -> Windows:
        """A short text stands whole beside each window of a long one. Two long ones go in step."""
        tokenizer, count = self.tokenizer, tf.shape(firsts)[0]
        texts, is_part = self.beginnings(stripped(tf.concat([firsts, seconds], axis=0)))
        ids = tokenizer.tokenize(texts)
        lengths = ids.row_lengths()
        room = tf.constant(room_for_pair(tokenizer, self.max_length), lengths.dtype)
        sizes = tf.concat(kept_of_pair(lengths[:count], lengths[count:], room, tf), axis=0)
        sizes = self._shortened(sizes, lengths)
        counts = self._counts(lengths, sizes)
        counts = tf.maximum(counts[:count], counts[count:])
        inner, starts, was_cut = _spread(ids, sizes, tf.tile(counts, [2]))
        half, was_cut = inner.nrows() // 2, is_part | was_cut
        front = with_ids_around(inner[:half], tokenizer.ids_before, tokenizer.ids_between)
        back = with_ids_around(inner[half:], (), tokenizer.ids_after)
        types = tf.concat([tf.zeros_like(front), tf.ones_like(back) * tokenizer.second_type], 1)
        both = tf.concat([front, back], axis=1)
        return Windows(both, starts[:count], was_cut[:count] | was_cut[count:], types)

    def is_read(self, positions: tf.Tensor) -> tf.Tensor:
        """Whether the tokens at these positions of their texts are in a window."""
        return tf.ones_like(positions, tf.bool) if self.is_whole else positions < self.room

    def places(self, windows: Windows, rows: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """`(tokens, 2)`: the window in which each token has the most context, and its column there.

        A token is given by its text's row and its position in that text.
        """
        starts, texts = windows.starts.values, row_of_each(windows.starts)
        before = tf.concat([starts[:1], starts[:-1]], axis=0)
        # A window takes over from the one before it in the middle of their overlap.
        sizes = windows.ids.row_lengths() - self.tokenizer.frame_size
        seams = tf.where(starts == 0, starts, (starts + before + sizes) // 2)
        chosen = tf.searchsorted(
            texts * 2**32 + seams, rows * 2**32 + positions, side="right", out_type=tf.int64
        )
        columns = positions - tf.gather(starts, chosen - 1) + len(self.tokenizer.ids_before)
        return tf.stack([chosen - 1, columns], axis=1)

    @property
    def room(self) -> int:
        return self.max_length - self.tokenizer.frame_size

    def _shortened(self, sizes: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        if not self.is_whole or self.passage_length is None:
            return sizes
        return tf.where(sizes < lengths, tf.minimum(sizes, self.passage_length), sizes)

    def _counts(self, lengths: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """How many windows of these sizes each text gets."""
        if not self.is_whole:
            return tf.ones_like(lengths)
        shared = tf.cast(tf.cast(sizes, tf.float32) * self.overlap, tf.int64)
        strides = tf.maximum(sizes - shared, 1)
        return 1 + (lengths - sizes + strides - 1) // strides


def map_places(
    windows: Windows,
    places: tf.Tensor,
    function: Callable[..., Sequence[tf.Tensor]],
    *values: tf.Tensor,
) -> list[Any]:
    """As `Windows.map`, for a `function(ids, places, *values)` with a row for each place.

    Each of `values` has a row for each place too. Windows of like length share a slice, since a
    tagger's sentences would otherwise be half padding.
    """
    by_length = tf.argsort(windows.ids.row_lengths(), stable=True)
    windows = windows._replace(ids=tf.gather(windows.ids, by_length))
    ranks = tf.cast(tf.gather(tf.math.invert_permutation(by_length), places[:, 0]), places.dtype)
    order = tf.argsort(ranks, stable=True)
    places = tf.gather(tf.stack([ranks, places[:, 1]], axis=1), order)

    def of_slice(start: tf.Tensor, stop: tf.Tensor) -> Sequence[tf.Tensor]:
        own = slice(*tf.unstack(tf.searchsorted(places[:, 0], tf.stack([start, stop]))))
        within = places[own] - tf.stack([start, 0])
        given = (tf.gather(each, order[own]) for each in values)
        return function(windows.ids[start:stop], within, *given)

    return [tf.gather(each, tf.math.invert_permutation(order)) for each in windows.map(of_slice)]


def _spread(
    ids: tf.RaggedTensor, sizes: tf.Tensor, counts: tf.Tensor
) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.Tensor]:
    """The ids of evenly spaced windows over each row, their starts, and whether any id is left."""
    numbers, spare = tf.ragged.range(counts), ids.row_lengths() - sizes
    rows = row_of_each(numbers)
    starts = numbers.values * tf.gather(spare, rows) // tf.gather(tf.maximum(counts - 1, 1), rows)
    firsts = tf.gather(ids.row_splits, rows) + starts
    places = tf.ragged.range(firsts, firsts + tf.gather(sizes, rows))
    inner = places.with_values(tf.gather(ids.values, places.values))
    return inner, numbers.with_values(starts), (spare > 0) & (counts == 1)
