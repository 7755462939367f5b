"""Translation: an encoder-decoder model and its tokenizers."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import sacrebleu
import tensorflow as tf

from keras_transformer_blocks.data.packing import packed_dataset
from keras_transformer_blocks.data.pairs import Pair
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.models.generation import Search
from keras_transformer_blocks.serving.export import export_version
from keras_transformer_blocks.tasks import batches, fitting
from keras_transformer_blocks.tasks.run_folder import Run, write_run
from keras_transformer_blocks.tasks.translation_graph import TranslationGraph, tokenize_sentences
from keras_transformer_blocks.text import SentencePieceTokenizer

_WARMUP_TEXTS = ["Hello.", "A short sentence, and a few words more, warm the model up."]


class Translator:
    """Joins a `Transformer` and a tokenizer: it trains on text, translates text and exports.

    Args:
        model: A `ktb.models.Transformer` with the tokenizer's `vocabulary_size`.
        tokenizer: For the source and, unless it has its own, the target.
        target_tokenizer: For a model with a `target_vocabulary_size`.
        max_length: The most tokens in a sentence, its end token included. Longer pairs are left
            out of training, and a longer source is cut; both are reported.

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

    def __init__(
        self,
        model: Transformer,
        tokenizer: SentencePieceTokenizer,
        target_tokenizer: SentencePieceTokenizer | None = None,
        *,
        max_length: int = 256,
    ) -> None:
        checks.check_tensorflow_backend("Translator")
        self.model = model
        self.tokenizer = tokenizer
        self.target_tokenizer = tokenizer if target_tokenizer is None else target_tokenizer
        self.max_length = checks.check_count("max_length", max_length, minimum=2)
        self._check_parts_fit()

    def _check_parts_fit(self) -> None:
        if not isinstance(self.model, Transformer):
            raise ValueError(f"`model` must be a Transformer; got {type(self.model).__name__}.")
        sides = [
            ("source", self.tokenizer, self.model.vocabulary_size),
            ("target", self.target_tokenizer, self.model.output_vocabulary_size),
        ]
        for side, tokenizer, size in sides:
            if tokenizer.vocabulary_size != size:
                raise ValueError(
                    f"The model has {size} {side} ids but the tokenizer has "
                    f"{tokenizer.vocabulary_size}. Take the model's size from "
                    "`tokenizer.vocabulary_size`, which is smaller than asked for a small corpus."
                )
            for name in ("padding_id", "start_id", "end_id"):
                if getattr(tokenizer, name) != getattr(self.model, name):
                    raise ValueError(f"The model and the {side} tokenizer differ in `{name}`.")

    def dataset(
        self,
        pairs: Iterable[Pair],
        *,
        batch_tokens: int = 2048,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> tf.data.Dataset:
        """Packed batches of one shape for `model.fit` and `model.evaluate`.

        A pair with an empty or over-long side is left out, with a warning that counts them.

        Args:
            pairs: `(source, target)` strings.
            batch_tokens: Rows times row length, on each side.
            shuffle: Give the rows in a new order on each pass.
            seed: Of the packing and the order.
        """
        sources, targets = batches.unzip(pairs)
        source_ids = self._training_ids(self.tokenizer, sources)
        labels = self._training_ids(self.target_tokenizer, targets)
        usable = batches.usable_pairs(source_ids, labels, self.max_length)
        return packed_dataset(
            [source_ids[index] for index in usable],
            [labels[index] for index in usable],
            start_id=self.model.start_id,
            padding_id=self.model.padding_id,
            batch_tokens=checks.check_count("batch_tokens", batch_tokens),
            shuffle=shuffle,
            seed=seed,
        )

    def _training_ids(
        self, tokenizer: SentencePieceTokenizer, texts: list[str]
    ) -> list[np.ndarray]:
        # One more than the limit, so that an over-long sentence shows in its length.
        return batches.tokenize_all(
            lambda chunk: tokenize_sentences(tokenizer, chunk, self.max_length + 1)[0], texts
        )

    def fit(
        self,
        pairs: Iterable[Pair],
        validation_pairs: Iterable[Pair] | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        optimizer: str = "adamw",
        learning_rate: float | None = None,
        batch_tokens: int = 2048,
        seed: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: bool = True,
    ) -> keras.callbacks.History:
        """Train as `ktb train` does: `model.compile` and `model.fit`, with a fitted schedule.

        Args:
            pairs, batch_tokens, seed: As in `dataset`.
            validation_pairs: Scored during the run, which ends with the weights that did best.
            minutes, epochs: The length of the run; give one. By default ten minutes.
            optimizer: "adamw" or "muon".
            learning_rate: The peak of the schedule. By default it follows the model's width.
            callbacks: More Keras callbacks.
            verbose: Show a progress bar on standard error.
        """
        training = self.dataset(pairs, batch_tokens=batch_tokens, seed=seed)
        validation = None
        if validation_pairs is not None:
            validation = self.dataset(validation_pairs, batch_tokens=batch_tokens, shuffle=False)
        return fitting.fit_to_budget(
            self.model,
            training,
            validation,
            minutes=minutes,
            epochs=epochs,
            optimizer=optimizer,
            learning_rate=learning_rate,
            callbacks=list(callbacks),
            verbose=verbose,
        )

    def predict(self, texts: Iterable[str], **search: Any) -> list[str]:
        """Translate each text. A warning names the rows that were cut at a length limit.

        Args:
            texts: Strings. A blank one gives an empty string.
            **search: `beams` (4 by default), `length_penalty` and one `max_new_tokens` for all
                rows, as in `Transformer.generate`.
        """
        rows = self.predict_details(texts, **search)
        batches.warn_of_truncation(rows, self.max_length)
        return [row["text"] for row in rows]

    def predict_details(self, texts: Iterable[str], **search: Any) -> list[dict[str, Any]]:
        """As `predict`, but each row is what an export returns: `text`, `score`, `truncated`."""
        return batches.map_rows(
            self._translate_function(self.model, search), batches.as_list(texts)
        )

    def score(self, pairs: Iterable[Pair]) -> list[float]:
        """The natural log of the probability that the model gives each target, for its source."""
        rows = batches.map_rows(self._graph(self.model).score, *batches.unzip(pairs))
        batches.warn_of_truncation(rows, self.max_length)
        return [row["score"] for row in rows]

    def evaluate(self, pairs: Iterable[Pair], **search: Any) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf` of `predict`, with `bleu_signature`, `chrf_signature`."""
        sources, references = batches.unzip(pairs)
        if not sources:
            raise ValueError("There are no pairs to evaluate.")
        translations = self.predict(sources, **search)
        results: dict[str, Any] = {}
        for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
            results[name] = metric.corpus_score(translations, [references]).score
            results[f"{name}_signature"] = str(metric.get_signature())
        return results

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder for `ktb.load`. It holds no optimizer state."""
        tokenizers = {"tokenizer": self.tokenizer}
        if self.target_tokenizer is not self.tokenizer:
            tokenizers["target_tokenizer"] = self.target_tokenizer
        run = Run(self.kind, _in_float32(self.model), tokenizers, {"max_length": self.max_length})
        write_run(Path(folder), run, overwrite)

    def export(self, directory: str | os.PathLike[str], **search: Any) -> Path:
        """Write a SavedModel for TF Serving to `directory/1`, then `/2`, and return that folder.

        `serving_default` maps `text` to `text`, `score` and `truncated`, with the `search`
        options of `predict`. `score` maps `source` and `target` to `score` and `truncated`.
        """
        model = _in_float32(self.model)
        translate = self._translate_function(model, search)
        return export_version(
            Path(directory),
            {"serving_default": lambda text: translate(text), "score": self._graph(model).score},
            model,
            [self.tokenizer, self.target_tokenizer],
            warmup=[
                ("serving_default", {"text": _WARMUP_TEXTS}),
                ("score", {"source": _WARMUP_TEXTS, "target": _WARMUP_TEXTS}),
            ],
        )

    def _graph(self, model: Transformer) -> TranslationGraph:
        return TranslationGraph(model, self.tokenizer, self.target_tokenizer, self.max_length)

    def _translate_function(
        self, model: Transformer, search: dict[str, Any]
    ) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        defaults: dict[str, Any] = {"beams": 4, "length_penalty": 1.0, "max_new_tokens": None}
        checks.check_known_options("The search", search, defaults)
        options = {**defaults, **search}
        Search(options["beams"], options["length_penalty"])  # checks them before any work
        checks.check_optional_count("max_new_tokens", options["max_new_tokens"])
        return functools.partial(self._graph(model).translate, **options)


def _in_float32(model: Transformer) -> Transformer:
    """A copy without the optimizer. Mixed precision is for training on a GPU; a CPU is slower."""
    copy = type(model).from_config({**model.get_config(), "dtype": "float32"})
    copy.set_weights(model.get_weights())
    return copy
