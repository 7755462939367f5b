"""What an export needs to know of a user's model: its inputs and its lookup tables."""

from typing import Any

import keras

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import invalid


def tensor_spec(name: str, spec: Any, dtype: str = "float32") -> tf.TensorSpec:
    shape = getattr(spec, "shape", None)
    if shape is None or not len(shape) or shape[0] is not None:
        raise invalid(
            "input_spec",
            "must have a `shape` that begins with None, for the batch, as in "
            f'`keras.InputSpec(shape=(None, 50, 80), dtype="float32")`; got {spec!r}.',
        )
    return tf.TensorSpec(shape, spec.dtype or dtype, name)


def resources_of(model: keras.Model) -> list[Any]:
    """Such as the lookup tables of preprocessing layers."""
    parts = tf.train.TrackableView(model).descendants()
    return [
        part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)
    ]
