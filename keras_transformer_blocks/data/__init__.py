"""Reading each task's examples from files, and holding some out."""

from keras_transformer_blocks.data.conll import read_conll
from keras_transformer_blocks.data.labeled import read_labeled
from keras_transformer_blocks.data.pairs import read_pairs
from keras_transformer_blocks.data.splitting import hold_out
from keras_transformer_blocks.data.text_file import read_text

__all__ = ["hold_out", "read_conll", "read_labeled", "read_pairs", "read_text"]
