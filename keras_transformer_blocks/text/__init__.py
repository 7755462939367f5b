"""Tokenizers that run as TensorFlow ops, so that an export can hold them."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_transformer_blocks.text.layer import Tokenize

if TYPE_CHECKING:
    from keras_transformer_blocks.text.trained import SentencePieceTokenizer

__all__ = ["SentencePieceTokenizer", "Tokenize"]


def __getattr__(name: str) -> Any:
    if name == "SentencePieceTokenizer":  # it imports TensorFlow, which the layers do not need
        return importlib.import_module(f"{__name__}.trained").SentencePieceTokenizer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
