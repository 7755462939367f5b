"""What tasks ask of a tokenizer, be it trained here or imported."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.backend.text_ops import HAS_TEXT_OPS, tf
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.text.strings import as_strings, as_valid_text, repair_utf8


class _Pieces:
    """A plain object, whose thousands of items `tf.Module` does not walk."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.all = tuple(pieces)


class Tokenizer(tf.Module):
    """Text to ids and back, as TensorFlow ops.

    Args:
        pieces: The bytes that each id stands for.
        frame: The ids that a model expects before a text, and those after it.
        special_ids: Those that stand for no text of their own, each with a name to show.
    """

    file_suffix: ClassVar[str]
    padding_id: int
    start_id: int
    end_id: int
    mask_id: int | None
    unknown_id: int | None
    puts_space_in_front = True
    second_type = 1  # the token type of a pair's second text
    is_trained_here = False  # so it is lossless, and has learned from streams of lines
    escapes: ClassVar[Mapping[str, str]] = {}  # how its pieces spell some characters

    def __init__(
        self,
        pieces: Sequence[bytes],
        frame: tuple[Sequence[int], Sequence[int]],
        special_ids: Mapping[int, str],
    ) -> None:
        reuse_cpu_memory()  # a tokenizer mostly runs a program's first op
        super().__init__()
        self.vocabulary_size = len(pieces)
        self.piece_bytes = _Pieces(pieces)
        self.pieces = tf.constant(pieces) if HAS_TEXT_OPS else None
        self.bytes_per_token = max(map(len, pieces))
        self.ids_before, self.ids_after = map(tuple, frame)
        self.ids_between = self.ids_after  # the two texts of a pair
        self.frame_size = len(self.ids_before) + len(self.ids_after)
        self.special_ids, self.special_names = tuple(special_ids), tuple(special_ids.values())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tokenizer":
        """Read what `to_bytes` gave."""
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        """The contents of the file that `save` writes."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Tokenizer":
        """Read a file that `save` wrote."""
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tokenizer to one file. That of a trained one is a SentencePiece model."""
        Path(path).write_bytes(self.to_bytes())

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """As `tokenize`, from a list of texts to a list of ids for each.

        Example:
            >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog runs"])
            >>> tokenizer.decode(tokenizer.encode(["a dog", "runs"]))
            ['a dog', 'runs']
        """
        if isinstance(texts, str | bytes):
            raise invalid("texts", "must be a list, even for one: `[text]`.")
        plain = list(map(as_valid_text, texts))
        return self._encode(plain) if plain else []

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self.tokenize(texts).to_list()

    def decode(self, ids: Any) -> list[str]:
        """As `detokenize`, from rows of ids, such as those of `generate()`, to a list of texts."""
        # Not sentencepiece's own, which spells out unknown ids and knows no `escapes`.
        texts = []
        rows, valid = ids.tolist() if hasattr(ids, "tolist") else ids, range(self.vocabulary_size)
        for row in map(np.asarray, [None] if rows is None else rows):
            if row.ndim != 1 or not all(each in valid for each in row.tolist()):
                raise invalid("ids", f"must be rows of ids from 0 to {self.vocabulary_size - 1}.")
            text = b"".join(self.piece_bytes.all[int(each)] for each in row).decode(
                errors="replace"
            )
            for character, escaped in self.escapes.items():
                text = text.replace(escaped, character)
            texts.append(text.removeprefix(" ") if self.puts_space_in_front else text)
        return texts

    def tokenize(self, texts: Any) -> tf.RaggedTensor:
        """Strings `(batch,)` to ragged int32 ids `(batch, None)`, without start or end ids.

        One string gives a vector. Bytes that are not UTF-8 become U+FFFD.
        """
        texts = repair_utf8(as_strings(texts))
        return (
            self._tokenize(texts[None]).values if texts.shape.rank == 0 else self._tokenize(texts)
        )

    def detokenize(self, ids: Any) -> tf.Tensor:
        """Ids `(batch, length)`, padded or ragged, to valid UTF-8 strings `(batch,)`.

        A vector gives one string. Padding, start and end ids give no text.
        """
        if isinstance(ids, list | tuple):
            ids = tf.ragged.constant(ids, tf.int32)
        texts = continuation(self, ids)
        return tf.strings.regex_replace(texts, "^ ", "") if self.puts_space_in_front else texts

    def _tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        raise NotImplementedError


def continuation(tokenizer: Tokenizer, ids: Any) -> tf.Tensor:
    """As `detokenize`, but with any space in front."""
    # Not tensorflow-text's op, which drops every leading space and spells out unknown ids.
    texts = repair_utf8(tf.strings.reduce_join(tf.gather(tokenizer.pieces, ids), axis=-1))
    for character, escaped in tokenizer.escapes.items():
        texts = tf.strings.regex_replace(texts, escaped, character)
    return texts
