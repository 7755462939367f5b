"""A tokenizer and a model joined: text in, text out."""

from keras_transformer_blocks.tasks.translator import Translator

__all__ = ["Translator"]
