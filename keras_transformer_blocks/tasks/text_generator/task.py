"""Text generation: a decoder-only model over a stream of text."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.batches.windows import overlapping_windows, stream_windows
from keras_transformer_blocks.data.readers.conversations import to_learn
from keras_transformer_blocks.data.spool import parts_of
from keras_transformer_blocks.decoding.options import DEFAULT_NEW_TOKENS
from keras_transformer_blocks.errors import UsageError, invalid, spelled
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.tasks import bridge, inputs, prediction
from keras_transformer_blocks.tasks.base import Arguments, Outputs
from keras_transformer_blocks.tasks.encoding import fitting_length
from keras_transformer_blocks.tasks.generating_task import GeneratingTask, new_tokens
from keras_transformer_blocks.tasks.text_generator import conversations, streaming
from keras_transformer_blocks.tasks.text_generator.completions import (
    Completion,
    Labeled,
    characters_scored,
    ids_and_labels,
    labeled,
    lengths_of_examples,
)
from keras_transformer_blocks.tasks.text_generator.conversations import is_conversation
from keras_transformer_blocks.tasks.text_generator.writing import slides, write
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.chat import Gaps, plain_gaps
from keras_transformer_blocks.text.stops import checked_stops
from keras_transformer_blocks.text.strings import as_strings, as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer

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
    write only the completion; or conversations as in `chat`, of which it learns the assistant's
    turns. `predict` gives each prompt's continuation, without the prompt. Its options are those of
    `CausalLM.generate` but `n_best`, each with one value for all rows, and two more. `stop` is a
    list of texts, before the first of which an output ends. `system` replaces a conversation's
    system turn, and makes a plain prompt a user's turn after it.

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
        chat_format: What stands between two turns, or why the model cannot chat. An import has its
            template's, and a task that is made for conversations otherwise gets a plain one.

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
    _settings = ("default_options", "learned_from", "chat_format")
    _known_options: ClassVar[Mapping[str, Any]] = {
        **GeneratingTask._known_options,
        "stop": None,
        "system": None,
    }
    _default_beams = 1

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        default_options: Mapping[str, Any] | None = None,
        learned_from: str | None = None,
        chat_format: Gaps | str | None = None,
    ) -> None:
        if max_length is None and isinstance(model, CausalLM):
            usual = max(model.options.sliding_window or 0, self._usual_length)
            max_length = model.position_limit or usual
        self.chat_format = chat_format  # before the default options are checked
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
        examples, chat_format = itertools.chain([first := next(examples)], examples), None
        if is_conversation(first):
            chat_format = getattr(start, "chat_format", None) or plain_gaps(tokenizer)
        # A stream can be cut anywhere, but a pair or a conversation is learned only whole.
        whole = itertools.takewhile(lambda each: not isinstance(each, _Part), examples)
        label = functools.partial(labeled, tokenizer, chat_format, [tokenizer.end_id])
        length = fitting_length(lengths_of_examples(whole, label), lengths, _LONGEST_CONTEXT)
        settings = {"max_length": length} | ({"chat_format": chat_format} if chat_format else {})
        # With such a window it writes on past its context, over distances that it was trained for.
        has_window = start is None or start.model.options.sliding_window == start.max_length
        options = {"sliding_window": length} if has_window else {}
        return Arguments(options, settings, reuses_head=start is not None)

    def _adapt_to(self, examples: Iterable[Any], given: Mapping[str, Any] | None) -> None:
        """So that a task that is trained by `model.fit` also reads its prompts as they stand."""
        can_look = not isinstance(examples, Iterator)  # its caller may still train on it
        if can_look and not isinstance(next(self._checked_examples(examples)), _Part):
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
        if is_conversation(first) or isinstance(first, Mapping):
            rows = (
                each.get("messages") if isinstance(each, Mapping) else each for each in examples
            )
            yield from (to_learn(each, f"Row {number}") for number, each in enumerate(rows))
            return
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
    def _texts_of(cls, example: Any) -> Iterable[str]:
        if isinstance(example, list):
            return ["\n".join(f"{each['role'].title()}: {each['content']}" for each in example)]
        return ["".join(example) if isinstance(example, Completion) else example.text]

    def _ids_of(self, parts: list[_Part]) -> Iterator[np.ndarray]:
        rows = framing.encode_parts(self.tokenizer, [part[:2] for part in parts])
        return (np.array(ids, "int32") for ids in rows)

    def _labeling(self) -> Callable[[list[Any]], Labeled]:
        return functools.partial(labeled, self.tokenizer, self.chat_format, self.model.end_ids)

    def _encode(self, chunks: Iterator[list[Any]]) -> Iterator[IdColumns]:
        chunks = itertools.chain([first := next(chunks)], chunks)
        if not isinstance(first[0], _Part):
            yield from (
                each[:2] for each in ids_and_labels(chunks, self._labeling(), self.max_length)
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

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        checked = super()._checked_options(options)
        if (system := checked["system"]) is not None:
            gaps, fitting = conversations.usable_gaps(self.chat_format), self.max_length // 2
            conversations.check_order(["system", "user"], gaps, spelled("system"))
            if len(self.tokenizer.encode([inputs.check_string("system", system)])[0]) > fitting:
                raise invalid("system", f"may have at most {fitting} tokens, half the context.")
        return checked | {"stop": checked_stops(checked["stop"])}

    def _write(
        self, text: tf.Tensor, max_new_tokens: tf.Tensor, ceiling: int, **search: Any
    ) -> Outputs:
        asked = tf.where(max_new_tokens > 0, max_new_tokens, self._default_new_tokens)
        # A default limit is far more than most outputs need, so it takes less room from a prompt.
        reserved = tf.where(max_new_tokens > 0, max_new_tokens, DEFAULT_NEW_TOKENS)
        return write(self, text, tf.minimum(asked, ceiling), reserved, **search)

    def _as_rows(self, texts: Iterable[Any], options: dict[str, Any]) -> tuple[list[str], Any]:
        """The strings for the graph, and the function that runs it on them."""
        rows = list(inputs.several(texts))
        if rows and isinstance(rows[0], Mapping):
            raise UsageError("Give a list of conversations, even for one: `[messages]`.")
        if not rows or not is_conversation(rows[0]):
            return inputs.as_list(rows), functools.partial(self._run, **options)
        gaps, system = conversations.usable_gaps(self.chat_format), options["system"]
        rows = [
            conversations.as_json(each, gaps, f"Row {n}", system) for n, each in enumerate(rows)
        ]
        return rows, functools.partial(self._run, is_json=True, **options)

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        """As `predict` or `chat`, but each row is a dict of all that an export returns."""
        rows, run = self._as_rows(texts, options := self._checked_options(options))
        return prediction.map_rows(run, rows, beams=options["beams"])

    def chat(self, conversations: Iterable[Any], **options: Any) -> list[str]:
        """The assistant's reply in each conversation, through the model's chat template.

        A message's content is always text, and never a special token. A conversation that is too
        long loses its oldest turns, but never its system turn, and a warning says so.

        Args:
            conversations: Each is a list of dicts, with a `role` of "system", "user" or
                "assistant", and a `content`. It ends with a user's.
            **options: Those of `predict`.

        Example:
            >>> task = ktb.load("runs/smollm2")  # doctest: +SKIP
            >>> task.chat([[{"role": "user", "content": "Hello"}]], stop=["."])  # doctest: +SKIP
            ['Hello! How can I help you today?']
        """
        rows = list(inputs.several(conversations))
        if rows and isinstance(rows[0], str | bytes):
            raise UsageError(
                'A conversation is a list, as `[{"role": "user", "content": text}]` is.'
            )
        return self.predict(rows, **options)

    def stream(self, prompt: Any, **options: Any) -> Iterator[str]:
        """The output for one prompt or conversation, in whole characters, as it is generated.

        The pieces add up to what `predict` or `chat` gives. With beams, there is one, at the end.

        Example:
            >>> for text in ktb.load("runs/plays").stream("ROMEO:"):  # doctest: +SKIP
            ...     print(text, end="", flush=True)
        """
        if isinstance(prompt, list | tuple) and not is_conversation(prompt):
            raise UsageError("`stream` takes one prompt or one conversation, and no list of them.")
        rows, run = self._as_rows([prompt], self._checked_options(options))
        text = as_strings(rows)
        found: list[dict[str, Any]] = []

        def whole(listener: streaming.Listener) -> str:
            found.extend(prediction.as_dicts(run(text, listener=listener)))
            return found[0]["text"]

        def pieces() -> Iterator[str]:
            yield from streaming.pieces_of(whole)
            self._warn_of([prompt], found, options)

        return pieces()

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        rows = self.predict_details(texts := list(inputs.several(texts)), **options)
        self._warn_of(texts, rows, options)
        return [row["text"] for row in rows]

    def _warn_of(self, texts: list[Any], rows: list[dict[str, Any]], options: Any) -> None:
        context, limit = f"the context of {self.max_length} tokens", options.get("max_new_tokens")
        is_chat = bool(texts) and is_conversation(texts[0])
        why = f"the prompt and its continuation do not fit {context}. Shorten the prompt."
        if is_chat:
            why = f"the conversation does not fit {context}, so its oldest text was left out."
            texts = [each[-1]["content"] for each in texts]
        causes = {"input": prediction.Cause(why)}
        if (
            isinstance(self.chat_format, Mapping)
            and not is_chat
            and not self._checked_options(options)["system"]
        ):
            why = "this model is made for chat. Use `chat` or `ktb chat`, which apply its template."
            causes["empty"] = prediction.Cause(why, "got no output")
            rows = [row if row["text"] or row["reason"] else {"reason": "empty"} for row in rows]
        # A caller knows of their own limit, and a model that never ends always meets one.
        if (
            self._has_learned_to_end
            if limit is None
            else limit > self.max_length and not slides(self.model)
        ):
            causes["length"] = prediction.Cause(
                f"the output met its limit, which {spelled('max_new_tokens')} and {context} set."
            )
        prediction.warn_by_reason(texts, rows, causes)

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        work = new_tokens(options["max_new_tokens"] or self._default_new_tokens)
        usual = super()._signatures(options)
        signatures = {name: each._replace(work=work) for name, each in usual.items()}
        if isinstance(self.chat_format, Mapping):
            run = functools.partial(self._run, is_json=True, **options)
            signatures["chat"] = conversations.signature_for(run, signatures["serving_default"])
        return signatures

    def evaluate(self, examples: str | Iterable[Any]) -> dict[str, float]:
        """`nats_per_char`: the negative log-probability of the text, over its characters.

        Every token is scored once, after at least half a context of the tokens before it. Of
        pairs and conversations, only the completions and the replies count, with their end tokens.
        """
        parts = list(self._checked_examples(examples))
        if not isinstance(parts[0], _Part):
            ((*sides, parts),) = ids_and_labels([parts], self._labeling(), self.max_length)
            padding = {"padding": "post", "value": self.model.padding_id}
            ids, labels = (keras.utils.pad_sequences(side, **padding) for side in sides)
        else:
            ids, labels = self._windows(parts)
        rows, nats = max(_SCORED_AT_ONCE // ids.shape[1], 1), 0.0
        for start in range(0, len(ids), rows):
            batch = slice(start, start + rows)
            losses = np.asarray(bridge.losses(self.model, ids[batch], labels[batch])[0])
            nats += losses[labels[batch] != self.model.padding_id].sum(dtype="float64")
        return {"nats_per_char": float(nats) / max(sum(map(characters_scored, parts)), 1)}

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
