"""Whole transformers as `keras.Model` classes."""

from keras_transformer_blocks.models.transformer import Transformer

__all__ = ["Transformer"]
