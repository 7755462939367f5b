"""Text generation: a decoder-only model over a stream of text."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.batches.windows import overlapping_windows, stream_windows
from keras_transformer_blocks.data.spool import parts_of
from keras_transformer_blocks.decoding.options import DEFAULT_NEW_TOKENS
from keras_transformer_blocks.errors import UsageError, spelled
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge, inputs, prediction
from keras_transformer_blocks.tasks.base import Arguments, Outputs
from keras_transformer_blocks.tasks.encoding import fitting_length
from keras_transformer_blocks.tasks.generating_task import GeneratingTask, new_tokens
from keras_transformer_blocks.tasks.text_generator.completions import (
    Completion,
    ids_and_labels,
    lengths_of_pairs,
)
from keras_transformer_blocks.tasks.text_generator.healing import heal, ids_to_heal
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import as_valid_text, without_broken_end
from keras_transformer_blocks.text.tokenizer import Tokenizer, continuation

_SCORED_AT_ONCE = 4096  # tokens
_LONGEST_CONTEXT = 2048  # that a corpus gets by default
_LONGEST_OUTPUT = 2048  # tokens, by default, of a model that has learned to end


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

    By default a model that has learned to end writes to its end, its context or 2,048 tokens, and
    any other writes 64. An output that stops before its end token is `truncated`, with the `reason`
    "length". If the prompt was cut, the reason is "input". Of a model that never ends, `predict`
    warns only of that.

    With a tokenizer that was trained here, a prompt is read as the start of a line, so an empty
    one begins a new line of text. It may end in a space or in half a word; an import's, in a space.

    Args:
        model: A `ktb.models.CausalLM` with the tokenizer's `vocabulary_size`.
        tokenizer: Best trained on the text with its line breaks.
        max_length: The context in tokens; by default 128, or the model's learned table or longer
            window. A longer prompt keeps its end, and is reported.
            The continuation has to fit the context too, unless the model has a
            `sliding_window` and relative positions; to make room, it may take up to half.
        default_options: As in `Translator`.
        learned_from: "stream", "documents" or "completions"; `fit` sets it. The last two teach a
            model to end. By default an import counts as having learned that, and no other model.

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
    _model_class, _plan = CausalLM, Plan(decay_passes=2.5)
    _usual_length, _vocabulary_growth = 128, 1
    _settings = ("default_options", "learned_from")
    _default_beams = 1

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        default_options: Mapping[str, Any] | None = None,
        learned_from: str | None = None,
    ) -> None:
        if max_length is None and isinstance(model, CausalLM):
            usual = max(model.options.sliding_window or 0, self._usual_length)
            max_length = model.position_limit or usual
        super().__init__(model, tokenizer, max_length=max_length, default_options=default_options)
        if learned_from is not None:
            kinds = ("stream", "documents", "completions")
            checks.check_choice("learned_from", learned_from, kinds)
        elif not tokenizer.is_trained_here:
            learned_from = "documents"
        self.learned_from = learned_from

    @property
    def _has_learned_to_end(self) -> bool:
        return self.learned_from in ("documents", "completions")

    @property
    def _default_new_tokens(self) -> int:
        return _LONGEST_OUTPUT if self._has_learned_to_end else DEFAULT_NEW_TOKENS

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Any], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        # A stream can be cut anywhere, but a pair is learned only whole.
        pairs = itertools.takewhile(lambda each: isinstance(each, Completion), examples)
        length = fitting_length(lengths_of_pairs(pairs, tokenizer), lengths, _LONGEST_CONTEXT)
        # With such a window it writes on past its context, over distances that it was trained for.
        slides = start is None or start.model.options.sliding_window == start.max_length
        options = {"sliding_window": length} if slides else {}
        return Arguments(options, {"max_length": length}, reuses_head=start is not None)

    def _adapt_to(self, examples: Iterable[Any], given: Mapping[str, Any] | None) -> None:
        """So that a task that is trained by `model.fit` also reads its prompts as they stand."""
        can_look = not isinstance(examples, Iterator)  # its caller may still train on it
        if can_look and isinstance(next(self._checked_examples(examples)), Completion):
            self.learned_from = "completions"
        elif can_look:
            self.learned_from = self.learned_from or "stream"

    @contextlib.contextmanager
    def _during_fit(self, trainer: Trainer, ids: list[Sequences], held: Any) -> Iterator[None]:
        if len(ids) == 2:
            self.learned_from = "completions"
        else:  # a few long files do not teach a model to end
            has_ends = len(ids[0]) > 1 and ids[0].lengths.mean() <= _LONGEST_OUTPUT
            self.learned_from = "documents" if has_ends else "stream"
        yield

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
        # In training, a completion began with a token of its own, whatever its prompt ended with.
        heals = self.learned_from != "completions" and search["first_id"] is None
        ids = (ids_to_heal if heals else framing.prompt_ids)(self.tokenizer, ending)
        lengths = lengths_of(ids)
        asked = tf.where(max_new_tokens > 0, max_new_tokens, self._default_new_tokens)
        limits, kept = tf.minimum(asked, ceiling), tf.minimum(lengths, self.max_length)
        if not self._slides:  # the last new token is never read, so it needs no room
            room = tf.where(max_new_tokens > 0, max_new_tokens, DEFAULT_NEW_TOKENS)
            kept = tf.minimum(kept, tf.maximum(self.max_length + 1 - room, self.max_length // 2))
            limits = tf.minimum(limits, self.max_length + 1 - kept)
        prompts = tf.gather(ids, tf.ragged.range(lengths - kept, lengths), batch_dims=1)
        repeated = tf.zeros_like(lengths)
        if heals:
            # A model that does not say what it learned from may have learned from completions.
            in_words = self.tokenizer.is_trained_here and self.learned_from is not None
            healed = heal(self.model, self.tokenizer, prompts, in_words)
            prompts, search["first_choices"], repeated = healed
        found = bridge.generate(self.model, prompts, max_new_tokens=limits, **search)
        written = continuation(self.tokenizer, found["ids"])
        sizes = tf.strings.length(written)
        new = tf.strings.substr(written, tf.minimum(repeated, sizes), sizes)
        was_cut = is_part | (kept < lengths)
        return {
            "text": without_broken_end(new),
            "score": finite(found["log_probabilities"]),
            "truncated": was_cut | found["truncated"],
            "reason": tf.where(was_cut, "input", tf.where(found["truncated"], "length", "")),
        }

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        rows = self.predict_details(texts := inputs.as_list(texts), **options)
        context, limit = f"the context of {self.max_length} tokens", options.get("max_new_tokens")
        causes = {
            "input": prediction.Cause(
                f"the prompt and its continuation do not fit {context}. Shorten the prompt."
            )
        }
        # A caller knows of their own limit, and a model that never ends always meets one.
        if (
            self._has_learned_to_end
            if limit is None
            else limit > self.max_length and not self._slides
        ):
            causes["length"] = prediction.Cause(
                f"the output met its limit, which {spelled('max_new_tokens')} and {context} set."
            )
        prediction.warn_by_reason(texts, rows, causes)
        return [row["text"] for row in rows]

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        work = new_tokens(options["max_new_tokens"] or self._default_new_tokens)
        return {
            name: each._replace(work=work) for name, each in super()._signatures(options).items()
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
