"""SentencePiece, trained on the user's text and run as tensorflow-text ops."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer_blocks.text.strings import as_strings, repair_utf8
from keras_transformer_blocks.text.vocabulary import ESCAPES, SPACE_MARK, learn_vocabulary


class SentencePieceTokenizer(tf.Module):
    """Turns text into subword ids and back, in Python, in `tf.data` and inside a SavedModel.

    Make one with `train` or `load`. A trained one loses nothing: every Unicode text comes back
    exactly, spaces included. Its ids 0 to 3 are padding, unknown, start and end.

    Args:
        model: A serialized SentencePiece model that has padding, start and end pieces.

    Attributes:
        vocabulary_size, padding_id, start_id, end_id

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog runs", "a cat runs"])
        >>> ids = tokenizer.tokenize(["a dog on ½ m²"])
        >>> tokenizer.detokenize(ids).numpy()[0].decode()
        'a dog on ½ m²'
    """

    def __init__(self, model: bytes) -> None:
        super().__init__()
        processor = _parse(model)
        self._model = model
        self.vocabulary_size: int = processor.vocab_size()
        self.padding_id: int = processor.pad_id()
        self.start_id: int = processor.bos_id()
        self.end_id: int = processor.eos_id()
        self._unknown_id: int = processor.unk_id()
        pieces = [_bytes_of(processor, index) for index in range(self.vocabulary_size)]
        self._longest_piece = max(map(len, pieces))
        self._pieces = tf.constant(pieces)
        self._tokenizer = tensorflow_text.SentencepieceTokenizer(model)

    @classmethod
    def train(
        cls, texts: Iterable[str], vocabulary_size: int | None = None
    ) -> "SentencePieceTokenizer":
        """Learn a vocabulary by byte-pair encoding.

        Args:
            texts: Strings. Of more than a million, a random million are used.
            vocabulary_size: The most pieces to have; a small corpus gives fewer. By default
                twice the square root of the number of characters, and at most 32,000.
        """
        return cls(learn_vocabulary(texts, vocabulary_size))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "SentencePieceTokenizer":
        """Read a file that `save` wrote."""
        model = Path(path).read_bytes()
        try:
            return cls(model)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the SentencePiece model file."""
        Path(path).write_bytes(self._model)

    def tokenize(self, texts: Any) -> tf.RaggedTensor:
        """Strings `(batch,)` to ragged int32 ids `(batch, None)`, without start or end ids.

        One string gives a vector. Bytes that are not UTF-8 become U+FFFD.
        """
        self._revive()
        return self._tokenizer.tokenize(repair_utf8(as_strings(texts)))

    def _revive(self) -> None:
        """In tensorflow-text 2.20, setting a random seed destroys every tokenizer's resource."""
        with tf.init_scope():
            try:
                self._tokenizer.vocab_size()
            except tf.errors.NotFoundError:
                self._tokenizer = tensorflow_text.SentencepieceTokenizer(self._model)

    def _enough_of(self, texts: tf.Tensor, tokens: int, from_end: bool = False) -> tf.Tensor:
        """Each text, or a part of it that has more than so many tokens. Huge texts cost no more."""
        size = (tokens + 2) * self._longest_piece
        sizes = tf.fill(tf.shape(texts), size)
        starts = tf.maximum(tf.strings.length(texts) - size, 0) if from_end else 0 * sizes
        return repair_utf8(tf.strings.substr(texts, starts, sizes))

    def _tokenize_after_line_break(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """A line break's id, then each text's ids as in a stream: with no space put in front."""
        return self.tokenize("\n" + texts)[:, 1:]

    def detokenize(self, ids: Any) -> tf.Tensor:
        """Ids `(batch, length)`, padded or ragged, to valid UTF-8 strings `(batch,)`.

        A vector gives one string. Padding, start and end ids give no text.
        """
        if isinstance(ids, list | tuple):
            ids = tf.ragged.constant(ids, tf.int32)
        texts = self._detokenize_continuation(ids)
        return tf.strings.regex_replace(texts, "^ ", "")  # tokenizing put one space in front

    def _detokenize_continuation(self, ids: Any) -> tf.Tensor:
        # Not tensorflow-text's op, which drops every leading space and spells out unknown ids.
        texts = repair_utf8(tf.strings.reduce_join(tf.gather(self._pieces, ids), axis=-1))
        for character, escaped in ESCAPES.items():
            texts = tf.strings.regex_replace(texts, escaped, character)
        return texts


def _parse(model: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model)
    except (RuntimeError, TypeError, ValueError, OSError):
        raise ValueError(
            "This is not a SentencePiece model. Make a tokenizer with "
            "`SentencePieceTokenizer.train(texts)` or `SentencePieceTokenizer.load(path)`."
        ) from None
    if min(processor.pad_id(), processor.bos_id(), processor.eos_id()) < 0:
        raise ValueError("This SentencePiece model lacks a padding, start or end piece.")
    return processor


def _bytes_of(processor: sentencepiece.SentencePieceProcessor, index: int) -> bytes:
    piece = processor.id_to_piece(index)
    if processor.is_control(index):
        return b""
    if processor.is_unknown(index):
        return "\ufffd".encode()
    if processor.is_byte(index):
        return bytes.fromhex(piece[3:5])  # spelled <0xE2>
    return piece.replace(SPACE_MARK, " ").encode()
