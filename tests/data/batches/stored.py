import numpy as np

from keras_transformer_blocks.data.batches.sequences import read_sequences, write_sequences
from keras_transformer_blocks.data.storage import Storage


def stored(*columns):
    storage = Storage.temporary()
    chunk = [[np.atleast_1d(sequence) for sequence in column] for column in columns]
    return read_sequences(storage, write_sequences([chunk], storage))
