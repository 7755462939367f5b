"""What tasks ask of a tokenizer, be it trained here or imported."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.text.strings import as_strings, repair_utf8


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
        self.pieces = tf.constant(pieces)
        self.bytes_per_token = max(map(len, pieces))
        self.ids_before, self.ids_after = map(tuple, frame)
        self.frame_size = len(self.ids_before) + len(self.ids_after)
        self.special_ids, self.special_names = tuple(special_ids), tuple(special_ids.values())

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
