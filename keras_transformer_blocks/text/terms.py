"""Finding a glossary's terms, at a cost that does not grow with their number."""

from collections.abc import Mapping

from keras_transformer_blocks.backend.text_ops import tensorflow_text, tf
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.characters import BETWEEN_WORDS
from keras_transformer_blocks.text.ragged import as_texts, row_of_each
from keras_transformer_blocks.text.strings import SPACE, StringMap, as_strings, isolate, stripped

_MOST_PARTS = 40  # of a term: its words, and the spaces and signs between them


def _in_one_form(parts: tf.Tensor) -> tf.Tensor:
    parts = tensorflow_text.normalize_utf8(parts, "NFC")
    parts = tf.strings.regex_replace(parts, f"[{SPACE}]+", " ")
    return tf.strings.regex_replace(parts, "’", "'")


class Glossary:
    """A term in lower case matches in any case. One with a capital matches only as it is."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        with tf.init_scope():
            parts = isolate(stripped(as_strings(list(terms))), BETWEEN_WORDS)
            keys = as_texts(parts.with_values(_in_one_form(parts.values))).numpy()
            sizes = parts.row_lengths().numpy()
            self._translations = StringMap(dict(zip(keys, terms.values(), strict=True)))
        self._longest = int(sizes.max())
        if self._longest > _MOST_PARTS:
            term = list(terms)[sizes.argmax()]
            raise invalid("glossary", f"has a term of over {_MOST_PARTS // 2} words: {term!r:.60}.")

    def find(self, parts: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each part, the translation of a term that begins there, and where its term begins.

        The leftmost term wins, and then the longest. A part outside all terms gets -1.
        """
        plain, rows = _in_one_form(parts.values), row_of_each(parts)
        places = tf.range(tf.size(plain))
        lasts = places[:, None] + tf.range(self._longest)
        fits = lasts < tf.cast(tf.gather(parts.row_limits(), rows), tf.int32)[:, None]
        lasts = tf.where(fits, lasts, places[:, None])
        exact, lower = (
            self._lookup(each, lasts) for each in (plain, tf.strings.lower(plain, "utf-8"))
        )
        found = tf.where(exact != "", exact, lower)
        ends = tf.reduce_max(tf.where(found != "", lasts + 1, 0), axis=1)
        longest = tf.gather(found, tf.maximum(ends - 1 - places, 0), batch_dims=1)

        starts = places[ends > 0]
        starts = starts[_leftmost(starts, tf.gather(ends, starts))]
        owners = tf.gather(tf.concat([[0], starts], 0), tf.searchsorted(starts, places, "right"))
        is_inside = (places >= tf.reduce_min(starts)) & (places < tf.gather(ends, owners))
        owners = tf.where(is_inside, owners, -1)
        return tf.where(owners == places, longest, ""), owners

    def _lookup(self, parts: tf.Tensor, lasts: tf.Tensor) -> tf.Tensor:
        """For the runs from each part to each of its `lasts`."""
        sizes = tf.strings.length(parts)
        ends = tf.cumsum(sizes)
        starts = tf.broadcast_to((ends - sizes)[:, None], tf.shape(lasts))
        starts, ends = tf.reshape(starts, [-1]), tf.reshape(tf.gather(ends, lasts), [-1])
        runs = tf.strings.substr(tf.strings.reduce_join(parts), starts, ends - starts)
        return tf.reshape(self._translations(runs), tf.shape(lasts))


def _leftmost(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Which spans are met by taking the first, then the next that begins after it, and so on."""
    count = tf.size(starts)
    following = tf.concat([tf.searchsorted(starts, ends), [count]], axis=0)

    def doubled(reach: tf.Tensor, is_met: tf.Tensor, jumps: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_met = tf.tensor_scatter_nd_max(is_met, jumps[:, None], is_met)
        return 2 * reach, is_met, tf.gather(jumps, jumps)

    start = (tf.constant(1), tf.cast(tf.range(count + 1) == 0, tf.int32), following)
    return tf.while_loop(lambda reach, *_: reach < count, doubled, start)[1][:-1] > 0
