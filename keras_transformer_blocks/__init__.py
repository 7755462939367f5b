"""Transformer layers and models for Keras 3, with a text-in, text-out export for TF Serving."""

import importlib
from typing import TYPE_CHECKING, Any

# Importing these registers their classes with Keras, so that `.keras` files load.
from keras_transformer_blocks import decoding, errors, layers, models, text, training
from keras_transformer_blocks.version import __version__ as __version__

if TYPE_CHECKING:
    from keras_transformer_blocks import data, plots, pretrained, serving, tasks
    from keras_transformer_blocks.tasks.loading import load

__all__ = [
    "data",
    "decoding",
    "errors",
    "layers",
    "load",
    "models",
    "plots",
    "pretrained",
    "serving",
    "tasks",
    "text",
    "training",
]


def __getattr__(name: str) -> Any:
    # These need TensorFlow, tensorflow-text or matplotlib, which the layers and models do not.
    if name in ("data", "plots", "pretrained", "serving", "tasks"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "load":
        return importlib.import_module(f"{__name__}.tasks.loading").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
