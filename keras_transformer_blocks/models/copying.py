"""Carrying one model's weights into another, with any adapters merged."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models.base import (
    BaseModel,
    Model,
    optimizer_defaults_of,
    shared_config,
)

# Options that trained weights do not depend on.
_FREE_OPTIONS = (
    "dtype",
    "fine_tuning_rate",
    *DROPOUTS,
    "drop_path",
    "kernel_regularizer",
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
        usual["fine_tuning_rate"] = _FINE_TUNING_SHARE * optimizer_defaults_of(model).peak_rate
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
    if "dtype" in changes:  # of given parts too
        config = _changed(config, {"dtype": changes["dtype"]}, {"dtype", "trainable"})
    of_blocks = {name: changes[name] for name in ("recompute", *DROPOUTS) if name in changes}
    config |= {name: _changed(config[name], of_blocks, {"recompute"}) for name in model._given}
    own = {n: v for n, v in changes.items() if model.num_layers is not None or n not in of_blocks}
    copy = type(model).from_config({**config, **own})
    try:
        copy_weights(model, copy)
    except ValueError:
        changed = [name for name, value in changes.items() if config.get(name) != value]
        raise _refusal({n: config.get(n) for n in changed if n not in _FREE_OPTIONS}) from None
    return copy


def _changed(config: Any, changes: dict[str, Any], keys: set[str]) -> Any:
    """With `changes` in each config that has these `keys`. Given `blocks` hold their options."""
    if isinstance(config, dict):
        applies = keys <= config.keys() and ("dtype" in keys or "blocks" not in config)
        inner = {name: _changed(value, changes, keys) for name, value in config.items()}
        return inner | changes if applies else inner
    return (
        [_changed(each, changes, keys) for each in config] if isinstance(config, list) else config
    )


def with_more_ids(model: Model, size: int, new_ids: Sequence[int], like: int) -> Model:
    """A copy with one vocabulary of `size`, in which the `new_ids` have the weights of `like`."""
    copy = type(model).from_config({**model.get_config(), "vocabulary_size": size})
    rows = np.arange(size)
    rows[list(new_ids)] = like
    copy_weights(model, copy, dict.fromkeys([copy.embedding, copy.head, copy.head_bias], rows))
    return copy


def copy_weights(source: keras.Layer, target: keras.Layer, rows: Any = ()) -> None:
    """Layer by layer. `rows` may map a layer of `target` to the rows of the old weights it gets."""
    with_weights = ([each for each in walk(root) if each.weights] for root in (source, target))
    for old, new in zip(*with_weights, strict=True):
        stored: dict[str, Any] = {}
        if isinstance(old, Projection):
            stored = old.merged_variables()
        else:
            old.save_own_variables(stored)
        if new in rows:
            stored = {name: ops.convert_to_numpy(each)[rows[new]] for name, each in stored.items()}
        new.load_own_variables(stored)


def _refusal(trained_with: Mapping[str, Any]) -> UsageError:
    listed = ", ".join(f"`{name}={value!r}`" for name, value in trained_with.items())
    return UsageError(
        f"The weights were trained with {listed or 'other layers'}, so that cannot change. "
        f"These can: {', '.join(_FREE_OPTIONS)}."
    )
