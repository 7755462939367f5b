"""The three ways to cut text into pieces, each from ops that TF Serving links."""

from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.backend.text_ops import tensorflow_text, tf
from keras_transformer_blocks.text.ragged import rows_joined, where_true
from keras_transformer_blocks.text.strings import stripped

CONTINUATION = "##"  # begins a WordPiece that does not begin a word


def _byte_alphabet() -> list[int]:
    """GPT-2's letter for each byte: the byte itself if it prints, else the next from U+0100 on."""
    printing = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    return [byte if byte in printing else next(spare) for byte in range(256)]


BYTE_ALPHABET = _byte_alphabet()


class SentencePiece(tf.Module):
    """A SentencePiece model, which gives its ids or its pieces."""

    def __init__(self, model: bytes, out_type: tf.DType) -> None:
        super().__init__()
        self.model, self._out_type = model, out_type
        self._load()

    def _load(self) -> None:
        self._ops = tensorflow_text.SentencepieceTokenizer(self.model, out_type=self._out_type)

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        # In tensorflow-text 2.20, setting a random seed destroys every tokenizer's resource.
        with tf.init_scope():
            try:
                self._ops.vocab_size()
            except tf.errors.NotFoundError:
                self._load()
        return self._ops.tokenize(texts)


class WordPiece(tf.Module):
    """Cuts each word into the longest pieces from its start. White space gives none."""

    def __init__(self, table: "tf.lookup.StaticHashTable", unknown: str, longest_word: int) -> None:
        super().__init__()
        self._unknown, self._longest_word = unknown, longest_word
        self._ops = tensorflow_text.WordpieceTokenizer(
            table,
            CONTINUATION,
            max_bytes_per_word=4 * longest_word,
            token_out_type=tf.string,
            unknown_token=unknown,
        )

    def __call__(self, words: tf.Tensor) -> tf.RaggedTensor:
        words = stripped(words)
        too_long = tf.strings.length(words, "UTF8_CHAR") > self._longest_word
        return self._ops.tokenize(tf.where(too_long, self._unknown, words))


class BytePairs(tf.Module):
    """Byte-level BPE: merges each word's bytes, by a SentencePiece model whose scores are ranks.

    A word that has an id in the table `whole` stays as it is.
    """

    def __init__(self, model: bytes, pieces: Sequence[str], whole: Any = None) -> None:
        super().__init__()
        self._merges, self._whole = SentencePiece(model, tf.string), whole
        known = {ord(piece) for piece in pieces if len(piece) == 1}
        self._letters = tf.constant([each if each in known else -1 for each in BYTE_ALPHABET])

    def __call__(self, words: tf.Tensor) -> tf.RaggedTensor:
        words = self._spelled(words)
        if self._whole is None:
            return self._merges(words)
        is_piece = self._whole.lookup(words) >= 0
        return tf.concat(
            [where_true(words, is_piece), self._merges(tf.where(is_piece, "", words))], 1
        )

    def _spelled(self, words: tf.Tensor) -> tf.Tensor:
        data = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        lengths = tf.cast(tf.strings.length(words), tf.int64)
        letters = tf.RaggedTensor.from_row_lengths(tf.gather(self._letters, data), lengths)
        # A vocabulary may lack some bytes, which its model then never saw.
        known = where_true(letters.values, letters.values >= 0)
        return tf.strings.unicode_encode(rows_joined(letters, known), "UTF-8")
