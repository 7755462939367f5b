"""Greedy search, sampling and beam search over any step function, on any Keras backend."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_transformer_blocks.decoding.searching import search

__all__ = ["search"]


def __getattr__(name: str) -> Any:
    if name == "search":  # not before, since the command line reads `options` without Keras
        return importlib.import_module(f"{__name__}.searching").search
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
