"""Reading each task's examples from files."""

from keras_transformer_blocks.data.conll import read_conll
from keras_transformer_blocks.data.labeled import read_labeled
from keras_transformer_blocks.data.lines import read_text
from keras_transformer_blocks.data.pairs import read_pairs

__all__ = ["read_conll", "read_labeled", "read_pairs", "read_text"]
