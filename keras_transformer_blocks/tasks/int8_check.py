"""Warning before an export whose int8 products change the model's outputs much."""

from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.models import TextEncoder, Transformer
from keras_transformer_blocks.serving.copies import changed_copy
from keras_transformer_blocks.serving.int8 import Int8Products

TEXTS = (
    "The train to the airport leaves at 7:45, and takes about an hour.",
    "I did not like the film, although its music was wonderful.",
    "Maria Schmidt has worked for the European Commission since 2019.",
    "How do I change my password?",
    "Two children play with a brown dog in the snow.",
    "Prices rose more slowly than the bank had expected.",
)
# Of the probability at a position that goes to other outputs, and of 1 less a vector's cosine
_MOST_MOVED, _MOST_TURNED = 0.15, 0.02


def warn_if_int8_differs(model: Any, rows: Sequence[list[int]]) -> None:
    """`rows` are the ids of `TEXTS`. A translator goes on from its own outputs for them."""
    inputs = ids = tf.ragged.constant(rows, tf.int32).to_tensor(model.padding_id)
    is_real = ids != model.padding_id
    if isinstance(model, Transformer):
        written = model.generate(ids, max_new_tokens=ids.shape[1])["ids"]
        inputs = ids, tf.pad(written[:, :-1], [[0, 0], [1, 0]], constant_values=model.start_id)
        is_real = written != model.padding_id
    exact = model(inputs, training=False)
    rounded = changed_copy(model, Int8Products(model, simulated=True).methods_for)(
        inputs, training=False
    )
    if exact.shape.rank == 3:
        exact, rounded = exact[is_real], rounded[is_real]

    if isinstance(model, TextEncoder):
        cosines = tf.reduce_sum(tf.nn.l2_normalize(exact, 1) * tf.nn.l2_normalize(rounded, 1), 1)
        cosine = float(tf.reduce_mean(cosines))
        is_close, change = cosine >= 1 - _MOST_TURNED, f"the mean cosine is {cosine:.3f}"
    elif getattr(model, "num_classes", 2) == 1:  # a value, whose own size is the measure
        error = float(tf.reduce_mean(tf.abs(exact - rounded)) / tf.reduce_mean(tf.abs(exact)))
        is_close, change = error <= _MOST_MOVED, f"the output changes by {error:.0%}"
    elif getattr(model, "problem", None) == "multi_label":
        moved = float(
            tf.reduce_mean(tf.reduce_max(abs(tf.sigmoid(exact) - tf.sigmoid(rounded)), 1))
        )
        is_close, change = moved <= _MOST_MOVED, f"a label's probability moves by {moved:.0%}"
    else:
        changes = tf.abs(tf.nn.softmax(exact) - tf.nn.softmax(rounded))
        moved = float(tf.reduce_mean(tf.reduce_sum(changes, axis=1))) / 2
        is_close, change = moved <= _MOST_MOVED, f"{moved:.0%} of the probability moves"
    if not is_close:
        warn(
            f"In int8 this model differs much from float32: on {len(rows)} English sentences, "
            f"{change}. Compare the two exports on your own texts before you serve this one."
        )
