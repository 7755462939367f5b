"""Operations on ragged rows whose cost follows the number of values.

TensorFlow's `value_rowids` and its ragged reductions pad every row to the longest on the way. Where
the rows are words, one huge word among many ordinary ones then takes gigabytes.
"""

from keras_transformer_blocks.backend.text_ops import tf


def row_of_each(rows: tf.RaggedTensor) -> tf.Tensor:
    """For each value, the index of its row."""
    places = tf.range(rows.row_splits[-1])
    return tf.searchsorted(rows.row_limits(), places, side="right", out_type=places.dtype)


def neighbours(rows: tf.RaggedTensor, step: int) -> tf.Tensor:
    """For each string, the one `step` places later in its row, or an empty one."""
    own = row_of_each(rows)
    places = tf.range(tf.size(own)) + step
    nearest = tf.clip_by_value(places, 0, tf.maximum(tf.size(own) - 1, 0))
    exists = (places == nearest) & (tf.gather(own, nearest) == own)
    return tf.where(exists, tf.gather(rows.values, nearest), "")


def counted_in_rows(rows: tf.RaggedTensor, counts: tf.Tensor) -> tf.Tensor:
    """For each value, the sum of the `counts` before it in its row. A bool counts as a number."""
    before = tf.concat([[0], tf.cumsum(tf.cast(counts, tf.int32))], axis=0)
    return before[:-1] - tf.gather(before, tf.gather(rows.row_splits, row_of_each(rows)))


def sums(values: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """Of the values that belong to each of `rows`. A bool counts as a number."""
    values = tf.cast(values, tf.int32) if values.dtype == tf.bool else values
    return tf.math.unsorted_segment_sum(values, row_of_each(rows), rows.nrows())


def as_texts(rows: tf.RaggedTensor) -> tf.Tensor:
    """Strings `(batch, None)` to `(batch,)`: those of each row, end to end."""
    return tf.strings.unsorted_segment_join(rows.values, row_of_each(rows), rows.nrows())


def where_true(values: tf.Tensor, wanted: tf.Tensor) -> tf.RaggedTensor:
    """A row for each value, which holds it if it is `wanted` and is empty if not."""
    return tf.RaggedTensor.from_row_lengths(values[wanted], tf.cast(wanted, tf.int64))


def rows_joined(groups: tf.RaggedTensor, rows: tf.RaggedTensor) -> tf.RaggedTensor:
    """`rows` has a row for each value of `groups`. Join those that belong to one group."""
    splits = tf.gather(rows.row_splits, groups.row_splits)
    return tf.RaggedTensor.from_row_splits(rows.values, splits, validate=False)


def lengths_of(rows: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(rows.row_lengths(), tf.int32)
