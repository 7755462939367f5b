"""Greedy search, sampling and beam search over any step function, on any Keras backend."""

from keras_transformer_blocks.decoding.searching import search

__all__ = ["search"]
