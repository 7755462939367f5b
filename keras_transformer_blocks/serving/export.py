"""Writing a new numbered version into a folder that TF Serving watches."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_transformer_blocks import folders
from keras_transformer_blocks.backend.devices import tracing_for_cpu
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import QUANTIZATIONS
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.checks import check_choice
from keras_transformer_blocks.serving.description import (
    GRAPH,
    latest_version,
    signatures_of,
    write_description,
)
from keras_transformer_blocks.serving.graph_check import check_servable
from keras_transformer_blocks.serving.limits import Count, within_limits
from keras_transformer_blocks.serving.products import Products
from keras_transformer_blocks.serving.requests import in_slices, padded
from keras_transformer_blocks.serving.simplify import simplify
from keras_transformer_blocks.serving.warmup import write_warmup_requests
from keras_transformer_blocks.version import __version__

_DRAFT = ".unfinished"


class Signature(NamedTuple):
    function: Callable[..., Mapping[str, tf.Tensor]]
    # Some rows for each input. They give its name and type, and are the warm-up request.
    example: Mapping[str, Any]
    at_once: int | None = None  # rows, unless the function bounds its own memory
    specs: Mapping[str, tf.TensorSpec] = {}  # of inputs that have more than one value a row
    shapes: Mapping[str, Sequence[int]] = {}  # of a row, for outputs that are to be padded to them
    work: Mapping[str, Count] = {}
    row_limits: Mapping[str, int] = {}  # those that its function holds, for the description


def checked_names(wanted: Sequence[str] | None, known: Collection[str]) -> list[str]:
    names = [wanted] if isinstance(wanted, str) else list(known if wanted is None else wanted)
    if not names or any(name not in known for name in names):
        raise invalid("signatures", f"must be some of {', '.join(known)}; got {wanted!r}.")
    return names


def check_quantize(quantize: str | None) -> None:
    if quantize is not None:
        check_choice("quantize", quantize, QUANTIZATIONS)


def export_version(
    directory: Path,
    signatures: Mapping[str, Signature],
    model: keras.Model,
    resources: Sequence[Any],
    products: Products | None = None,
    checks_ragged: bool = True,
    description: Mapping[str, Any] | None = None,
) -> Path:
    """Write the next version under `directory`, whole or not at all, and return its folder.

    With `products`, the signatures run a copy of `model` that has those.
    """
    if (directory / GRAPH).exists():
        raise UsageError(
            f"{directory} is itself one version. Export to {directory.parent} instead."
        )
    # A model from a GPU is mostly served without one.
    with tracing_for_cpu():
        functions = {name: _trace(signature) for name, signature in signatures.items()}
    root, weights = tf.Module(), model.weights
    root.resources = list(resources)
    if products is not None:
        read = {id(handle) for each in functions.values() for handle in each.captured_inputs}
        weights = [w for w in weights if id(w) not in products.copied or read & _handles(w)]
        root.resources += products.resources
    # The bare variables: tracking the model would also store its optimizer.
    root.weights = [weight.value for weight in weights]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)

    # The server polls for numbered folders, so a version gets its number only when complete.
    with (
        folders.locked(directory, _DRAFT, wait=True),
        folders.draft_in(directory, _DRAFT) as staging,
    ):
        draft = staging / "model"
        try:
            tf.saved_model.save(root, str(draft), functions, options)
        except tf.errors.OpError as error:
            cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
            is_full = any(os.strerror(number) in error.message for number in folders.NO_ROOM)
            hint = " Is its disk full?" if is_full else ""
            raise OSError(f"Cannot write in {directory}: {cause}.{hint}") from error
        graph = _check_and_simplify(draft / GRAPH, checks_ragged)
        own = {"version": __version__, "signatures": signatures_of(graph)}
        write_description(draft, {**(description or {}), **own})
        if examples := {name: each.example for name, each in signatures.items() if each.example}:
            write_warmup_requests(draft, examples)
        return draft.rename(directory / str(latest_version(directory) + 1))


def _handles(weight: keras.Variable) -> set[int]:
    """The ids by which a graph may read it. Under a strategy there is one for each device."""
    copies = tf.distribute.get_strategy().experimental_local_results(weight.value)
    return {id(each.handle) for each in copies}


def _check_and_simplify(file: Path, checks_ragged: bool) -> Any:
    from tensorflow.core.protobuf import saved_model_pb2

    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    (meta_graph,) = saved.meta_graphs
    check_servable(meta_graph)
    simplify(meta_graph, checks_ragged)
    file.write_bytes(saved.SerializeToString(deterministic=True))
    return meta_graph


def _trace(signature: Signature) -> "tf.types.experimental.ConcreteFunction":
    specs = signature.specs or {
        name: tf.TensorSpec([None], tf.constant(rows).dtype, name=name)
        for name, rows in signature.example.items()
    }

    def serve(**inputs: tf.Tensor) -> Mapping[str, tf.Tensor]:
        # The server itself checks no shape.
        inputs |= {n: tf.ensure_shape(inputs[n], spec.shape) for n, spec in signature.specs.items()}
        rows = within_limits(inputs, signature.work)
        if signature.at_once is None:
            outputs = signature.function(**rows)
        else:
            outputs = in_slices(signature.function, rows, signature.at_once)
        return {name: _fixed(name, v, signature.shapes.get(name)) for name, v in outputs.items()}

    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def _fixed(name: str, rows: tf.Tensor, shape: Sequence[int] | None) -> tf.Tensor:
    if shape is not None:
        rows = tf.ensure_shape(padded(rows, tf.constant(shape)), [None, *shape])
    if not rows.shape[1:].is_fully_defined():
        raise UsageError(
            f"The output `{name}` has the shape {rows.shape}. Pad it to a fixed one: TF Serving "
            "joins the parts of a request, and aborts if they differ beyond their first axis."
        )
    return rows
