"""Functions of a model that are compiled once, and kept with it."""

import functools
from collections.abc import Callable
from typing import Any

from keras_transformer_blocks.backend import compiling
from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.products import current_replacer
from keras_transformer_blocks.layers.dot_product import known_longest
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import head_of


class _Kept:
    """Compiled functions, and what they were traced for. Keras does not look inside this."""

    def __init__(self, model: BaseModel, key: Any) -> None:
        self.key, self.weights = key, model.weights  # which keeps their ids from being reused
        self.functions: dict[Any, compiling.Function] = {}


def compiled_for(model: BaseModel, function: Callable[..., Any]) -> compiling.Function:
    """One for all calls, until LoRA, quantization or the like changes what the model computes."""
    special = [getattr(model, name, None) for name in ("start_id", "end_id", "padding_id")]
    scale = getattr(head_of(model), "scale", 1)
    key = (tuple(map(id, model.weights)), special, scale, has_gpu(), current_replacer())
    kept = getattr(model, "_kept", None)
    if kept is None or kept.key != key:
        kept = model._kept = _Kept(model, key)
    if (own := (function, known_longest())) not in kept.functions:
        kept.functions[own] = compiling.compiled(functools.partial(function, model), kept.weights)
    return kept.functions[own]
