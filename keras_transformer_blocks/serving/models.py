"""Serving the call of any Keras model."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.tensors import check_tensorflow_backend
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.serving import limits
from keras_transformer_blocks.serving.batch_check import check_safe_in_batches, example_rows
from keras_transformer_blocks.serving.export import (
    Signature,
    check_quantize,
    export_version,
)
from keras_transformer_blocks.serving.own_models import resources_of, tensor_spec
from keras_transformer_blocks.serving.requests import finite, rows_at_once
from keras_transformer_blocks.serving.served_model import for_export
from keras_transformer_blocks.text.layer import Tokenize


def export_model(
    model: keras.Model,
    folder: str | os.PathLike[str],
    input_spec: Any = None,
    quantize: str | None = None,
) -> Path:
    """Write a SavedModel of `model(inputs)` for TF Serving to `folder/1`, then `/2`.

    A model whose answer for a row would depend on the server's batching is refused.

    Args:
        model: Any Keras model. With `ktb.text.Tokenize` in front, it takes text.
        folder: The folder that the server watches.
        input_spec: A `keras.InputSpec` with the `shape`, batch axis included, and the `dtype`; or
            a dict or a list of them, as the model takes its inputs. By default its `keras.Input`s.
        quantize: "int8" for the products in this package's layers. The server then needs
            `TF_ENABLE_ONEDNN_OPTS=1`.

    Returns:
        The new version's folder. In its `serving_default`, one input is named `inputs` and one
        output `outputs`. Those of a dict have its keys, and those of a list have the names of
        their layers, or else `inputs_0`, `inputs_1` and so on. Floats come out as float32, with
        the lowest one in place of a value that is not finite.

    Example:
        >>> layers = [ktb.layers.PatchEmbedding(4, 16), ktb.layers.Pooling("mean")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
        >>> ktb.serving.export_model(model, "serving/images").name
        '1'
    """
    check_tensorflow_backend("`export_model`")
    check_quantize(quantize)
    if not isinstance(model, keras.Layer):
        raise invalid("model", f"must be a Keras model; got {type(model).__name__}.")
    own_inputs = _own_inputs(model)
    structure = own_inputs if input_spec is None else input_spec
    if structure is None:
        raise invalid("input_spec", "must be given, because this model has no `keras.Input`.")
    specs = _specs(structure, own_inputs)
    output_names = getattr(model, "output_names", None)

    def serve(model: keras.Model, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        given = _in_form_of(structure, {name: inputs[name] for name in specs})
        outputs = _named("outputs", model(given, training=False), output_names)
        return {name: _as_served(name, each) for name, each in outputs.items()}

    check_safe_in_batches(model, functools.partial(serve, model), specs)
    example = example_rows(specs)

    def run(model: keras.Model, count: int) -> dict[str, tf.Tensor]:
        return serve(model, **{name: tf.constant(rows[:count]) for name, rows in example.items()})

    served, products = for_export(model, quantize, run)

    def function(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = serve(served, **inputs)
        if quantize is not None and not (products and products.copied):
            raise invalid(
                "quantize",
                "needs layers of this package that are at least 32 wide. It cannot reach those "
                "in a closure, or in a functional model that overrides `call`.",
            )
        return outputs

    signature = Signature(function, example, rows_at_once(), specs, work=_work(model, specs))
    return export_version(
        Path(folder), {"serving_default": signature}, model, resources_of(model), products
    )


def _own_inputs(model: keras.Model) -> Any:
    """A functional or sequential model's inputs, in the form that it takes them. Otherwise None."""
    if isinstance(model, keras.Function):
        return model.input
    return (
        model.inputs if isinstance(model, keras.Sequential) and hasattr(model, "inputs") else None
    )


def _specs(structure: Any, own_inputs: Any) -> dict[str, tf.TensorSpec]:
    """A spec without a dtype has that of the model's own input."""
    names = [each.name for each in own_inputs] if isinstance(own_inputs, list | tuple) else None
    own = {} if own_inputs is None else _named("inputs", own_inputs, names)
    return {
        name: tensor_spec(name, spec, getattr(own.get(name), "dtype", "float32"))
        for name, spec in _named("inputs", structure, names).items()
    }


def _named(kind: str, values: Any, names: list[str] | None) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) == 1:
        return {kind: values[0]}
    if names is None or len(set(names)) != len(values):
        names = [f"{kind}_{index}" for index in range(len(values))]
    return dict(zip(names, values, strict=True))


def _in_form_of(structure: Any, inputs: dict[str, tf.Tensor]) -> Any:
    if isinstance(structure, Mapping):
        return inputs
    return list(inputs.values()) if len(inputs) > 1 else inputs["inputs"]


def _as_served(name: str, output: Any) -> tf.Tensor:
    if not isinstance(output, tf.Tensor) or not output.shape.rank:
        raise UsageError(f"The output `{name}` must be one dense tensor with a batch axis.")
    return finite(tf.cast(output, tf.float32)) if output.dtype.is_floating else output


def _work(model: keras.Model, specs: Mapping[str, tf.TensorSpec]) -> limits.Work:
    """A text counts only as far as the model reads it."""
    texts = [name for name, spec in specs.items() if spec.dtype == tf.string]
    work: dict[str, limits.Count] = {
        limits.NUMBERS: lambda inputs: tf.stack([tf.size(t, tf.int64) for t in inputs.values()])
    }
    if not texts:
        return work

    def lengths(inputs: limits.Tensors) -> tf.Tensor:
        return tf.concat([tf.reshape(tf.strings.length(inputs[n]), [-1]) for n in texts], axis=0)

    layers = [each for each in walk(model) if isinstance(each, Tokenize)]
    cut = max((each.max_length or tf.int32.max for each in layers), default=tf.int32.max)
    fewest = max((each.max_length or 0 for each in layers if each.pad_to_max_length), default=0)

    def tokens(inputs: limits.Tensors) -> tf.Tensor:
        """Every row is padded to the longest."""
        sizes = lengths(inputs)
        return 0 * sizes + tf.clip_by_value(tf.reduce_max(sizes), fewest, cut)

    if cut == tf.int32.max:
        work[limits.ONE_TEXT] = lambda inputs: tf.reduce_max(lengths(inputs))
    return work | {limits.TOKENS: tokens}
