"""Translation: an encoder-decoder model and its tokenizers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import SPLIT_SENTENCES
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_pairs
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.documents import flattened
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.data.spool import Spool
from keras_transformer_blocks.decoding.options import check_value, given_options
from keras_transformer_blocks.errors import invalid, spelled, warn
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.runs.plan import Plan, is_small_and_new
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.limits import TOKENS, tokens_up_to
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.tasks import attention, bridge, inputs, prediction
from keras_transformer_blocks.tasks.base import WARMUP_TEXTS, Arguments, Outputs
from keras_transformer_blocks.tasks.encoding import SentenceEncoder, fitting_length, usable_pairs
from keras_transformer_blocks.tasks.generating_task import MOST_SERVED_TOKENS, GeneratingTask
from keras_transformer_blocks.tasks.translator import documents, regularizing
from keras_transformer_blocks.text.framing import encode_sentences
from keras_transformer_blocks.text.imported import for_plain_text
from keras_transformer_blocks.text.strings import as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation import bleu, paragraphs, profile, windows
from keras_transformer_blocks.translation.context import Previous
from keras_transformer_blocks.translation.engine import Engine
from keras_transformer_blocks.translation.glossaries import terms_in
from keras_transformer_blocks.translation.likelihood import likelihood
from keras_transformer_blocks.translation.new_characters import can_grow, with_characters
from keras_transformer_blocks.translation.pipeline import translate
from keras_transformer_blocks.translation.results import LONG_SENTENCE, flagged
from keras_transformer_blocks.translation.terms import Glossary

_PAIRS_FOR_BLEU = 200  # at most, in each validation
_LONGEST = 1024  # `max_length` that a corpus gets by default
_SHORT_RUN = 1000  # steps or pairs. Fewer do not teach a trained model to read longer texts.


class Translator(GeneratingTask):
    """Joins a `Transformer` and a tokenizer: it trains on text, translates text and exports.

    Examples are `(source, target)` strings. For `context` they are in the order of their documents,
    each of which is a list of pairs or ends with `("", "")`.

    `predict` translates each text sentence by sentence. For a document that is a list of its lines
    it gives a list. It copies placeholders, URLs, e-mail addresses and code. Its options are those
    of `Transformer.generate`, each with one value for all rows, and with 4 `beams` unless it
    samples; and these:

    - `context`: Translate each sentence after so many before it, and their translations.
    - `markup`: Read the text as HTML or XML, and keep its tags and emoji.
    - `glossary`: Terms and the translations to use, as a dict or the path of a table.
    - `n_best`: `predict_details` adds so many `candidates`, and the `scores` that rank them.
    - `split_sentences`: "always", "never", or "auto": unless the model learned from paragraphs.

    Args:
        model: A `ktb.models.Transformer` with the tokenizer's `vocabulary_size`.
        tokenizer: For the source and, unless it has its own, the target.
        target_tokenizer: For a model with a `target_vocabulary_size`.
        max_length: The most tokens in a sentence, its end token included; by default 256. Longer
            pairs are left out of training, and a longer sentence is divided; both are reported.
        prefix: Goes before each source, such as T5's "translate English to German:". A space is
            added unless it ends with one.
        trained_length: The tokens of the longest sources that the model has learned from. `fit`
            raises it to what 99.9% of its sources fit in; in fine-tuning, half.
        default_options: Defaults for the options of `predict`, `evaluate` and `export`.
        context: The earlier sentences that training puts before each, and that option's default.
            `from_examples` and `from_task` take it too.
        corpus_profile: What the training pairs were like. `fit` sets it.

    Example:
        >>> pairs = [("A dog runs.", "Ein Hund rennt."), ("A cat sits.", "Eine Katze sitzt.")]
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(t for pair in pairs for t in pair)
        >>> model = ktb.models.Transformer(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.Translator(model, tokenizer)
        >>> model.compile()
        >>> history = model.fit(task.dataset(pairs).repeat(300), shuffle=False, verbose=0)
        >>> task.predict(["A dog runs."])
        ['Ein Hund rennt.']
    """

    kind = "translate"
    _model_class, _plan = Transformer, Plan(decay_passes=10, prefers_muon=True)
    _settings = ("default_options", "prefix", "trained_length", "context", "corpus_profile")
    _default_beams = 4
    _known_options: ClassVar[Mapping[str, Any]] = {
        **GeneratingTask._known_options,
        "split_sentences": "auto",
        "context": None,
        "markup": False,
        "glossary": None,
        "n_best": None,
    }

    def __init__(
        self,
        model: Transformer,
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer | None = None,
        *,
        max_length: int | None = None,
        prefix: str = "",
        trained_length: int | None = None,
        default_options: Mapping[str, Any] | None = None,
        context: int = 0,
        corpus_profile: Mapping[str, Any] | None = None,
    ) -> None:
        self.context = windows.checked_size(context)
        self._regularizing: dict[str, Any] = {}  # its state, if the model is to have any
        self.corpus_profile = profile.checked_profile(corpus_profile)
        if (glossary := (default_options or {}).get("glossary")) is not None:  # a run stores it
            default_options = {**(default_options or {}), "glossary": terms_in(glossary)}
        super().__init__(model, tokenizer, max_length=max_length, default_options=default_options)
        self.prefix = inputs.check_string("prefix", prefix)
        self.trained_length = checks.check_optional_count("trained_length", trained_length)
        self.target_tokenizer = tokenizer if target_tokenizer is None else target_tokenizer
        self._check_tokenizer(self.target_tokenizer, model.output_vocabulary_size, "target")

    @property
    def _engine(self) -> Engine:
        if self.corpus_profile is None:
            splits = self.default_options.get("split_sentences") != "never"
            learned = profile.assumed(self.tokenizer, self.trained_length, splits)
        else:
            learned = profile.Profile(**self.corpus_profile)
        return Engine(
            self.model,
            for_plain_text(self.tokenizer),
            for_plain_text(self.target_tokenizer),
            self.max_length,
            self.prefix,
            min(self.trained_length or self.max_length, self.max_length),
            learned,
            self.context,
            bridge,
            MOST_SERVED_TOKENS,
        )

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Pair]:
        return inputs.text_pairs(flattened(inputs.at_least_one(examples)))

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Pair], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        texts = itertools.chain.from_iterable(examples)
        room = lengths[0] - tokenizer.frame_size
        long = (text for text in texts if len(as_valid_text(text).encode()) >= room)  # others fit
        sizes = (len(encode_sentences(tokenizer, [text], _LONGEST + 1)[0]) for text in long)
        return Arguments(
            {}, {"max_length": fitting_length(sizes, lengths, _LONGEST)}, start is not None
        )

    def _adapt_to(self, examples: Iterable[Any], given: Mapping[str, Any] | None) -> None:
        if given is not None and "dropout" not in given and is_small_and_new(self.model):
            self._regularizing, self.made_with["dropout"] = regularizing.first_state(), None
        if not can_grow(self._engine):
            return
        if isinstance(examples, Iterator):  # its caller may still train on it
            warn(
                "The examples can be read only once, so the model does not gain the characters "
                "that they have and its tokenizer lacks. Give a list for that."
            )
            return
        pairs = Spool(inputs.text_pairs(flattened(examples)))
        engine = dataclasses.replace(  # the task keeps tokenizers that read special tokens
            self._engine, tokenizer=self.tokenizer, target_tokenizer=self.target_tokenizer
        )
        self.model, (self.tokenizer, self.target_tokenizer) = with_characters(engine, pairs)

    def _encode(self, chunks: Iterator[list[Pair]]) -> Iterator[IdColumns]:
        engine = self._engine
        sources = SentenceEncoder(engine.tokenizer, self.max_length, self.prefix)
        targets = SentenceEncoder(engine.target_tokenizer, self.max_length)
        if self.context:
            (frame,) = encode_sentences(self.tokenizer, ["."], self.max_length, self.prefix)
            room = min(self.max_length - len(frame), engine.longest_window)
            found = windows.with_context(chunks, self.context, engine.tokenizers, room)
            is_new = self.model.fine_tuning_rate is None
            chunks = windows.as_pairs(found, engine.target_tokenizer, learns_context=is_new)
        return usable_pairs(chunks, sources, targets)

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        (sources, labels, *skipped), model = columns, self.model
        return packed_pairs(
            sources,
            labels,
            batching,
            *skipped,
            start_id=model.start_id,
            padding_id=model.padding_id,
        )

    @contextlib.contextmanager
    def _during_fit(self, trainer: Trainer, ids: list[Sequences], held: Any) -> Iterator[None]:
        if held is not None:
            self._add_bleu(trainer, [pair for pair in self._checked_examples(held) if all(pair)])
        if not trainer.start:
            trainer.state.extras |= self._regularizing
        self._regularizing = trainer.state.extras  # A later run goes on from where this one ends.
        self._note_training(ids, steps=0)
        rises = "exposure" in self._regularizing
        with regularizing.with_rising_dropout(trainer) if rises else contextlib.nullcontext():
            yield
        self._note_training(ids, trainer.state.steps)

    def _note_training(self, columns: list[Sequences], steps: int) -> None:
        """Set `corpus_profile` and `trained_length`, after so many steps on those pairs."""
        engine, is_tuned = self._engine, self.model.fine_tuning_rate is not None
        start = engine.profile
        found = profile.measured(columns[:2], engine.tokenizers, self.prefix, self.context)
        fields = {**vars(found), "symbols": found.symbols or (is_tuned and start.symbols)}
        had_training = is_tuned or self.corpus_profile is not None
        is_short = min(steps, len(columns[0])) < _SHORT_RUN
        if had_training and is_short and found.summarizes == start.summarizes:
            fields["paragraphs"] = start.paragraphs
        else:  # a few outliers teach a model little, and a fine-tuned one less
            usual = np.quantile(columns[0].lengths, 0.5 if is_tuned else 0.999, method="higher")
            self.trained_length = max(self.trained_length or 0, int(usual))
        self.corpus_profile = fields

    def _add_bleu(self, trainer: Trainer, pairs: list[Pair]) -> None:
        sources, references = inputs.unzip(pairs[:: len(pairs) // _PAIRS_FOR_BLEU + 1])
        if ids := encode_sentences(self._engine.tokenizer, sources, self.max_length, self.prefix):
            trainer.add_score(
                "bleu", bleu.greedy_bleu(self.model, ids, references, self.target_tokenizer)
            )

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        asks_for_beams, options = "beams" in options, super()._checked_options(options)
        checks.check_choice("split_sentences", options["split_sentences"], SPLIT_SENTENCES)
        if not isinstance(options["markup"], bool):
            raise invalid("markup", f"must be True or False; got {options['markup']!r}.")
        if (n_best := options["n_best"]) is not None:
            check_value("n_best", n_best)
            if not asks_for_beams:
                options = super()._checked_options(
                    options | {"beams": max(options["beams"], n_best)}
                )
            given_options("Translator", {"beams": options["beams"], "n_best": n_best})
        size = options["context"]
        options["context"] = self.context if size is None else windows.checked_size(size)
        if options["context"] and self.tokenizer.is_trained_here and not self.context:
            warn(
                f"This model was trained without {spelled('context')}, so it is likely to do worse "
                "with it."
            )
        terms = {} if options["glossary"] is None else terms_in(options["glossary"])
        return {**options, "glossary": Glossary(terms) if terms else None}

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        lines = documents.Lines(texts)
        rows = self._details(lines, options)
        causes = documents.causes(self.max_length)
        if options.get("max_new_tokens") is not None:  # The caller knows of that limit.
            del causes["length"]
        prediction.warn_by_reason(lines.texts, rows, causes)
        return lines.grouped([row["text"] for row in rows])

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        lines = documents.Lines(texts)
        return lines.grouped(self._details(lines, options))

    def _details(self, lines: documents.Lines, options: Mapping[str, Any]) -> list[dict[str, Any]]:
        checked = self._checked_options(options)
        return lines.translated(
            lambda *rows: self._run(rows[0], documents=rows[1], **checked),
            checked["context"],
            copies_code=self._engine.profile.translates,
        )

    def _write(
        self, text: tf.Tensor, max_new_tokens: tf.Tensor, ceiling: int, **search: Any
    ) -> Outputs:
        return translate(
            self._engine, text, max_new_tokens=max_new_tokens, ceiling=ceiling, **search
        )

    def _ids_read(self, text: str) -> list[int]:
        return encode_sentences(self._engine.tokenizer, [text], self.max_length + 1, self.prefix)[0]

    def attention_scores(self, text: str, target: str | None = None) -> dict[str, dict[str, Any]]:
        source = self.tokenizer, self._ids_read(inputs.check_string("text", text))
        if target is None:
            (target,) = self.predict([text], split_sentences="never")
        texts = [inputs.check_string("target", target)]
        (labels,) = encode_sentences(self._engine.target_tokenizer, texts, self.max_length + 1)
        written = self.target_tokenizer, [self.model.start_id, *labels[:-1]]
        return attention.with_tokens(self.model, self.max_length, source, written)

    def score(
        self, examples: Iterable[Pair], previous: Iterable[Sequence[Pair]] | None = None
    ) -> list[float]:
        """The natural log of the probability that the model gives each target, for its source.

        `previous` has a list for each example: the pairs before it, the latest last.
        """
        sources, targets = inputs.unzip(inputs.text_pairs(examples))
        earlier = [] if previous is None else documents.as_columns(previous, len(sources))
        rows = prediction.map_rows(self._score, sources, targets, *earlier)
        prediction.warn_by_reason(sources, rows, documents.causes(self.max_length))
        return [row["score"] for row in rows]

    def _score(self, source: tf.Tensor, target: tf.Tensor, *earlier: tf.Tensor) -> Outputs:
        """`earlier` has a source and then a target for each pair of the context."""
        previous = None
        if earlier:
            previous = Previous(tf.stack(earlier[::2], axis=1), tf.stack(earlier[1::2], axis=1))
        found = likelihood(self._engine, source, target, previous)
        return {"score": found.score, **flagged(tf.where(found.truncated, LONG_SENTENCE, 0))}

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        def in_context(
            previous_source: tf.Tensor, previous_target: tf.Tensor, **own: Any
        ) -> Outputs:
            return self._score(own["source"], own["target"], previous_source, previous_target)

        def scoring(run: Callable[..., Outputs], *more: str) -> Signature:
            example = dict.fromkeys(("source", "target", *more), WARMUP_TEXTS)
            return Signature(
                run, example, rows_at_once(1), work={TOKENS: tokens_up_to(self.max_length)}
            )

        splitting = paragraphs.WORK if options["split_sentences"] != "never" else {}
        signatures = {  # These group their sentences by length.
            name: each._replace(at_once=None, work={**each.work, **splitting})
            for name, each in super()._signatures(options).items()
        }
        signatures["score"] = scoring(self._score)
        if options["context"]:
            signatures["score_in_context"] = scoring(
                in_context, "previous_source", "previous_target"
            )
        return signatures

    def evaluate(
        self, examples: Iterable[Pair], *, bleu_tokenizer: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf` of `predict`, with `bleu_signature`, `chrf_signature`.

        `bleu_tokenizer` is one of sacreBLEU's. By default it follows the references' script.
        """
        sources, references = inputs.unzip(self._checked_examples(examples))
        metric = bleu.bleu_metric(references, bleu_tokenizer)
        return bleu.scores(self.predict([sources], **options)[0], references, metric)
