"""What every task does in the same way: train, predict, save and export."""

import copy
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import keras
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batching
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.serving.export import Signature, export_version
from keras_transformer_blocks.tasks import inputs, prediction
from keras_transformer_blocks.tasks.fitting import Recipe, fit_to_budget
from keras_transformer_blocks.tasks.run_folder import Run, write_run
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import learn_vocabulary
from keras_transformer_blocks.training.rising_dropout import RisingDropout

WARMUP_TEXTS = ["Hello.", "A short sentence, and a few words more, warm the model up."]
_FINE_TUNING_SHARE = 0.25  # of the rate from scratch, for a model that was trained here
Outputs = dict[str, tf.Tensor]
SomeTask = TypeVar("SomeTask", bound="Task")


class Task:
    """A model and a tokenizer. `predict` and the export run the same TensorFlow function.

    No op of that function may fail on a row's content, or let one row change another's result.
    """

    kind: ClassVar[str]
    _model_kind: ClassVar[type[BaseModel]]
    _recipe: ClassVar[Recipe] = Recipe()
    _default_options: ClassVar[Mapping[str, Any]] = {}
    _main_output: ClassVar[str] = "text"
    _truncation_cause: ClassVar[str] = (
        "only the first {max_length} tokens of a text are read. Split long texts."
    )

    def __init__(self, model: Any, tokenizer: Tokenizer, *, max_length: int | None = None) -> None:
        checks.check_tensorflow_backend(type(self).__name__)
        if not isinstance(model, self._model_kind):
            raise ValueError(
                f"{type(self).__name__} needs a {self._model_kind.__name__} as its `model`; got "
                f"{type(model).__name__}."
            )
        self.model: Any = model
        self.tokenizer = tokenizer
        self._rising_dropout: RisingDropout | None = None
        limit = model._position_limit
        if max_length is None:
            max_length = self._default_max_length()
        self.max_length = checks.check_count("max_length", max_length, tokenizer._frame_size + 1)
        if limit is not None and self.max_length > limit:
            raise ValueError(
                f"`max_length={max_length}` is more than the model's {limit} learned positions."
            )
        self._check_tokenizer(tokenizer, model.vocabulary_size, "input")

    def _default_max_length(self) -> int:
        return min(self._recipe.max_length, self.model._position_limit or self._recipe.max_length)

    @classmethod
    def from_examples(
        cls: type[SomeTask],
        examples: Iterable[Any],
        *,
        preset: str = "tiny",
        vocabulary_size: int | None = None,
        max_length: int | None = None,
        **model_options: Any,
    ) -> SomeTask:
        """The untrained task that `ktb train` makes: a tokenizer for `examples`, and a new model.

        Args:
            examples: In the form that the task's class describes. They also give its labels.
            preset, **model_options: As in the model's `from_preset`. Without `dropout`, the
                `fit` of a translator up to width 128 raises that rate as its examples repeat.
            vocabulary_size: The most pieces to have. By default what suits the task and the text.
            max_length: As in the task's constructor.
        """
        examples = inputs.at_least_one(examples)
        length = cls._recipe.max_length if max_length is None else max_length
        checks.check_count("max_length", length, minimum=2)
        options, settings = cls._for_examples(examples)
        texts, growth = cls._texts_of(examples), cls._recipe.vocabulary_growth
        tokenizer = SentencePieceTokenizer(learn_vocabulary(texts, vocabulary_size, growth))
        if model_options.get("position") == "learned":
            options["max_length"] = length
        options = {**options, **cls._for_length(length), **model_options}
        model = cls._model_kind.from_preset(
            preset, vocabulary_size=tokenizer.vocabulary_size, **options
        )
        task = cls(model, tokenizer, max_length=length, **settings)
        if cls._recipe.for_model(model).has_rising_dropout and "dropout" not in model_options:
            task._rising_dropout = RisingDropout(model, model._dropouts())
        return task

    @classmethod
    def from_task(
        cls: type[SomeTask],
        start: "Task",
        examples: Iterable[Any],
        *,
        max_length: int | None = None,
        lora_rank: int | None = None,
        **model_options: Any,
    ) -> SomeTask:
        """The task that `ktb train --from` makes: a copy of a trained one, to train on `examples`.

        A task of the same kind gives its whole model, if it has the examples' labels. Otherwise one
        encoder-only task gives its encoder to another, under a new head.

        Args:
            start: The trained or imported task, which is not changed.
            examples, max_length: As in `from_examples`; the length is by default that of `start`.
            lora_rank: Train only adapters of this rank, and any head; by default without
                dropout. See `model.enable_lora`.
            **model_options: Changes that keep the weights' meaning, such as `dropout` or `dtype`.
        """
        if not isinstance(start, Task):
            raise ValueError(f"`start` must be a task, as from `ktb.load(folder)`; got {start!r}.")
        start.model._check_weights_carry_over(model_options)
        if start.model.fine_tuning_rate is None:
            rate = _FINE_TUNING_SHARE * start.model._pace().peak_rate
            model_options = {"fine_tuning_rate": rate, **model_options}
        if lora_rank is not None:  # adapters are too small to need dropout, which slows them
            model_options = {**dict.fromkeys(DROPOUTS, 0.0), **model_options}
        length = start.max_length if max_length is None else max_length
        options, settings = cls._for_examples(inputs.at_least_one(examples))
        own = start._settings()
        if isinstance(start, cls) and all(set(v) <= set(own[k]) for k, v in settings.items()):
            if start.model.options.sliding_window == start.max_length:
                model_options = {**cls._for_length(length), **model_options}
            model, settings = start.model._copy(**model_options), own
        elif issubclass(cls._model_kind, EncoderOnly) and isinstance(start.model, EncoderOnly):
            model = cls._model_kind.from_encoder(start.model, **{**options, **model_options})
        else:
            raise ValueError(
                f"A run for {start.kind} cannot start one for {cls.kind}. Start from the same "
                "task, or carry an encoder among fill-mask, classify, tag and embed."
            )
        if lora_rank is not None:
            model.enable_lora(lora_rank)
        arguments: dict[str, Any] = {**start._tokenizers(), **settings, "max_length": length}
        return cls(model, **arguments)

    @classmethod
    def _texts_of(cls, examples: list[Any]) -> Iterable[str]:
        """What the tokenizer learns from."""
        return examples

    @classmethod
    def _for_examples(cls, examples: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arguments for a new model, and for the task."""
        return {}, {}

    @classmethod
    def _for_length(cls, max_length: int) -> dict[str, Any]:
        """Arguments for the model."""
        return {}

    def _check_tokenizer(self, tokenizer: Tokenizer, size: int, side: str) -> None:
        if tokenizer.vocabulary_size != size:
            raise ValueError(
                f"The model has {size} {side} ids but the tokenizer has "
                f"{tokenizer.vocabulary_size}. Take the model's size from "
                "`tokenizer.vocabulary_size`, which is smaller than asked for a small corpus."
            )
        for name in ("padding_id", "start_id", "end_id"):
            if getattr(self.model, name, None) not in (None, getattr(tokenizer, name)):
                raise ValueError(f"The model and the {side} tokenizer differ in `{name}`.")

    def dataset(
        self,
        examples: Iterable[Any],
        *,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> tf.data.Dataset:
        """Batches for `model.fit` and `model.evaluate`.

        Args:
            examples: In the form that the task's class describes.
            batch_tokens: Rows times row length. By default what suits the task on a CPU.
            shuffle: Give other batches on each pass. Turn it off for validation.
            seed: Of the batches.
        """
        return self._dataset(examples, Batching(self._batch_tokens(batch_tokens), shuffle, seed))

    def _batch_tokens(self, given: int | None) -> int:
        usual = self._recipe.for_model(self.model).batch_tokens
        return checks.check_count("batch_tokens", usual if given is None else given)

    def _dataset(self, examples: Iterable[Any], batching: Batching) -> tf.data.Dataset:
        raise NotImplementedError

    def fit(
        self,
        examples: Iterable[Any],
        validation_examples: Iterable[Any] | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        optimizer: str | None = None,
        learning_rate: float | None = None,
        batch_tokens: int | None = None,
        seed: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: bool = True,
    ) -> keras.callbacks.History:
        """Train as `ktb train` does: `model.compile` and `model.fit`, with a fitted schedule.

        Args:
            examples, batch_tokens, seed: As in `dataset`.
            validation_examples: Scored during the run, which ends with the weights that did best.
            minutes, epochs: The length of the run; give one. By default ten minutes, or less
                where more passes over a small labeled set would not help.
            optimizer: "adamw" or "muon". By default Muon for a translator of a width up to 128
                that has no `fine_tuning_rate`, and otherwise AdamW.
            learning_rate: The peak of the schedule. By default it follows the model's width, or
                its `fine_tuning_rate`.
            callbacks: More Keras callbacks.
            verbose: Show a progress bar on standard error.
        """
        training = self.dataset(examples, batch_tokens=batch_tokens, seed=seed)
        validation, scoring = None, []
        if validation_examples is not None:
            if not isinstance(validation_examples, str):
                validation_examples = list(validation_examples)
            validation = self.dataset(validation_examples, batch_tokens=batch_tokens, shuffle=False)
            scoring = self._scoring_callbacks(validation_examples)
        return fit_to_budget(
            self.model,
            training,
            validation,
            self._recipe,
            minutes=minutes,
            epochs=epochs,
            optimizer=optimizer,
            learning_rate=learning_rate,
            batch_tokens=self._batch_tokens(batch_tokens),
            rising_dropout=self._rising_dropout,
            callbacks=[*scoring, *callbacks],
            verbose=verbose,
        )

    def _scoring_callbacks(self, examples: Iterable[Any]) -> list[keras.callbacks.Callback]:
        """Callbacks that add to the logs what the model's own metrics cannot measure."""
        return []

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        """One result for each text. A warning names the rows that were cut at a length limit.

        The task's class describes the results and the `options`.
        """
        texts = self._as_texts(texts)
        rows = self.predict_details(texts, **options)
        self._warn_of_truncation(texts, rows)
        return [row[self._main_output] for row in rows]

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        """As `predict`, but each row is a dict of all that an export returns, without padding."""
        run = functools.partial(self._run, **self._checked_options(options))
        return prediction.map_rows(run, self._as_texts(texts))

    def _as_texts(self, texts: Iterable[Any]) -> list[str]:
        return inputs.as_list(texts)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        raise NotImplementedError

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        checks.check_known_options(type(self).__name__, options, self._default_options)
        return {**self._default_options, **options}

    def _warn_of_truncation(self, texts: list[str], rows: Sequence[Mapping[str, Any]]) -> None:
        cause = self._truncation_cause.format(max_length=self.max_length)
        prediction.warn_of_truncation(texts, rows, cause)

    def evaluate(self, examples: Iterable[Any]) -> dict[str, Any]:
        """The task's scores, by name."""
        raise NotImplementedError

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder for `ktb.load`. It holds no optimizer state."""
        run = Run(self.kind, self._in_float32().model, self._tokenizers(), self._settings())
        write_run(Path(folder), run, overwrite)

    def _tokenizers(self) -> dict[str, Tokenizer]:
        return {"tokenizer": self.tokenizer}

    def _settings(self) -> dict[str, Any]:
        return {"max_length": self.max_length}

    def export(self, directory: str | os.PathLike[str], **options: Any) -> Path:
        """Write a SavedModel for TF Serving to `directory/1`, then `/2`, and return that folder.

        Its `serving_default` maps `text` to what `predict_details` returns for these `options`.
        """
        options, task = self._checked_options(options), self._in_float32()
        tokenizers = list(self._tokenizers().values())
        return export_version(Path(directory), task._signatures(options), task.model, tokenizers)

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        run = functools.partial(self._run, **options)
        return {"serving_default": Signature(run, {"text": WARMUP_TEXTS})}

    def _in_float32(self: SomeTask) -> SomeTask:
        """Without optimizer or adapters. Mixed precision is for a GPU; a CPU is slower with it."""
        model = self.model
        if model.dtype_policy.name == "float32" and not model.compiled and model.lora_rank is None:
            return self  # a copy would double an import's memory
        task = copy.copy(self)
        task.model = model._copy(dtype="float32")
        return task
