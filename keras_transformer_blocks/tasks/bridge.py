"""A model of any backend, between the TensorFlow ops that handle its text.

On TensorFlow these are plain calls, which an export traces. Otherwise the values go through NumPy.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.compiling import for_inference
from keras_transformer_blocks.backend.loops import has_fixed_shapes
from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.generation import generate_after
from keras_transformer_blocks.models.inference import compiled_for
from keras_transformer_blocks.training.loss import cross_entropy

_SHORTEST = 16  # row that JAX compiles for


def outputs(
    model: BaseModel, ids: tf.RaggedTensor, types: "tf.RaggedTensor | None" = None
) -> tf.Tensor:
    dense = ids.to_tensor(model.padding_id)
    inputs = dense if types is None else {"ids": dense, "token_types": types.to_tensor(0)}
    if on_tensorflow():
        return model(inputs, training=False)
    padded: Any = _in_few_shapes(model, dense)
    if types is not None:
        padded = {"ids": padded, "token_types": types.to_tensor(0, shape=padded.shape).numpy()}
    (rows, length), found = dense.shape, _run(model, _outputs, padded)
    return tf.constant(found[:rows] if model.pooling else found[:rows, :length])


def outputs_at(model: BaseModel, ids: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Those at each (row, column) of `places`, for padded ids. The others stay on the device."""
    if on_tensorflow():
        return tf.gather_nd(model(ids, training=False), places)
    (rows, columns), padded = places.numpy().T, _in_few_shapes(model, ids)
    return tf.constant(_run(model, _outputs, padded, lambda found: found[rows, columns]))


def outputs_for_arrays(model: BaseModel, inputs: Any) -> np.ndarray:
    """For a batch of a task's own, which needs no TensorFlow."""
    return _run(model, _outputs, inputs)


def _outputs(model: BaseModel, ids: Tensor, _: Any) -> Tensor:
    return model(ids, training=False)


def losses(model: BaseModel, inputs: Any, labels: Any) -> Any:
    """The cross-entropy at each position, and whether its label is the likeliest."""
    if on_tensorflow():
        return _losses(model, (inputs, labels), None)
    padded = keras.tree.map_structure(lambda ids: _in_few_shapes(model, ids), (inputs, labels))
    rows, length = labels.shape
    return [each[:rows, :length] for each in _run(model, _losses, padded)]


def _losses(model: BaseModel, batch: Any, _: Any) -> tuple[Tensor, Tensor]:
    inputs, labels = batch
    logits = model(inputs, training=False)
    return cross_entropy(labels, logits), ops.equal(ops.argmax(logits, axis=-1), labels)


def cross_attention(model: BaseModel, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """For the ids of one pair, (layers, target, source): the mean of the heads."""
    pair = (source[None], target[None])
    if on_tensorflow():
        return compiled_for(model, _cross_attention)(pair, {})[0]
    found = _run(model, _cross_attention, tuple(_in_few_shapes(model, ids) for ids in pair))
    return tf.constant(found[0, :, : len(target), : len(source)])


def _cross_attention(model: BaseModel, pair: Any, _: Any) -> Tensor:
    return ops.mean(model.attention_scores(pair)["cross"], axis=2)


def generate(
    model: Any, ids: tf.RaggedTensor, written: "tf.RaggedTensor | None" = None, **options: Any
) -> dict[str, tf.Tensor]:
    """With `written`, each output goes on after those ids. `options` may be `generate_after`'s."""

    def search(ids: Any, as_matrix: Callable[[tf.Tensor], Any], options: Any) -> Any:
        if written is None and options.keys() <= {"first_choices", *OPTIONS}:
            return model.generate(ids, **options)
        before = () if written is None else as_matrix(written.to_tensor(model.padding_id))
        more = {name: options.pop(name) for name in options.keys() - OPTIONS.keys()}
        return generate_after(model, ids, before, options, **more)

    if tf.is_tensor(options.get("temperature")) and options["beams"] > 1:
        # An export's rows share one search, in which a sampled row has one live beam.
        all_sample = tf.reduce_all(options["temperature"] > 0)
        options["beams"] = tf.where(all_sample, options.get("n_best") or 1, options["beams"])
    if on_tensorflow():
        return search(ids, tf.identity, options)
    padded, rows = _in_few_shapes(model, ids.to_tensor(model.padding_id)), ids.shape[0]
    by_row = {name: values.numpy() for name, values in options.items() if tf.is_tensor(values)}
    by_row = {name: values[np.arange(len(padded)) % rows] for name, values in by_row.items()}
    by_row["max_new_tokens"][rows:] = 1
    found = search(padded, functools.partial(_in_few_shapes, model), options | by_row)
    return {name: tf.constant(ops.convert_to_numpy(each)[:rows]) for name, each in found.items()}


def _run(model: BaseModel, function: Any, arrays: Any, pick: Any = lambda found: found) -> Any:
    tensors = keras.tree.map_structure(ops.convert_to_tensor, arrays)
    found = for_inference(lambda: compiled_for(model, function)(tensors, {}))
    return keras.tree.map_structure(ops.convert_to_numpy, pick(found))


def _in_few_shapes(model: BaseModel, ids: Any) -> np.ndarray:
    """JAX compiles for each shape, so there both sizes are padded to a power of two."""
    ids = np.asarray(ids)
    if not has_fixed_shapes():
        return ids
    rows, length = (2 ** max(size - 1, 0).bit_length() for size in ids.shape)
    length = max(length, _SHORTEST)
    length = max(min(length, model.position_limit or length), ids.shape[1])
    after = [(0, rows - ids.shape[0]), (0, length - ids.shape[1])]
    return np.pad(ids, after, constant_values=model.padding_id)
