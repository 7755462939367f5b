"""Text generation: a decoder-only model over a stream of text."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.batches.windows import overlapping_windows, stream_windows
from keras_transformer_blocks.data.spool import parts_of
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.models.generation import default_limits
from keras_transformer_blocks.runs.plan import Recipe
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge, inputs
from keras_transformer_blocks.tasks.completions import Completion, ids_and_labels
from keras_transformer_blocks.tasks.generating_task import GeneratingTask
from keras_transformer_blocks.tasks.task import Arguments, Outputs, Traits
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import as_valid_text
from keras_transformer_blocks.text.tokenizer import continuation

_SCORED_AT_ONCE = 4096  # tokens


class _Part(NamedTuple):
    """Of a document."""

    text: str
    is_first: bool
    is_last: bool


class TextGenerator(GeneratingTask):
    """Joins a `CausalLM` and a tokenizer: it trains on plain text, and continues prompts.

    The examples are one string, or a list of documents whose ends the model then learns. Line
    breaks count as characters. They may also be `(prompt, completion)` pairs, of which it learns to
    write only the completion. `predict` gives each prompt's continuation, without the prompt. Its
    options are those of `CausalLM.generate` but `n_best`, each with one value for all rows.

    With a tokenizer that was trained here, a prompt is read as the start of a line, so an empty
    one begins a new line of text.

    Args:
        model: A `ktb.models.CausalLM` with the tokenizer's `vocabulary_size`.
        tokenizer: Best trained on the text with its line breaks.
        max_length: The context in tokens; by default 128, or the model's learned table or longer
            window. A longer prompt keeps its end, and is reported.
            The continuation has to fit the context too, unless the model has a
            `sliding_window` and relative positions; to make room, it may take up to half.
        default_options: As in `Translator`.

    Example:
        >>> text = "one two three four five\\n" * 50
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train([text], vocabulary_size=400)
        >>> model = ktb.models.CausalLM(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.TextGenerator(model, tokenizer, max_length=16)
        >>> history = task.fit(text, epochs=100, verbose=False)
        >>> task.predict(["one two"], max_new_tokens=2)
        [' three four']
    """

    kind = "generate"
    _traits = Traits(
        CausalLM,
        Recipe(max_length=128, vocabulary_growth=1, decay_passes=2.5),
        settings=("default_options",),
        truncation="the prompt and its continuation do not fit the context of {max_length} tokens. "
        "Shorten the prompt, or lower {max_new_tokens}.",
    )
    _default_beams = 1

    def _default_max_length(self) -> int:
        usual = max(self.model.options.sliding_window or 0, self._traits.recipe.max_length)
        return self.model.position_limit or usual

    @classmethod
    def _arguments_for(cls, examples: Iterator[Any], max_length: int) -> Arguments:
        # It then writes on past its context, over distances that it was trained for.
        return {"sliding_window": max_length}, {}

    def _going_on(self, options: dict[str, Any], settings: dict[str, Any]) -> Arguments:
        """A window that was as long as the context stays so."""
        return options if self.model.options.sliding_window == self.max_length else {}, {}

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Any]:
        first, *_ = head = list(itertools.islice(rest := inputs.at_least_one(examples), 1))
        examples, has_text = itertools.chain(head, rest), False
        if isinstance(first, tuple | list | np.ndarray):
            pairs = inputs.text_pairs(examples, "(prompt, completion)")
            yield from (Completion(*map(as_valid_text, pair)) for pair in pairs)
            return
        for document in inputs.documents(examples):
            has_text, end = has_text or len(document) > 0, 0
            for part in parts_of(document):
                start, end = end, end + len(part)
                yield _Part(part, start == 0, end == len(document))
        if not has_text:
            raise UsageError("There is no text.")

    @classmethod
    def _texts_of(cls, example: _Part | Completion) -> Iterable[str]:
        return ["".join(example) if isinstance(example, Completion) else example.text]

    def _ids_of(self, parts: list[_Part]) -> Iterator[np.ndarray]:
        rows = framing.encode_parts(self.tokenizer, [part[:2] for part in parts])
        return (np.array(ids, "int32") for ids in rows)

    def _encode(self, chunks: Iterator[list[Any]]) -> Iterator[IdColumns]:
        chunks = itertools.chain([first := next(chunks)], chunks)
        if isinstance(first[0], Completion):
            yield from (
                each[:2] for each in ids_and_labels(chunks, self.tokenizer, self.max_length)
            )
            return
        for parts in chunks:
            both = zip(parts, self._ids_of(parts), strict=True)
            yield [[np.append(ids, self.model.end_id) if p.is_last else ids for p, ids in both]]

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        if len(columns) == 2:
            padding_id = self.model.padding_id
            return packed_sequences(columns[0], columns[1], batching, padding_id, padding_id)
        length = min(self.max_length, batching.tokens)  # a pretrained context may be far longer
        return stream_windows(columns[0], length, batching, self.model.padding_id)

    def _ids_read(self, text: str) -> list[int]:
        return framing.encode_parts(self.tokenizer, [(text, True)])[0] or [self.model.start_id]

    @property
    def _slides(self) -> bool:
        """Whether the model works the same at any place in a text, however long."""
        options = self.model.options
        is_local = options.sliding_window is not None and not options.global_every
        return is_local and self.model.decoder.added_positions is None

    def _write(
        self, text: tf.Tensor, max_new_tokens: tf.Tensor, ceiling: int, **search: Any
    ) -> Outputs:
        ending, is_part = framing.enough_of(self.tokenizer, text, self.max_length, from_end=True)
        ids = framing.prompt_ids(self.tokenizer, ending)
        lengths = lengths_of(ids)
        asked = tf.where(max_new_tokens > 0, max_new_tokens, default_limits(self.model, lengths))
        if self._slides:
            kept, limits = tf.minimum(lengths, self.max_length), asked
        else:  # the last new token is never read, so it needs no room
            kept = tf.minimum(
                lengths, tf.maximum(self.max_length + 1 - asked, self.max_length // 2)
            )
            limits = tf.minimum(asked, self.max_length + 1 - kept)
        limits = tf.minimum(limits, ceiling)
        prompts = tf.gather(ids, tf.ragged.range(lengths - kept, lengths), batch_dims=1)
        found = bridge.generate(self.model, prompts, max_new_tokens=limits, **search)
        return {
            "text": continuation(self.tokenizer, found["ids"]),
            "score": finite(found["log_probabilities"]),
            "truncated": is_part | (kept < lengths) | (found["truncated"] & (limits < asked)),
        }

    def evaluate(self, examples: str | Iterable[Any]) -> dict[str, float]:
        """`nats_per_char`: the negative log-probability of the text, over its characters.

        Every token is scored once, after at least half a context of the tokens before it. Of
        pairs, only the completions count, with their end token.
        """
        parts = list(self._checked_examples(examples))
        if isinstance(parts[0], Completion):
            ((*sides, parts),) = ids_and_labels([parts], self.tokenizer, self.max_length)
            padding = {"padding": "post", "value": self.model.padding_id}
            ids, labels = (keras.utils.pad_sequences(side, **padding) for side in sides)
        else:
            ids, labels = self._windows(parts)
        rows, nats = max(_SCORED_AT_ONCE // ids.shape[1], 1), 0.0
        for start in range(0, len(ids), rows):
            batch = slice(start, start + rows)
            losses = np.asarray(bridge.losses(self.model, ids[batch], labels[batch])[0])
            nats += losses[labels[batch] != self.model.padding_id].sum(dtype="float64")
        return {"nats_per_char": float(nats) / max(sum(len(part.text) for part in parts), 1)}

    def _windows(self, parts: list[_Part]) -> tuple[np.ndarray, np.ndarray]:
        of_parts = list(self._ids_of(parts))
        ends = [0, *(number for number, part in enumerate(parts, 1) if part.is_last)]
        documents = [np.concatenate(of_parts[a:b]) for a, b in itertools.pairwise(ends)]
        if not framing.encode_parts(self.tokenizer, [("", True)])[0]:
            documents = [np.insert(ids, 0, self.model.start_id) for ids in documents]
        padding_id = self.model.padding_id
        windows = [overlapping_windows(ids, self.max_length, padding_id) for ids in documents]
        ids, labels = map(np.concatenate, zip(*windows, strict=True))
        return ids, labels
