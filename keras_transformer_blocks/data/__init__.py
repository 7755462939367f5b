"""Reading each task's examples from files, and holding some out."""

from keras_transformer_blocks.data.documents import mix
from keras_transformer_blocks.data.readers.conll import read_conll
from keras_transformer_blocks.data.readers.conversations import read_conversations
from keras_transformer_blocks.data.readers.labeled import read_labeled
from keras_transformer_blocks.data.readers.pairs import read_pairs
from keras_transformer_blocks.data.readers.texts import read_documents, read_text
from keras_transformer_blocks.data.splitting import hold_out

__all__ = [
    "hold_out",
    "mix",
    "read_conll",
    "read_conversations",
    "read_documents",
    "read_labeled",
    "read_pairs",
    "read_text",
]
