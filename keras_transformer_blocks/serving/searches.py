"""Serving the `generate()` of any model: tensors in, ids out."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.backend.tensors import check_tensorflow_backend
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.decoding.options import (
    DEFAULT_NEW_TOKENS,
    check_value,
    given_options,
    takes_search_options,
)
from keras_transformer_blocks.errors import UsageError, mistake, warn
from keras_transformer_blocks.serving.export import (
    Signature,
    check_quantize,
    export_version,
)
from keras_transformer_blocks.serving.limits import NEW_TOKENS, for_each_row
from keras_transformer_blocks.serving.own_models import resources_of, tensor_spec
from keras_transformer_blocks.serving.requests import finite, rows_at_once
from keras_transformer_blocks.serving.served_model import for_export

_EXAMPLE_LENGTH = 32  # of an axis that may have any
_BY_CANDIDATE = {"ids", "lengths", "ranking_scores", "log_probabilities", "truncated"}


@takes_search_options
def export_search(
    model: keras.Model,
    folder: str | os.PathLike[str],
    input_spec: Any,
    *,
    quantize: str | None = None,
    **options: Any,
) -> Path:
    """Write a SavedModel of `model.generate` for TF Serving to `folder/1`, then `/2`.

    Args:
        model: An `EncoderDecoder`, a `Transformer`, a `CausalLM`, or a model of your own whose
            `generate(inputs, **options)` returns what `ktb.decoding.search` does.
        folder: The folder that the server watches.
        input_spec: A `keras.InputSpec` with the `shape`, batch axis included, and the `dtype` of
            the input `inputs`. For a model that takes a dict, a dict of them, with those names.
        quantize: "int8" for the products in this package's layers and output table. The server
            then needs `TF_ENABLE_ONEDNN_OPTS=1`.
        **options: Those of `Transformer.generate`, each with one value for all rows.
            `max_new_tokens` is by default 64.

    Returns:
        The new version's folder. Its `serving_default` has the outputs of `generate()`, with `ids`
        padded to `max_new_tokens`, and the lowest float32 for a score that is not finite.

    Example:
        >>> encoder = keras.Sequential([keras.Input((None, 8)), keras.layers.Dense(16)])
        >>> model = ktb.models.EncoderDecoder(encoder, 30, 16, 1, num_heads=2, intermediate_dim=32)
        >>> spec = keras.InputSpec(shape=(None, None, 8), dtype="float32")
        >>> ktb.serving.export_search(model, "serving/speech", spec, beams=4).name
        '1'
    """
    check_tensorflow_backend("`export_search`")
    check_quantize(quantize)
    if not isinstance(model, keras.Layer) or not callable(getattr(model, "generate", None)):
        raise mistake(
            "model",
            "`export_search` needs a Keras model with a `generate(inputs, **options)`, such as an "
            f"EncoderDecoder; got {type(model).__name__}.",
        )
    options = {"max_new_tokens": DEFAULT_NEW_TOKENS, **given_options("`export_search`", options)}
    for name, value in options.items():
        check_value(name, value)
    is_dict = isinstance(input_spec, Mapping)
    named = input_spec if is_dict else {"inputs": input_spec}
    specs = {name: tensor_spec(name, spec) for name, spec in named.items()}

    def serve(model: Any, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        own = dict(options)
        if "seed" in own:  # the same for every row, so that no result depends on its place
            own["seed"] = tf.fill(tf.shape(next(iter(inputs.values())))[:1], int(own["seed"]))
        found = model.generate(inputs if is_dict else inputs["inputs"], **own)
        return _as_served(found, options, getattr(model, "padding_id", 0))

    example = {name: _example(spec) for name, spec in specs.items()}
    work = {NEW_TOKENS: for_each_row(options["max_new_tokens"])}
    signature = Signature(
        functools.partial(serve, model),
        example,
        rows_at_once(options.get("beams", 1)),
        specs,
        work=work,
    )

    def first_step(model: Any, count: int) -> tf.Tensor:
        """Its score, since rounding may choose another token."""
        rows = {name: tf.repeat(each, count, axis=0) for name, each in example.items()}
        found = model.generate(rows if is_dict else rows["inputs"], max_new_tokens=1)
        return found.get("log_probabilities", found["ids"])

    if not _runs(signature):
        signature = signature._replace(example={})
    served, products = for_export(model, quantize, first_step if signature.example else None)
    signature = signature._replace(function=functools.partial(serve, served))
    return export_version(
        Path(folder), {"serving_default": signature}, model, resources_of(model), products
    )


def _example(spec: tf.TensorSpec) -> np.ndarray:
    """One row. Ones are neither padding nor outside a vocabulary."""
    shape = [1, *(_EXAMPLE_LENGTH if size is None else size for size in spec.shape[1:])]
    if spec.dtype == tf.string:
        return np.full(shape, b"a", object)
    return np.ones(shape, spec.dtype.as_numpy_dtype)


def _runs(signature: Signature) -> bool:
    """Whether the example does, which also builds the model. A failed warm-up stops a server."""
    try:
        signature.function(**{name: tf.constant(rows) for name, rows in signature.example.items()})
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        if all(None not in spec.shape[1:] for spec in signature.specs.values()):
            raise
        cause = " ".join(str(error).split())[:300]
        warn(
            f"The export gets no warm-up request, because the model refused a length of "
            f"{_EXAMPLE_LENGTH}. If it takes one length only, put that in `input_spec`. {cause}"
        )
        return False
    return True


def _as_served(found: Any, options: Mapping[str, Any], padding_id: int) -> dict[str, tf.Tensor]:
    """A server concatenates the parts of a request, so no width may depend on the batch."""
    if not isinstance(found, Mapping) or "ids" not in found:
        raise UsageError("`generate` must return the dict that `ktb.decoding.search` returns.")
    ids, width = found["ids"], options["max_new_tokens"]
    more = [[0, 0]] * (ids.shape.rank - 1) + [[0, width - tf.shape(ids)[-1]]]
    ids = tf.pad(ids, more, constant_values=padding_id)
    outputs = {**found, "ids": tf.ensure_shape(ids, [*ids.shape[:-1], width])}
    if "n_best" in options:
        for name in outputs.keys() & _BY_CANDIDATE:
            shape = [None, options["n_best"], *outputs[name].shape[2:]]
            outputs[name] = tf.ensure_shape(outputs[name], shape)
    return {name: finite(t) if t.dtype == tf.float32 else t for name, t in outputs.items()}
