"""A translator's model and tokenizers, and one search over a batch of sentences."""

import dataclasses
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.models.generation import default_limits
from keras_transformer_blocks.text.framing import tokenize_sentences
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation import context
from keras_transformer_blocks.translation.alignment import Attention
from keras_transformer_blocks.translation.profile import Profile

# Tokens for each sentence of a window. Imported translators learned from single sentences: past
# about 110 tokens of a target, t5-small's loss goes from 1 to 10.
_IMPORTED_SENTENCE = 50


class Found(NamedTuple):
    outputs: dict[str, tf.Tensor]  # of `generate()`, with an axis for the candidates
    source_ids: tf.RaggedTensor  # of each sentence alone
    was_cut: tf.Tensor
    had_context: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Engine:
    model: Any
    tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    max_length: int
    prefix: str
    trained_length: int
    profile: Profile
    learned_context: int  # sentences
    bridge: Any  # its `generate`, `losses` and `cross_attention` run a model of any backend
    row_tokens: int  # the most that one row may write beyond the usual

    @property
    def tokenizers(self) -> tuple[Tokenizer, Tokenizer]:
        return self.tokenizer, self.target_tokenizer

    @property
    def longest_window(self) -> int:
        """The tokens of a sentence with its context."""
        if self.tokenizer.is_trained_here:
            return self.max_length
        return min(self.max_length, _IMPORTED_SENTENCE * (max(self.learned_context, 1) + 1))

    def source_ids(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        return tokenize_sentences(self.tokenizer, texts, self.max_length, self.prefix)

    def search(
        self,
        tags: tf.Tensor,
        sources: tf.Tensor,
        previous: context.Previous | None,
        counts: tf.Tensor,
        max_new_tokens: tf.Tensor,
        ceiling: int,
        **options: Any,
    ) -> Found:
        """`counts` are the sentences of each one's row."""
        alone, was_cut = self.source_ids(tags + sources)
        usual = default_limits(self.model, lengths_of(alone))
        limits = tf.where(max_new_tokens > 0, max_new_tokens, usual)
        # What a row may write beyond the usual is shared among its sentences.
        share = tf.maximum(usual, self.row_tokens // counts)
        limits = tf.minimum(tf.where(counts > 1, tf.minimum(limits, share), limits), ceiling)
        if previous is None:
            found = self.bridge.generate(self.model, alone, max_new_tokens=limits, **options)
            return Found(found, alone, was_cut, tf.zeros_like(was_cut))

        room = self.longest_window - lengths_of(alone)
        earlier, before = context.joined(previous, self.tokenizers, (room, room))
        before = before if self.learned_context else context.as_clause(before)
        first_id = options.pop("first_id")
        opening = self.target_tokenizer.ids_before if first_id is None else (first_id,)
        written = context.written_ids(self.target_tokenizer, before, opening)
        ids, _ = self.source_ids(tags + earlier + sources)
        found = self.bridge.generate(self.model, ids, written, max_new_tokens=limits, **options)
        return Found(found, alone, was_cut, before != "")

    def attention(self, tag: tf.Tensor, source_ids: tf.Tensor, ids: tf.Tensor) -> Attention:
        """Of one translation to its source."""
        most = self.model.position_limit
        ids = ids if most is None else ids[: most - 1]
        target = tf.concat([[self.model.start_id], ids], axis=0)
        return Attention(
            self.bridge.cross_attention(self.model, source_ids, target),
            tf.gather(self.tokenizer.pieces, source_ids),
            tf.gather(self.target_tokenizer.pieces, ids),
            self.prefix + tag,
        )
