"""Filling gaps in text, which also pretrains an encoder."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.masking import with_hidden_tokens
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.spool import Text, lines_of, parts_of
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import MaskedLM
from keras_transformer_blocks.models.base import features_of
from keras_transformer_blocks.models.fitting import has_own_call
from keras_transformer_blocks.models.heads import projector_of
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge, inputs
from keras_transformer_blocks.tasks.base import Outputs
from keras_transformer_blocks.tasks.encoder_task import LIST_OPTIONS, EncoderTask, with_lists
from keras_transformer_blocks.tasks.encoding import ANY_LENGTH, SentenceEncoder, in_parts
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.framing import with_ids_around
from keras_transformer_blocks.text.ragged import as_texts, row_of_each, rows_joined
from keras_transformer_blocks.text.strings import as_strings, repair_utf8, stripped, without
from keras_transformer_blocks.text.tokenizer import Tokenizer, continuation
from keras_transformer_blocks.text.windows import map_places

MASK = "[MASK]"


class MaskFiller(EncoderTask):
    """Joins a `MaskedLM` and a tokenizer: it learns from plain text, and fills in `[MASK]`.

    Examples are a list of strings, or one string of lines.

    `predict` gives each text with the likeliest piece in place of each `[MASK]`.
    `predict_details` adds, for each mask, the `n_best` (5) `candidates` and their probabilities as
    `scores`. An imported model also takes its own mask, such as `<mask>`. `long_texts` and
    `max_items` are as in `TextTagger`.

    Args:
        model: A `ktb.models.MaskedLM` with the tokenizer's `vocabulary_size`.
        tokenizer: A `ktb.text.SentencePieceTokenizer`.
        max_length: As in `TextTagger`.

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["the dog barks"])
        >>> model = ktb.models.MaskedLM(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.MaskFiller(model, tokenizer)
        >>> (row,) = task.predict_details(["the [MASK] barks"], n_best=3)
        >>> np.shape(row["candidates"]), np.shape(row["scores"])
        ((1, 3), (1, 3))
    """

    kind = "fill-mask"
    _model_class = MaskedLM
    _known_options: ClassVar[Mapping[str, Any]] = {"n_best": 5, **LIST_OPTIONS}

    def __init__(
        self, model: MaskedLM, tokenizer: Tokenizer, *, max_length: int | None = None
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length)
        check_text_ops()
        if tokenizer.mask_id is None:
            raise UsageError("This pretrained tokenizer has no mask token.")
        self._mask_id = tokenizer.mask_id
        self._is_text = ~np.isin(np.arange(tokenizer.vocabulary_size), tokenizer.special_ids)
        self._candidates = framing.mask_candidates(tokenizer)

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[str]:
        split = lines_of if isinstance(examples, Text) else parts_of
        return (each for text in inputs.documents(examples) for each in split(text))

    def _encode(self, chunks: Iterator[list[str]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, ANY_LENGTH)
        for chunk in chunks:
            whole = [ids for ids in encoder.ids(chunk) if not encoder.is_empty(ids)]
            yield [[part for ids in whole for part in in_parts(ids, self.max_length)]]
        encoder.warn()

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        (parts,), padding_id = columns, self.tokenizer.padding_id
        if not len(parts):
            raise UsageError("There is no text.")
        packed = packed_sequences(parts, parts, batching, padding_id, padding_id)
        return with_hidden_tokens(packed, self._is_text, self._mask_id, padding_id)

    def _ids_read(self, text: str) -> list[int]:
        ids, *_ = self._tokenize(self._plain(as_strings([text])))
        return framing.framed(self.tokenizer, ids, self.max_length + 1)[0].to_list()[0]

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options(options)
        if checks.check_count("n_best", options["n_best"]) > self._is_text.sum():
            raise invalid(
                "n_best", f"is {options['n_best']}, which is more than the vocabulary has."
            )
        return options

    def _logits_at(self, ids: tf.RaggedTensor, places: tf.Tensor) -> tf.Tensor:
        dense = ids.to_tensor(self.model.padding_id)
        if has_own_call(self.model) or not on_tensorflow():
            return bridge.outputs_at(self.model, dense, places)
        return projector_of(self.model)(tf.gather_nd(features_of(self.model, dense), places))

    def _plain(self, text: tf.Tensor) -> tf.Tensor:
        """Without outer white space, and with `MASK` in place of a checkpoint's own mask."""
        text, tokenizer = stripped(repair_utf8(text)), self.tokenizer
        if tokenizer.is_trained_here:
            return text
        (own,) = framing.names_of(tokenizer, [self._mask_id])
        return tf.strings.regex_replace(text, re.escape(own), MASK)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        reader, text = self._reader(options), self._plain(text)
        beginning, is_part = reader.beginnings(text, margin=len(MASK))
        ids, is_gap, after_space = self._tokenize(beginning)
        windows, rows = reader.of_ids(ids, is_part), row_of_each(ids)
        positions = tf.range(tf.size(rows, tf.int64)) - tf.gather(ids.row_splits, rows)
        is_filled = is_gap.values & reader.is_read(positions)
        rows, begins_word = rows[is_filled], after_space.values[is_filled]

        def best_of(ids: tf.RaggedTensor, places: tf.Tensor, begins_word: tf.Tensor) -> Any:
            fits = tf.gather(self._candidates, tf.cast(begins_word, tf.int32))
            logits = tf.where(fits, self._logits_at(ids, places), -1e30)
            return list(tf.math.top_k(tf.nn.softmax(logits), options["n_best"]))

        places = reader.places(windows, rows, positions[is_filled])
        scores, best = map_places(windows, places, best_of, begins_word)
        names = without(continuation(self.tokenizer, best[..., None]), "^ ")
        candidates = tf.RaggedTensor.from_value_rowids(names, rows, ids.nrows())
        lists = {"candidates": candidates, "scores": candidates.with_values(finite(scores))}
        filled = _filled(text, candidates.with_values(names[:, 0]))
        return {"text": filled, **with_lists(lists, windows.was_cut, options["max_items"])}

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        shapes = dict.fromkeys(
            ("candidates", "scores"), (self._most_served_items(options), options["n_best"])
        )
        return {"serving_default": self._served(self._run, options, shapes)}

    def _tokenize(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, ...]:
        """The ids and, for each of them, whether it is a mask, and one after a space."""
        front = " " * self.tokenizer.puts_space_in_front
        stretches = tf.strings.split(tf.where(text == "", "", front + text), MASK)
        # A piece holds the space before it, so a mask stands for that space too.
        texts = tf.strings.regex_replace(stretches.values, " $", "")
        ids = with_ids_around(framing.stretch_ids(self.tokenizer, texts), (), [self._mask_id])
        stretch = row_of_each(ids)
        is_gap = tf.range(tf.size(stretch, tf.int64)) + 1 == tf.gather(ids.row_limits(), stretch)
        after_space = tf.gather(texts != stretches.values, stretch)
        parts = (ids, ids.with_values(is_gap), ids.with_values(after_space))
        return tuple(rows_joined(stretches, part)[:, :-1] for part in parts)

    def evaluate(self, examples: Iterable[str]) -> dict[str, float]:
        """`accuracy` (from 0 to 1) and `perplexity` on tokens that are hidden as in training."""
        losses, right = [], []
        for batch, labels in self.dataset(examples, shuffle=False):
            hidden = np.asarray(labels) != self.model.padding_id
            own_losses, is_right = map(np.asarray, bridge.losses(self.model, batch, labels))
            losses += own_losses[hidden].tolist()
            right += is_right[hidden].tolist()
        return {"accuracy": float(np.mean(right)), "perplexity": float(np.exp(np.mean(losses)))}


def _filled(text: tf.Tensor, words: tf.RaggedTensor) -> tf.Tensor:
    """The text as it was written, with `words` in place of its first masks."""
    stretches = tf.strings.split(text, MASK)
    unread = stretches.row_lengths() - 1 - words.row_lengths()
    masks = tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(unread)], MASK), unread)
    after = tf.concat([words, masks, tf.fill([words.nrows(), 1], "")], axis=1)
    return as_texts(stretches.with_values(stretches.values + after.values))
