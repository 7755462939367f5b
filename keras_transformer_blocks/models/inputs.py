"""The forms in which a model takes its ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import as_int32, padded
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.masks import columns

_PACKED = ("ids", "segment_ids", "positions")
_PLAIN_KEYS = {"source_ids", "target_ids"}
_PACKING_KEYS = {"source_segment_ids", "source_positions", "target_segment_ids", "target_positions"}


class Side(NamedTuple):
    """One input of ids, such as the source. Each tensor is (batch, length); packing adds two."""

    name: str
    ids: Tensor
    real: Tensor  # False at padding, which may be anywhere in a row
    segment_ids: Tensor = None
    positions: Tensor = None
    token_types: Tensor = None  # which text of a pair each token belongs to


def side_of(
    name: str, ids: Tensor, padding_id: int, start_id: int | None = None, **more: Tensor
) -> Side:
    """A target has a `start_id`. T5's is the padding id, and is real all the same."""
    check_id_matrix(name, ids)
    for field, values in more.items():
        checks.check_per_token(field, values, ids)
    real = ops.not_equal(ids, padding_id)
    if start_id == padding_id:
        segments, is_first = more.get("segment_ids"), ops.equal(columns(ids), 0)
        real = ops.logical_or(real, is_first) if segments is None else ops.not_equal(segments, 0)
    return Side(name, ids, real, **more)


def single_side(inputs: Any, padding_id: int, has_types: bool = False) -> Side:
    if isinstance(inputs, tuple | list) and len(inputs) == 1:
        inputs = inputs[0]
    if isinstance(inputs, tuple | list):
        raise UsageError("This model takes one array of ids, `(batch, length)`, not a list.")
    keys = set(inputs) if isinstance(inputs, Mapping) else {"ids"}
    if "token_types" in keys and not has_types:
        raise invalid("token_types", "needs an encoder-only model with `num_token_types`.")
    if keys - {"token_types"} not in ({"ids"}, set(_PACKED)):
        raise UsageError(
            f"This model takes ids or, for packed rows, a dict with the keys {list(_PACKED)}; "
            f"got {sorted(inputs)}."
        )
    fields = inputs if isinstance(inputs, Mapping) else {"ids": inputs}
    return side_of("ids", padding_id=padding_id, **fields)


def source_and_target(inputs: Any, padding_id: int, start_id: int) -> tuple[Side, Side]:
    if isinstance(inputs, tuple | list) and len(inputs) == 2:
        inputs = {"source_ids": inputs[0], "target_ids": inputs[1]}
    if not isinstance(inputs, Mapping):
        raise UsageError(
            "Transformer takes a pair, `(source_ids, target_ids)`, or a dict with those keys. A "
            "dataset for `fit()` yields `((source_ids, target_ids), labels)`."
        )
    if set(inputs) not in (_PLAIN_KEYS, _PLAIN_KEYS | _PACKING_KEYS):
        raise UsageError(
            f"Transformer takes the keys {sorted(_PLAIN_KEYS)} and, for packed rows, all of "
            f"{sorted(_PACKING_KEYS)}; got {sorted(inputs)}."
        )

    def side(name: str, start_id: int | None) -> Side:
        fields = {field: inputs.get(f"{name}_{field}") for field in _PACKED}
        return side_of(f"{name}_ids", padding_id=padding_id, start_id=start_id, **fields)

    source, target = side("source", None), side("target", start_id)
    if not checks.shapes_match(source.ids.shape[:1], target.ids.shape[:1]):
        raise UsageError(
            "`source_ids` and `target_ids` must have the same number of rows; "
            f"got {source.ids.shape[0]} and {target.ids.shape[0]}."
        )
    return source, target


def inputs_and_target(inputs: Any, padding_id: int, start_id: int) -> tuple[Any, Side]:
    if not isinstance(inputs, tuple | list) or len(inputs) != 2 or keras.tree.is_nested(inputs[1]):
        raise UsageError(
            "EncoderDecoder takes a pair, `(inputs, target_ids)`. A dataset for `fit()` yields "
            "`((inputs, target_ids), labels)`."
        )
    return inputs[0], side_of("target_ids", inputs[1], padding_id, start_id)


def id_matrix(rows: Any, padding_id: int) -> Tensor:
    """int32 (batch, length), also from ragged ids or lists of different lengths."""
    if any(isinstance(leaf, str | bytes) for leaf in keras.tree.flatten(rows)):
        raise UsageError("`generate()` takes token ids. For text, use a task's `predict`.")
    if isinstance(rows, list | tuple):
        rows = [
            ops.convert_to_numpy(row) if ops.is_tensor(row) else np.asarray(row) for row in rows
        ]
        if all(row.ndim == 1 for row in rows):
            width = max(map(len, rows), default=0)
            rows = keras.utils.pad_sequences(rows, width, "int64", "post", value=padding_id)
    ids = as_int32(np.array(rows) if isinstance(rows, list) else padded(rows, padding_id))
    check_id_matrix("ids", ids)
    return ids


def check_id_matrix(name: str, ids: Tensor) -> None:
    if len(ids.shape) != 2:
        raise invalid(name, f"must have shape (batch, length); got {tuple(ids.shape)}.")
