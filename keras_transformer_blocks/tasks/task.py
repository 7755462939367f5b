"""What every task does in the same way: train, predict, save and export."""

import contextlib
import copy
import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_transformer_blocks.backend.tensors import check_tensorflow_backend
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.data.batching import Batches, Batching
from keras_transformer_blocks.data.sequences import IdColumns, Sequences
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import backbone_of
from keras_transformer_blocks.models.copying import copy_model
from keras_transformer_blocks.serving.export import Signature, export_version
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.tasks import attention, inputs, making, prediction
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.making import SomeTask
from keras_transformer_blocks.tasks.recipe import Recipe, checked_choices, seed_for_batches
from keras_transformer_blocks.tasks.run_folder import Run, claimed, write_run
from keras_transformer_blocks.tasks.token_cache import tokenized
from keras_transformer_blocks.tasks.training_folder import training_folder
from keras_transformer_blocks.tasks.training_run import TrainingRun
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.training.rising_dropout import RisingDropout

WARMUP_TEXTS = ["Hello.", "A short sentence, and a few words more, warm the model up."]
Outputs = dict[str, tf.Tensor]


class Task:
    """A model and a tokenizer. `predict` and the export run the same TensorFlow function.

    No op of that function may fail on a row's content, or let one row change another's result.
    """

    kind: ClassVar[str]
    _model_kind: ClassVar[type[BaseModel]]
    _recipe: ClassVar[Recipe] = Recipe()
    _known_options: ClassVar[Mapping[str, Any]] = {}
    _main_output: ClassVar[str] = "text"
    _truncation_cause: ClassVar[str] = (
        "only the first {max_length} tokens of a text are read. Split long texts."
    )

    def __init__(self, model: Any, tokenizer: Tokenizer, *, max_length: int | None = None) -> None:
        check_tensorflow_backend(type(self).__name__)
        if not isinstance(model, self._model_kind):
            raise ValueError(
                f"{type(self).__name__} needs a {self._model_kind.__name__} as its `model`; got "
                f"{type(model).__name__}."
            )
        self.model: Any = model
        self.tokenizer = tokenizer
        self.history: list[dict[str, float]] = []  # of the last `fit`
        self._rising_dropout: RisingDropout | None = None
        self._made_with: dict[str, Any] = {}  # arguments that leave no trace in the model's config
        limit = backbone_of(model).tokens.position_limit
        if max_length is None:
            max_length = self._default_max_length()
        self.max_length = checks.check_count("max_length", max_length, tokenizer._frame_size + 1)
        if limit is not None and self.max_length > limit:
            raise ValueError(
                f"`max_length={max_length}` is more than the model's {limit} learned positions."
            )
        self._check_tokenizer(tokenizer, model.vocabulary_size, "input")

    def _default_max_length(self) -> int:
        usual = self._recipe.max_length
        return min(usual, backbone_of(self.model).tokens.position_limit or usual)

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
        return making.from_nothing(
            cls, examples, preset, vocabulary_size, max_length, model_options
        )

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
        return making.from_trained(cls, start, examples, max_length, lora_rank, model_options)

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Any]:
        """Each in one plain form, and of a bounded size where a text may be huge."""
        raise NotImplementedError

    @classmethod
    def _texts_of(cls, example: Any) -> Iterable[str]:
        """What the tokenizer learns from."""
        return example

    @classmethod
    def _for_examples(cls, examples: Iterator[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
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
        """Batches for `model.fit` and `model.evaluate`. The ids are kept in a temporary file.

        Args:
            examples: In the form that the task's class describes.
            batch_tokens: Rows times row length. By default what suits the task on a CPU.
            shuffle: Give other batches on each pass. Turn it off for validation.
            seed: Of the batches.
        """
        choices = checked_choices({"batch_tokens": batch_tokens, "seed": seed})
        tokens = choices.get("batch_tokens", self._recipe.for_model(self.model).batch_tokens)
        batching = Batching(tokens, shuffle, choices.get("seed", 0))
        if shuffle and seed is None:
            batching = batching._replace(seed=seed_for_batches(self.model))
        columns = tokenized(self._checked_examples(examples), self._encode).columns
        return self._batches(columns, batching).by_pass()

    def _encode(self, chunks: Iterator[list[Any]]) -> Iterator[IdColumns]:
        """The ids to keep for each chunk of checked examples."""
        raise NotImplementedError

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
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
        accumulate: int | None = None,
        seed: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: bool = True,
    ) -> keras.callbacks.History:
        """Train as `ktb train` does: `model.compile` and `model.fit`, with a fitted schedule.

        A loss that is not finite raises FloatingPointError, and leaves the best weights so far.

        Args:
            examples, batch_tokens, seed: As in `dataset`.
            validation_examples: Scored during the run, which ends with the weights that did best.
                By default there are none; `ktb.data.hold_out` makes them.
            minutes, epochs: The length of the run; give one. By default ten minutes, or less
                where more passes over a small labeled set would not help.
            optimizer: "adamw" or "muon". By default Muon for a translator of a width up to 128
                that has no `fine_tuning_rate`, and otherwise AdamW.
            learning_rate: The peak of the schedule. By default it follows the model's width, or
                its `fine_tuning_rate`.
            accumulate: Update once for so many batches, as if they were one. By default 1.
            folder: Write checkpoints there during the run, and the run folder at its end.
            resume: Go on from that folder's checkpoint, if it has one. Arguments that are left
                out are as before, and only the length and `learning_rate` may differ.
            overwrite: Replace a run in that folder.
            callbacks: More Keras callbacks.
            verbose: Show a progress bar on standard error.
        """
        choices = checked_choices(
            {
                "minutes": minutes,
                "epochs": epochs,
                "optimizer": optimizer,
                "learning_rate": learning_rate,
                "batch_tokens": batch_tokens,
                "accumulate": accumulate,
                "seed": seed,
            }
        )
        if folder is None and (resume or overwrite):
            raise ValueError("`resume` and `overwrite` need a `folder`.")
        if validation_examples is not None:
            validation_examples = inputs.repeatable(validation_examples)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.model.distribute_strategy.scope())
            opened = None
            if folder is not None:
                opening = training_folder(Path(folder), resume, overwrite, workers_of(self.model))
                opened = stack.enter_context(opening)
                if resume and opened.checkpoint is None:
                    warnings.warn(
                        f"{folder} has no checkpoint yet, so training starts from the beginning.",
                        stacklevel=2,
                    )
            run = TrainingRun(self, choices, opened)
            return run.fit(examples, validation_examples, callbacks, verbose)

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
        options = self._checked_options(options)
        run = functools.partial(self._run, **options)
        return prediction.map_rows(run, self._as_texts(texts), beams=options.get("beams", 1))

    def _as_texts(self, texts: Iterable[Any]) -> list[str]:
        return inputs.as_list(texts)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        raise NotImplementedError

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        checks.check_known_options(type(self).__name__, options, self._known_options)
        return {**self._known_options, **options}

    def _warn_of_truncation(self, texts: list[str], rows: Sequence[Mapping[str, Any]]) -> None:
        cause = self._truncation_cause.format(max_length=self.max_length)
        prediction.warn_of_truncation(texts, rows, cause)

    def attention_scores(self, text: str, target: str | None = None) -> dict[str, dict[str, Any]]:
        """What each token of one text attends to.

        Args:
            text: The model's input.
            target: Only for a translator. By default its own translation.

        Returns:
            For each kind that the model has, of "encoder", "masked" and "cross", a dict: `scores`
            `(layers, heads, queries, keys)`, and the tokens that are the `queries` and the `keys`.
        """
        if not isinstance(text, str) or not isinstance(target, str | None):
            raise ValueError("`text` must be one string, and so must `target` if it is given.")
        return attention.with_tokens(self.model, self._model_inputs(text, target))

    def _model_inputs(self, text: str, target: str | None) -> list[attention.Input]:
        if target is not None:
            raise ValueError(f"Only a translator has a target; this is a run for {self.kind}.")
        return [(self.tokenizer, attention.within(self.max_length, self._ids_read(text)))]

    def _ids_read(self, text: str) -> list[int]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length, getattr(self, "prefix", ""))
        return encoder.ids([text])[0].tolist()

    def evaluate(self, examples: Iterable[Any]) -> dict[str, Any]:
        """The task's scores, by name."""
        raise NotImplementedError

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder for `ktb.load`. It holds no optimizer state."""
        with claimed(Path(folder), overwrite):
            write_run(Path(folder), self._in_float32()._as_run())

    def _as_run(self) -> Run:
        return Run(self.kind, self.model, self._tokenizers(), self._settings(), self.history)

    def _tokenizers(self) -> dict[str, Tokenizer]:
        return {"tokenizer": self.tokenizer}

    def _settings(self) -> dict[str, Any]:
        return {"max_length": self.max_length}

    def export(self, folder: str | os.PathLike[str], **options: Any) -> Path:
        """Write a SavedModel for TF Serving to `folder/1`, then `/2`, and return that path.

        Its `serving_default` maps `text` to what `predict_details` returns for these `options`.
        """
        options, task = self._checked_options(options), self._in_float32()
        tokenizers = list(self._tokenizers().values())
        return export_version(Path(folder), task._signatures(options), task.model, tokenizers)

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        run = functools.partial(self._run, **options)
        at_once = rows_at_once(options.get("beams", 1))
        return {"serving_default": Signature(run, {"text": WARMUP_TEXTS}, at_once)}

    def _in_float32(self: SomeTask) -> SomeTask:
        """Without optimizer or adapters. Mixed precision is for a GPU; a CPU is slower with it."""
        model = self.model
        if model.dtype_policy.name == "float32" and not model.compiled and model.lora_rank is None:
            return self  # a copy would double an import's memory
        task = copy.copy(self)
        task.model = copy_model(model, dtype="float32")
        return task
