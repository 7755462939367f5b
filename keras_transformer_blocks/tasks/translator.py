"""Translation: an encoder-decoder model and its tokenizers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import sacrebleu

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import SPLIT_SENTENCES
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_pairs
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.models.composed import backbone_of
from keras_transformer_blocks.runs.plan import Recipe
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite, rows_at_once
from keras_transformer_blocks.tasks import attention, bridge, inputs, paragraphs, prediction
from keras_transformer_blocks.tasks.encoding import SentenceEncoder, usable_pairs
from keras_transformer_blocks.tasks.generating_task import MOST_SERVED_TOKENS, GeneratingTask
from keras_transformer_blocks.tasks.task import WARMUP_TEXTS, Outputs, Traits
from keras_transformer_blocks.text.framing import tokenize_sentences
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.tokenizer import Tokenizer


class Translator(GeneratingTask):
    """Joins a `Transformer` and a tokenizer: it trains on text, translates text and exports.

    Examples are `(source, target)` strings. `predict` gives a translation for each text, and an
    empty one for a blank text. Its options are those of `Transformer.generate` but `n_best`, each
    with one value for all rows, and with 4 `beams` unless it samples. `split_sentences` translates
    a text sentence by sentence: "always", "never", or with "auto" if it has more tokens than
    `trained_length`, and otherwise line by line.

    Args:
        model: A `ktb.models.Transformer` with the tokenizer's `vocabulary_size`.
        tokenizer: For the source and, unless it has its own, the target.
        target_tokenizer: For a model with a `target_vocabulary_size`.
        max_length: The most tokens in a sentence, its end token included; by default 256. Longer
            pairs are left out of training, and a longer sentence is cut; both are reported.
        prefix: Goes before each source, such as T5's "translate English to German:". A space is
            added unless it ends with one.
        trained_length: The tokens of the longest sources that the model has learned from. Making a
            shuffled `dataset` raises it to what 99.9% of its sources fit in; in fine-tuning, half.
        default_options: Defaults for the options of `predict`, `evaluate` and `export`.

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
    _traits = Traits(
        Transformer,
        Recipe(decay_passes=10, prefers_muon=True, has_rising_dropout=True),
        settings=("default_options", "prefix", "trained_length"),
        truncation="a sentence has more than {max_length} tokens, its translation met the length "
        f"limit, or a text has over {paragraphs.MOST_SENTENCES:,} sentences. Shorten it, or raise "
        "{max_new_tokens}.",
    )
    _default_beams = 4
    _known_options: ClassVar[Mapping[str, Any]] = {
        **GeneratingTask._known_options,
        "split_sentences": "auto",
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
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length, default_options=default_options)
        self.prefix = inputs.check_string("prefix", prefix)
        self.trained_length = checks.check_optional_count("trained_length", trained_length)
        self.target_tokenizer = tokenizer if target_tokenizer is None else target_tokenizer
        self._check_tokenizer(self.target_tokenizer, model.output_vocabulary_size, "target")

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Pair]:
        return inputs.text_pairs(inputs.at_least_one(examples))

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options(options)
        checks.check_choice("split_sentences", options["split_sentences"], SPLIT_SENTENCES)
        return options

    def _encode(self, chunks: Iterator[list[Pair]]) -> Iterator[IdColumns]:
        sources = SentenceEncoder(self.tokenizer, self.max_length, self.prefix)
        targets = SentenceEncoder(self.target_tokenizer, self.max_length)
        return usable_pairs(chunks, sources, targets)

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        (sources, labels), model = columns, self.model
        if batching.shuffle:  # a few outliers teach a model little, and a fine-tuned one less
            share = 0.999 if model.fine_tuning_rate is None else 0.5
            usual = np.quantile(sources.lengths, share, method="higher")
            self.trained_length = max(self.trained_length or 0, int(usual))
        return packed_pairs(
            sources, labels, batching, start_id=model.start_id, padding_id=model.padding_id
        )

    def _write(
        self, text: tf.Tensor, max_new_tokens: tf.Tensor, ceiling: int, **search: Any
    ) -> Outputs:
        split, beams = search.pop("split_sentences"), search.get("beams", 1)
        options = {**search, "max_new_tokens": max_new_tokens}

        def translate(sentences: tf.Tensor, rows: tf.Tensor, counts: tf.Tensor) -> Outputs:
            own = {name: tf.gather(v, rows) for name, v in options.items() if tf.is_tensor(v)}
            return self._translate(sentences, counts, ceiling=ceiling, **{**options, **own})

        if split == "never":
            ones = tf.ones_like(text, tf.int32)
            return paragraphs.in_batches(translate, beams, text, tf.range(tf.size(text)), ones)
        wanted = tf.ones_like(text, tf.bool)
        if split == "auto":
            longest = min(self.trained_length or self.max_length, self.max_length)
            _, wanted = tokenize_sentences(self.tokenizer, text, longest, self.prefix)
        return paragraphs.by_sentence(translate, beams, text, wanted)

    def _translate(
        self,
        text: tf.Tensor,
        counts: tf.Tensor,
        max_new_tokens: tf.Tensor,
        ceiling: int,
        **search: Any,
    ) -> Outputs:
        source, was_cut = tokenize_sentences(self.tokenizer, text, self.max_length, self.prefix)
        lengths = lengths_of(source)
        blank = (lengths == self.tokenizer.frame_size) & ~was_cut
        usual = backbone_of(self.model).default_limits(lengths)
        limits = tf.where(max_new_tokens > 0, max_new_tokens, usual)
        # What a row may write beyond the usual is shared among its sentences.
        share = tf.maximum(usual, MOST_SERVED_TOKENS // counts)
        limits = tf.where(counts > 1, tf.minimum(limits, share), limits)
        limits = tf.where(blank, 1, tf.minimum(limits, ceiling))
        found = bridge.generate(self.model, source, max_new_tokens=limits, **search)
        return {
            "text": tf.where(blank, "", self.target_tokenizer.detokenize(found["ids"])),
            "score": tf.where(blank, 0.0, finite(found["log_probabilities"])),
            "truncated": ~blank & (was_cut | found["truncated"]),
        }

    def attention_scores(self, text: str, target: str | None = None) -> dict[str, dict[str, Any]]:
        source = self.tokenizer, self._ids_read(inputs.check_string("text", text))
        if target is None:
            (target,) = self.predict([text], split_sentences="never")
        encoder = SentenceEncoder(self.target_tokenizer, self.max_length)
        (labels,) = encoder.ids([inputs.check_string("target", target)])
        written = self.target_tokenizer, [self.model.start_id, *labels[:-1].tolist()]
        return attention.with_tokens(self.model, self.max_length, source, written)

    def score(self, examples: Iterable[Pair]) -> list[float]:
        """The natural log of the probability that the model gives each target, for its source."""
        sources, targets = inputs.unzip(inputs.text_pairs(examples))
        rows = prediction.map_rows(self._score, sources, targets)
        self._warn_of_truncation(sources, rows)
        return [row["score"] for row in rows]

    def _score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        source_ids, source_was_cut = tokenize_sentences(
            self.tokenizer, source, self.max_length, self.prefix
        )
        # Long enough for whatever `predict` writes by default.
        longest = backbone_of(self.model).default_limits(self.max_length)
        longest = min(longest, backbone_of(self.model).tokens.position_limit or longest)
        labels, target_was_cut = tokenize_sentences(self.target_tokenizer, target, longest)
        starts = tf.fill([labels.nrows(), 1], self.model.start_id)
        target_ids = tf.concat([starts, labels[:, :-1]], axis=1)

        padding_id = self.model.padding_id
        pair = (source_ids.to_tensor(padding_id), target_ids.to_tensor(padding_id))
        losses, _ = bridge.losses(self.model, pair, labels.to_tensor(padding_id))
        real = tf.sequence_mask(labels.row_lengths(), tf.shape(losses)[1])
        totals = -tf.reduce_sum(tf.where(real, losses, 0.0), axis=1)
        blank = source_ids.row_lengths() + labels.row_lengths() == 2 * self.tokenizer.frame_size
        return {
            "score": tf.where(blank, 0.0, finite(totals)),
            "truncated": source_was_cut | target_was_cut,
        }

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        example = {"source": WARMUP_TEXTS, "target": WARMUP_TEXTS}
        score = Signature(self._score, example, rows_at_once())
        writing = super()._signatures(options).items()  # these group their sentences by length
        return {**{name: each._replace(at_once=None) for name, each in writing}, "score": score}

    def evaluate(self, examples: Iterable[Pair], **options: Any) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf` of `predict`, with `bleu_signature`, `chrf_signature`."""
        sources, references = inputs.unzip(self._checked_examples(examples))
        translations = self.predict(sources, **options)
        results: dict[str, Any] = {}
        for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
            results[name] = metric.corpus_score(translations, [references]).score
            results[f"{name}_signature"] = str(metric.get_signature())
        return results
