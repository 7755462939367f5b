"""Functions of a model that are compiled once, and kept with it."""

import functools
from collections.abc import Callable
from typing import Any

from keras_transformer_blocks.backend import compiling
from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.models.base import BaseModel


class _Kept:
    """Compiled functions, and what they were traced for. Keras does not look inside this."""

    def __init__(self, model: BaseModel, key: Any) -> None:
        self.key, self.weights = key, model.weights  # which keeps their ids from being reused
        self.functions: dict[Any, compiling.Function] = {}


def compiled_for(model: BaseModel, function: Callable[..., Any]) -> compiling.Function:
    """One for all calls, until LoRA, quantization or the like changes what the model computes."""
    settings = ("start_id", "end_ids", "padding_id", "output_scale")
    own = [getattr(model, name, None) for name in settings]
    key = (id(model), tuple(map(id, model.weights)), own, has_gpu())  # a copy has its own
    kept = getattr(model, "_kept", None)
    if kept is None or kept.key != key:
        kept = model._kept = _Kept(model, key)
    if function not in kept.functions:
        kept.functions[function] = compiling.compiled(
            functools.partial(function, model), kept.weights
        )
    return kept.functions[function]
