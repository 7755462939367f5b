"""What tasks ask of a tokenizer, be it trained here or imported."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.text.strings import as_strings, repair_utf8


class Tokenizer(tf.Module):
    """Text to ids and back, as TensorFlow ops.

    Args:
        pieces: The bytes that each id stands for.
        frame: The ids that a model expects before a text, and those after it.
        special_ids: Those that stand for no text of their own.
    """

    _file_suffix: ClassVar[str]
    padding_id: int
    start_id: int
    end_id: int
    _mask_id: int | None
    _unknown_id: int | None
    _puts_space_in_front = True

    def __init__(
        self,
        pieces: Sequence[bytes],
        frame: tuple[Sequence[int], Sequence[int]],
        special_ids: Iterable[int],
    ) -> None:
        reuse_cpu_memory()  # a tokenizer mostly runs a program's first op
        super().__init__()
        self.vocabulary_size = len(pieces)
        self._pieces = tf.constant(pieces)
        self._bytes_per_token = max(map(len, pieces))
        self._ids_before, self._ids_after = map(tuple, frame)
        self._frame_size = len(self._ids_before) + len(self._ids_after)
        self._special_ids = tuple(special_ids)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Tokenizer":
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        raise NotImplementedError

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
        texts = self._detokenize_continuation(ids)
        return tf.strings.regex_replace(texts, "^ ", "") if self._puts_space_in_front else texts

    def _tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        raise NotImplementedError

    def _tokenize_prompts(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids that a decoder-only model reads, for texts that it is to continue."""
        return with_ids_around(self.tokenize(texts), self._ids_before, ())

    def _tokenize_stretches(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids that texts have inside a longer one, as between its masks."""
        return self.tokenize(texts)

    def _mask_candidates(self) -> tf.Tensor:
        """(2, vocabulary): the pieces for a mask that follows no space, and for one that does."""
        return tf.stack([self._piece_matches(r" ?[^\s\pC\x{FFFD}]+")] * 2)

    def _names(self, ids: Sequence[int]) -> list[str]:
        """Something to show for each id: its text, its bytes, or what it is for."""
        pieces = tf.gather(self._pieces, ids).numpy()
        texts = (piece.decode(errors="backslashreplace") for piece in pieces)
        both = zip(ids, texts, strict=True)
        return [self._special_name(i) if i in self._special_ids else text for i, text in both]

    def _special_name(self, special_id: int) -> str:
        names = {self.start_id: "<start>", self.end_id: "<end>", self._mask_id: "[MASK]"}
        return names.get(special_id, "<padding>")

    def _piece_matches(self, pattern: str) -> tf.Tensor:
        every_id = tf.range(self.vocabulary_size)[:, None]
        return tf.strings.regex_full_match(self._detokenize_continuation(every_id), pattern)

    def _detokenize_continuation(self, ids: Any) -> tf.Tensor:
        # Not tensorflow-text's op, which drops every leading space and spells out unknown ids.
        return repair_utf8(tf.strings.reduce_join(tf.gather(self._pieces, ids), axis=-1))

    def _enough_of(
        self, texts: tf.Tensor, tokens: int, from_end: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each text or, so that a huge one costs no more, a part with room for so many tokens.

        Also whether it is only a part.
        """
        size, lengths = (tokens + 2) * self._bytes_per_token, tf.strings.length(texts)
        sizes = tf.fill(tf.shape(texts), size)
        starts = tf.maximum(lengths - size, 0) if from_end else 0 * sizes
        return repair_utf8(tf.strings.substr(texts, starts, sizes)), lengths > size

    def _framed(self, ids: tf.RaggedTensor, max_length: int) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """At most `max_length` ids a row, the frame included, and whether the row was cut."""
        room = max_length - self._frame_size
        framed = with_ids_around(ids[:, :room], self._ids_before, self._ids_after)
        return framed, ids.row_lengths() > room


def with_ids_around(
    rows: tf.RaggedTensor, before: Sequence[int], after: Sequence[int]
) -> tf.RaggedTensor:
    def columns(ids: Sequence[int]) -> list[tf.Tensor]:
        return [tf.fill([rows.nrows(), 1], each) for each in ids]

    return tf.concat([*columns(before), rows, *columns(after)], axis=1)
