"""Carrying one model's weights into another, with any adapters merged."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models.base import (
    BaseModel,
    Model,
    pace_of,
    projections_of,
    shared_config,
)

# Options that trained weights do not depend on.
_FREE_OPTIONS = (
    "dtype",
    "fine_tuning_rate",
    *DROPOUTS,
    "sliding_window",
    "recompute",
    "blockwise_threshold",
)
_FINE_TUNING_SHARE = 0.25  # of the rate from scratch, for a model that was trained here


def fine_tuning_options(model: BaseModel, changes: dict[str, Any], lora: bool) -> dict[str, Any]:
    """`changes`, over the defaults for a copy of `model` that is to be trained further."""
    check_weights_carry_over(model, changes)
    usual = dict.fromkeys(DROPOUTS if lora else (), 0.0)  # adapters are too small to need it
    if model.fine_tuning_rate is None:
        usual["fine_tuning_rate"] = _FINE_TUNING_SHARE * pace_of(model).peak_rate
    return {**usual, **changes}


def check_weights_carry_over(model: BaseModel, changes: Mapping[str, Any]) -> None:
    """Of the arguments that all models have."""
    for name, value in {**vars(model.options), **shared_config(model)}.items():
        if name not in _FREE_OPTIONS and changes.get(name, value) != value:
            raise _refusal({name: value})


def copy_model(model: Model, **changes: Any) -> Model:
    """The same function, uncompiled and without adapters, under options that keep the shapes."""
    config = model.get_config()
    config.pop("lora_rank", None)
    copy = type(model).from_config({**config, **changes})
    if _shapes(copy) != _shapes(model):
        changed = [name for name, value in changes.items() if config.get(name) != value]
        raise _refusal({name: config.get(name) for name in changed if name not in _FREE_OPTIONS})
    copy_weights(model, copy)
    return copy


def with_more_ids(model: Model, size: int, new_ids: Sequence[int], like: int) -> Model:
    """A copy with one vocabulary of `size`, in which the `new_ids` have the weights of `like`."""
    copy = type(model).from_config({**model.get_config(), "vocabulary_size": size})
    for old, new in zip(_projections(model), _projections(copy), strict=True):
        new.load_own_variables(old.merged_variables())
    tables = [copy.embedding, copy.head, copy.head_bias]
    by_id = {id(weight) for layer in tables if layer is not None for weight in layer.weights}
    rows = np.arange(size)
    rows[list(new_ids)] = like
    for old, new in zip(_others(model), _others(copy), strict=True):
        new.assign(old.numpy()[rows] if id(new) in by_id else old)
    return copy


def copy_weights(source: BaseModel, target: BaseModel, *parts: str) -> None:
    """All of them, or those of the layers with these attribute names."""
    pairs = zip(_projections(source, parts), _projections(target, parts), strict=True)
    for old, new in pairs:
        new.load_own_variables(old.merged_variables())
    for old, new in zip(_others(source, parts), _others(target, parts), strict=True):
        new.assign(old)


def _projections(model: BaseModel, parts: tuple[str, ...] = ()) -> list[Projection]:
    in_head = [] if parts else [layer for layer in model.layers if isinstance(layer, Projection)]
    return [*projections_of(model), *in_head]


def _others(model: BaseModel, parts: tuple[str, ...] = ()) -> list[keras.Variable]:
    """The weights outside the projections, which neither LoRA nor quantization changes."""
    skipped = {id(weight) for each in _projections(model, parts) for weight in each.weights}
    layers = [getattr(model, name) for name in parts] or [model]
    return [weight for layer in layers for weight in layer.weights if id(weight) not in skipped]


def _shapes(model: BaseModel) -> list[Any]:
    ours = [layer.name for layer in model.layers if layer.name.endswith("embedding")]
    units = [each.units for each in _projections(model)]
    return [ours, units, [tuple(weight.shape) for weight in _others(model)]]


def _refusal(trained_with: Mapping[str, Any]) -> UsageError:
    listed = ", ".join(f"`{name}={value!r}`" for name, value in trained_with.items())
    return UsageError(
        f"The weights were trained with {listed or 'other layers'}, so that cannot change. "
        f"These can: {', '.join(_FREE_OPTIONS)}."
    )
