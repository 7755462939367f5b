"""SentencePiece, trained on the user's text and run as tensorflow-text ops."""

from collections.abc import Iterable

import sentencepiece

from keras_transformer_blocks.backend.text_ops import HAS_TEXT_OPS, tf
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.text.subwords import SentencePiece
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import ESCAPES, SPACE_MARK, learn_vocabulary


class SentencePieceTokenizer(Tokenizer):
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

    file_suffix, is_trained_here, escapes = ".model", True, ESCAPES

    def __init__(self, model: bytes) -> None:
        processor = _parse(model)
        pieces = [_bytes_of(processor, index) for index in range(processor.vocab_size())]
        special = [processor.pad_id(), processor.unk_id(), processor.bos_id(), processor.eos_id()]
        names = dict(zip(special, ("<padding>", "[MASK]", "<start>", "<end>"), strict=True))
        super().__init__(pieces, frame=([], [processor.eos_id()]), special_ids=names)
        self.padding_id, self.mask_id, self.start_id, self.end_id = special
        self.unknown_id = None  # bytes spell whatever has no piece, so its id is free to be a mask
        self._model, self._processor = model, processor
        self._subwords = SentencePiece(model, tf.int32) if HAS_TEXT_OPS else None

    @classmethod
    def train(
        cls, texts: Iterable[str], vocabulary_size: int | None = None
    ) -> "SentencePieceTokenizer":
        """Learn a vocabulary by byte-pair encoding.

        Args:
            texts: Strings. Of more than 25 million characters, a random sample is used.
            vocabulary_size: The most pieces to have; a small corpus gives fewer. By default
                twice the square root of the number of characters, and at most 32,000.
        """
        return cls(learn_vocabulary(texts, vocabulary_size))

    @classmethod
    def from_bytes(cls, data: bytes) -> "SentencePieceTokenizer":
        return cls(data)

    def to_bytes(self) -> bytes:
        return self._model

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._processor.encode(texts)

    def _tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        assert self._subwords is not None  # there would be no tensor
        return self._subwords(texts)


def _parse(model: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model)
    except (RuntimeError, TypeError, ValueError, OSError):
        raise mistake(
            "model",
            "This is not a SentencePiece model. Make a tokenizer with "
            "`SentencePieceTokenizer.train(texts)` or `SentencePieceTokenizer.load(path)`.",
        ) from None
    if min(processor.pad_id(), processor.bos_id(), processor.eos_id()) < 0:
        raise UsageError("This SentencePiece model lacks a padding, start or end piece.")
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
