"""Filling gaps in text, which also pretrains an encoder."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching
from keras_transformer_blocks.data.masking import with_hidden_tokens
from keras_transformer_blocks.data.packing import packed_sequences
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import MaskedLM
from keras_transformer_blocks.tasks import inputs
from keras_transformer_blocks.tasks.graph_parts import cut_and_end, finite, lengths_of, stripped
from keras_transformer_blocks.tasks.task import Outputs, Task
from keras_transformer_blocks.training.loss import cross_entropy

MASK = "[MASK]"


class MaskFiller(Task):
    """Joins a `MaskedLM` and a tokenizer: it learns from plain text, and fills in `[MASK]`.

    Examples are a list of strings, or one string of lines.

    `predict` gives each text with the likeliest
    piece in place of each `[MASK]`. `predict_details` adds, for each mask, the `n_best` (5)
    `candidates` and their probabilities as `scores`. The mask is the tokenizer's unknown id, which
    no text gives.

    Args:
        model: A `ktb.models.MaskedLM` with the tokenizer's `vocabulary_size`.
        tokenizer: A `ktb.text.SentencePieceTokenizer`.
        max_length: A longer text is split in training; `predict` cuts it, and reports that.
            Default 256.

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["the dog barks"])
        >>> model = ktb.models.MaskedLM(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.MaskFiller(model, tokenizer)
        >>> (row,) = task.predict_details(["the [MASK] barks"], n_best=3)
        >>> np.shape(row["candidates"]), np.shape(row["scores"])
        ((1, 3), (1, 3))
    """

    kind = "fill-mask"
    _model_kind = MaskedLM
    _default_options: ClassVar[Mapping[str, Any]] = {"n_best": 5}

    def _dataset(self, examples: Iterable[str], batching: Batching) -> tf.data.Dataset:
        tokenizer = self.tokenizer
        examples = examples.split("\n") if isinstance(examples, str) else examples
        texts = inputs.tokenize_all(
            lambda chunk: tokenizer.tokenize(stripped(chunk)), inputs.as_list(examples)
        )
        whole = [np.append(ids, tokenizer.end_id) for ids in texts if len(ids)]
        if not whole:
            raise ValueError("There is no text.")
        parts = [part for ids in whole for part in inputs.in_parts(ids, self.max_length)]
        packed = packed_sequences(parts, parts, batching, *[tokenizer.padding_id] * 2)
        return with_hidden_tokens(
            packed, batching, self._is_text(), tokenizer._unknown_id, tokenizer.padding_id
        )

    def _is_text(self) -> np.ndarray:
        """For each id, whether it is a piece of text and not a special token."""
        own = self.tokenizer
        special = [own.padding_id, own._unknown_id, own.start_id, own.end_id]
        return ~np.isin(np.arange(own.vocabulary_size), special)

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options(options)
        if checks.check_count("n_best", options["n_best"]) > self._is_text().sum():
            raise ValueError(f"`n_best={options['n_best']}` is more than the vocabulary has.")
        return options

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        n_best = options["n_best"]
        ids, after_space = self._tokenize(text)
        ids, was_cut = cut_and_end(ids, self.max_length, self.tokenizer.end_id)
        ids = ids.to_tensor(self.model.padding_id)
        is_gap = ids == self.tokenizer._unknown_id
        gaps, ordinals = tf.where(is_gap), tf.cumsum(tf.cast(is_gap, tf.int64), 1, exclusive=True)
        begins_word = tf.gather_nd(after_space, tf.stack([gaps[:, 0], ordinals[is_gap]], axis=1))
        hidden = tf.gather_nd(self.model._hidden_states(ids, training=False), gaps)
        logits = tf.matmul(
            tf.cast(hidden, tf.float32), self.model._output_table(), transpose_b=True
        )
        fits = tf.gather(self._fitting_pieces(), tf.cast(begins_word, tf.int32))
        probabilities = tf.nn.softmax(tf.where(fits, logits, -1e30))
        best_scores, best = tf.math.top_k(probabilities, n_best)
        names = tf.reshape(self.tokenizer.detokenize(tf.reshape(best, [-1, 1])), [-1, n_best])
        rows = tf.shape(ids, tf.int64)[0]
        candidates = tf.RaggedTensor.from_value_rowids(names, gaps[:, 0], rows)
        return {
            "text": self.tokenizer.detokenize(tf.tensor_scatter_nd_update(ids, gaps, best[:, 0])),
            "candidates": candidates.to_tensor(),
            "scores": candidates.with_values(finite(best_scores)).to_tensor(),
            "length": lengths_of(candidates),
            "truncated": was_cut,
        }

    def _fitting_pieces(self) -> tf.Tensor:
        """(2, vocabulary): printable pieces that go on with a word, and those that begin one."""
        texts = self.tokenizer._detokenize_continuation(tf.range(len(self._is_text()))[:, None])
        printable = r"[^\s\pC\x{FFFD}]+"
        return tf.stack([tf.strings.regex_full_match(texts, f"{s}{printable}") for s in ("", " ")])

    def _tokenize(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """The ids and, for each mask, whether a space stands before it."""
        text = self.tokenizer._enough_of(stripped(text), self.max_length * len(MASK))
        stretches = tf.strings.split(tf.where(text == "", "", " " + text), MASK)
        after_space = tf.strings.regex_full_match(stretches, "(?s).* ")
        # A piece holds the space before it, so a mask stands for that space too.
        texts = tf.strings.regex_replace(stretches.values, " $", "")
        ids = self.tokenizer._tokenize_after_line_break(texts)[:, 1:]
        ids = tf.concat([ids, tf.fill([ids.nrows(), 1], self.tokenizer._unknown_id)], axis=1)
        return stretches.with_values(ids).merge_dims(1, 2)[:, :-1], after_space

    def evaluate(self, examples: Iterable[str]) -> dict[str, float]:
        """`accuracy` (from 0 to 1) and `perplexity` on tokens that are hidden as in training."""
        losses, right = [], []
        for batch, labels in self.dataset(examples, shuffle=False):
            logits, hidden = self.model(batch, training=False), labels != self.model.padding_id
            losses += cross_entropy(labels, logits)[hidden].numpy().tolist()
            right += (tf.argmax(logits, -1, tf.int32) == labels)[hidden].numpy().tolist()
        return {"accuracy": float(np.mean(right)), "perplexity": float(np.exp(np.mean(losses)))}
