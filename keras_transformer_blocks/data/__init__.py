"""Reading parallel text from files."""

from keras_transformer_blocks.data.pairs import read_pairs

__all__ = ["read_pairs"]
