"""How much work one request may ask of an export."""

from collections.abc import Callable, Mapping
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf

Tensors = Mapping[str, tf.Tensor]
Count = Callable[[Tensors], tf.Tensor]  # from a request's inputs, how much each row has of a unit
Work = Mapping[str, Count]  # by unit

ROWS, BYTES, SENTENCES, NEW_TOKENS = "rows", "bytes of text", "sentences", "new tokens"
TOKENS = "tokens, each byte counted as one"
ONE_TEXT, NUMBERS = "bytes in one text", "input values"
# In the order of checking. Each bounds the time that counting the next ones takes.
MOST = {ROWS: 10_000, BYTES: 20_000_000, SENTENCES: 30_000, NEW_TOKENS: 4_000_000}
MOST |= {ONE_TEXT: 20_000, TOKENS: 512 * MOST[ROWS], NUMBERS: 200_000_000}


def for_each_row(amount: int) -> Count:
    return lambda inputs: tf.fill(tf.shape(next(iter(inputs.values())))[:1], amount)


def tokens_up_to(longest: int) -> Count:
    return lambda inputs: tf.minimum(
        tf.add_n(list(map(tf.strings.length, inputs.values()))), longest
    )


def within_limits(inputs: Tensors, work: Work) -> Tensors:
    """`inputs`, available only if they ask for little enough."""
    if len(inputs) > 1:
        counts = tf.stack([tf.shape(rows)[0] for rows in inputs.values()])
        message = f"The inputs {', '.join(inputs)} need equally many rows. They have"
        inputs = _after(tf.reduce_all(counts == counts[0]), [message, counts], inputs)
    work = {ROWS: for_each_row(1), **work}
    for unit in filter(work.__contains__, MOST):
        total = tf.reduce_sum(tf.cast(work[unit](inputs), tf.int64))
        message = f"A request may have at most {MOST[unit]:,} {unit}. Split it. This one has"
        inputs = _after(total <= MOST[unit], [message, total], inputs)
    return inputs


def _after(condition: tf.Tensor, refusal: list[Any], inputs: Tensors) -> Tensors:
    with tf.control_dependencies(
        [tf.raw_ops.Assert(condition=condition, data=refusal, summarize=9)]
    ):
        return {name: tf.identity(values) for name, values in inputs.items()}
