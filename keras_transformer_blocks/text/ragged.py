"""Operations on ragged rows whose cost follows the number of values.

TensorFlow's `value_rowids` and its ragged reductions pad every row to the longest on the way. Where
the rows are words, one huge word among many ordinary ones then takes gigabytes.
"""

from keras_transformer_blocks.backend.text_ops import tf


def row_of_each(rows: tf.RaggedTensor) -> tf.Tensor:
    """For each value, the index of its row."""
    places = tf.range(rows.row_splits[-1])
    return tf.searchsorted(rows.row_limits(), places, side="right", out_type=places.dtype)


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
