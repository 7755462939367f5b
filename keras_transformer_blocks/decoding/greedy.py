"""One hypothesis a row: the most likely next token, or a sampled one."""

from typing import Any

import tensorflow as tf

from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import (
    Hypotheses,
    State,
    Step,
    keep_rows,
    loop,
    penalized,
)


def greedy_search(step: Step, state: State, request: Request) -> Hypotheses:
    """Extend each row until it ends or reaches its limit."""
    limits, special = request.limits, request.special
    batch = tf.shape(limits)[0]

    def extend(
        rows: tf.Tensor,
        tokens: tf.Tensor,
        state: State,
        ids: tf.Tensor,
        lengths: tf.Tensor,
        totals: tf.Tensor,
    ) -> tuple[Any, ...]:
        logits, state = step(tokens, state)
        chosen, tokens = request.choose(logits, rows, tf.gather(ids, rows))

        index = rows[:, None]
        column = tf.tensor_scatter_nd_update(tf.fill([batch], special.padding), index, tokens)
        ids = tf.concat([ids, column[:, None]], axis=1)
        lengths = tf.tensor_scatter_nd_add(lengths, index, tf.ones_like(rows))
        totals = tf.tensor_scatter_nd_add(totals, index, chosen)

        unfinished = (tokens != special.end) & (tf.shape(ids)[1] < tf.gather(limits, rows))
        return (*keep_rows((rows, tokens, state), unfinished), ids, lengths, totals)

    *_, ids, lengths, totals = loop(
        lambda rows, *_: tf.size(rows) > 0,
        extend,
        (
            tf.range(batch),
            request.prompts[:, -1],
            state,
            tf.zeros([batch, 0], tf.int32),
            tf.zeros([batch], tf.int32),
            tf.zeros([batch]),
        ),
    )
    truncated = tf.gather(ids, lengths - 1, batch_dims=1) != special.end
    fields = (ids, lengths, penalized(totals, lengths, request.length_penalty), totals, truncated)
    return Hypotheses(*(field[:, None] for field in fields))
