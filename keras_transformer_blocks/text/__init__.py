"""Tokenizers that run as TensorFlow ops, so that an export can hold them."""

from keras_transformer_blocks.text.trained import SentencePieceTokenizer

__all__ = ["SentencePieceTokenizer"]
