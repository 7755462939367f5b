"""Refuses a model whose answer for a row would depend on how the server batches it.

It is tried on made-up rows, so passing is good evidence and no proof.
"""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.layers.positions import LearnedPositionalEncoding

Rows = dict[str, np.ndarray]
_OPEN_LENGTH = 32
_MASKED = 1e4  # An output this large may only mark a masked one, so it sets no tolerance.
_TEXTS = ("Yes.", "It is not what we had hoped for.", "The 2 dogs ran far, and then ran home. " * 4)
_FIX_THE_SIZE = (
    "TF Serving pads the requests of a batch to one size with their first value, which a model "
    "cannot tell from data. Give that axis a fixed size in `input_spec`, and let clients pad to "
    "it. Or take each row's length as a second input, and mask by it; or take text, by "
    "`ktb.text.Tokenize`."
)


def example_rows(specs: Mapping[str, tf.TensorSpec]) -> Rows:
    """Three different rows. Their integers are 0 and 1, which every vocabulary has."""
    random, rows = np.random.default_rng(0), {}
    for name, spec in specs.items():
        shape = [len(_TEXTS), *(_OPEN_LENGTH if size is None else size for size in spec.shape[1:])]
        if spec.dtype == tf.string:
            texts = np.array([text.encode() for text in _TEXTS], object)
            rows[name] = np.broadcast_to(texts.reshape(-1, *[1] * (len(shape) - 1)), shape).copy()
            continue
        values = (
            random.uniform(size=shape) if spec.dtype.is_floating else random.integers(2, size=shape)
        )
        values.flat[0] = 1  # so that no row is all padding
        rows[name] = values.astype(spec.dtype.as_numpy_dtype)
    return rows


def check_safe_in_batches(
    model: keras.Model, function: Callable[..., Any], specs: Mapping[str, tf.TensorSpec]
) -> None:
    """`function` runs `model` on inputs of these `specs`, and returns a dict of outputs."""
    is_coarse = has_16_bits(model)

    def run(rows: Rows, count: int = 1) -> Rows:
        outputs = function(**{name: tf.constant(each[:count]) for name, each in rows.items()})
        return {name: each.numpy() for name, each in outputs.items()}

    def changes(outputs: Rows) -> bool:
        return not all(is_same(alone[name][:1], outputs[name][:1], is_coarse) for name in alone)

    open_axes = [name for name, spec in specs.items() if None in spec.shape.as_list()[1:]]
    if open_axes and len(specs) == 1:
        raise mistake("input_spec", f"`{open_axes[0]}` has a variable-length axis. {_FIX_THE_SIZE}")
    rows = example_rows(specs)
    has_text = any(spec.dtype == tf.string for spec in specs.values())
    tables = [
        each.max_length for each in walk(model) if isinstance(each, LearnedPositionalEncoding)
    ]
    if has_text and tables:
        _check_long_texts(run, rows, min(tables))
    alone, together = run(rows), run(rows, len(_TEXTS))
    if any(len(each) != len(_TEXTS) for each in together.values()):
        raise UsageError("Each output needs one row for each row of the inputs, on its first axis.")
    if changes(together):
        raise UsageError(
            "This model's answer for a row changes with the other rows of its batch, and TF "
            "Serving batches the requests of different clients. Remove whatever is random, or "
            "computed across the batch, such as a layer that is called with `training=True`."
            + has_text
            * " A text is padded to its batch's longest, so the mask must reach every layer: check "
            "the embedding's `padding_id`, or give Tokenize `pad_to_max_length=True`."
        )
    for filler in (1, 2) if open_axes else ():  # of which at most one is a padding id
        padded = rows | {name: _padded(rows[name], specs[name], filler) for name in open_axes}
        if changes(run(padded)):
            raise mistake("input_spec", f"Padding `{open_axes[0]}` changes a row. {_FIX_THE_SIZE}")


def _check_long_texts(run: Callable[[Rows], Rows], rows: Rows, positions: int) -> None:
    texts = {
        name: np.full_like(each, b"a " * (positions + 1))
        for name, each in rows.items()
        if each.dtype == object
    }
    try:
        run(rows | texts)
    except UsageError as error:
        raise UsageError(
            "A long text would fail its whole batch, because the model's learned positions end. "
            f"Give Tokenize a `max_length` of at most {positions}, less any tokens that are "
            "put in front."
        ) from error


def _padded(rows: np.ndarray, spec: tf.TensorSpec, filler: int) -> np.ndarray:
    """To twice the size on each open axis, as the server pads with a request's first value."""
    sizes = zip(rows.shape[1:], spec.shape[1:], strict=True)
    more = [(0, 0), *((0, size if fixed is None else 0) for size, fixed in sizes)]
    return np.pad(rows, more, constant_values=rows.flat[0] if rows.dtype == object else filler)


def has_16_bits(model: keras.Layer) -> bool:
    return any(layer.compute_dtype.endswith("16") for layer in walk(model))


def is_same(first: np.ndarray, second: np.ndarray, is_coarse: bool) -> bool:
    """True if they differ only by float rounding. `is_coarse` allows that of 16 bits."""
    if first.shape != second.shape:
        return True  # the export refuses that output for its shape
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    sizes, share = np.abs(first), 3e-2 if is_coarse else 1e-4
    usual = sizes[sizes < _MASKED].max(initial=0.0)
    return np.allclose(first, second, share, share * usual + 1e-6, equal_nan=True)
