"""The forms in which a model takes its ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import padded
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor

_PACKED = ("ids", "segment_ids", "positions")
_PLAIN_KEYS = {"source_ids", "target_ids"}
_PACKING_KEYS = {"source_segment_ids", "source_positions", "target_segment_ids", "target_positions"}


class Side(NamedTuple):
    """One input of ids, such as the source. Each field is (batch, length); packing adds two."""

    ids: Tensor
    segment_ids: Tensor = None
    positions: Tensor = None
    token_types: Tensor = None  # which text of a pair each token belongs to


def single_side(inputs: Any, has_types: bool) -> Side:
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
    side = Side(**inputs) if isinstance(inputs, Mapping) else Side(inputs)
    check_id_matrix("ids", side.ids)
    checks.check_per_token("token_types", side.token_types, side.ids)
    return side


def source_and_target(inputs: Any) -> tuple[Side, Side]:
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
    source, target = _side(inputs, "source"), _side(inputs, "target")
    if not checks.shapes_match(source.ids.shape[:1], target.ids.shape[:1]):
        raise UsageError(
            "`source_ids` and `target_ids` must have the same number of rows; "
            f"got {source.ids.shape[0]} and {target.ids.shape[0]}."
        )
    return source, target


def inputs_and_target(inputs: Any) -> tuple[Any, Side]:
    if not isinstance(inputs, tuple | list) or len(inputs) != 2 or keras.tree.is_nested(inputs[1]):
        raise UsageError(
            "EncoderDecoder takes a pair, `(inputs, target_ids)`. A dataset for `fit()` yields "
            "`((inputs, target_ids), labels)`."
        )
    check_id_matrix("target_ids", inputs[1])
    return inputs[0], Side(inputs[1])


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
            rows = keras.utils.pad_sequences(rows, width, padding="post", value=padding_id)
    ids = ops.cast(
        ops.convert_to_tensor(
            np.array(rows) if isinstance(rows, list) else padded(rows, padding_id)
        ),
        "int32",
    )
    check_id_matrix("ids", ids)
    return ids


def check_id_matrix(name: str, ids: Tensor) -> None:
    if len(ids.shape) != 2:
        raise invalid(name, f"must have shape (batch, length); got {tuple(ids.shape)}.")


def _side(inputs: Mapping[str, Tensor], name: str) -> Side:
    side = Side(*(inputs.get(f"{name}_{field}") for field in _PACKED))
    check_id_matrix(f"{name}_ids", side.ids)
    return side
