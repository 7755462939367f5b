"""What a user does with any task: make it, train it, predict, save and export."""

import abc
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras

from keras_transformer_blocks.backend.strategies import scope_of
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.errors import UsageError, invalid, mistake, warn
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.copying import copy_model, fine_tuning_options
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.runs import datasets, resuming
from keras_transformer_blocks.runs.folder import claimed
from keras_transformer_blocks.runs.plan import checked_choices, random_seed
from keras_transformer_blocks.runs.stored import FinishedRun
from keras_transformer_blocks.runs.token_cache import tokenized
from keras_transformer_blocks.tasks import (
    attention,
    exporting,
    fitting,
    inputs,
    prediction,
    storing,
)
from keras_transformer_blocks.tasks.base import BaseTask
from keras_transformer_blocks.tasks.encoding import ANY_LENGTH
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.vocabulary import learn_vocabulary
from keras_transformer_blocks.training.progress import Status

SomeTask = TypeVar("SomeTask", bound="Task")


class Task(BaseTask):
    """A model and a tokenizer. A new kind is an `EncoderTask` or a `GeneratingTask`."""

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
                `fit` of a translator up to width 128, or of a classifier, has its own ways to keep
                the model from learning its examples by heart. docs/training.md describes them.
            vocabulary_size: The most pieces to have. By default what suits the task and the text.
            max_length: As in the task's constructor.
        """
        examples, own = inputs.repeatable(examples), cls._settings_among(model_options)
        length = cls._usual_length if max_length is None else max_length
        checks.check_count("max_length", length, minimum=2)
        texts = (text for each in cls._checked_examples(examples) for text in cls._texts_of(each))
        tokenizer = SentencePieceTokenizer(
            learn_vocabulary(texts, vocabulary_size, cls._vocabulary_growth)
        )
        lengths = range(length, (max_length or ANY_LENGTH) + 1)
        found = cls._arguments_for(cls._checked_examples(examples), tokenizer, lengths, None)
        settings, options = {"max_length": length, **found.settings, **own}, dict(found.options)
        if model_options.get("position") == "learned":
            options["max_length"] = settings["max_length"]
        options |= {**model_options, "vocabulary_size": tokenizer.vocabulary_size}
        task = cls(cls._model_class.from_preset(preset, **options), tokenizer, **settings)
        task.made_with = {"preset": preset, "vocabulary_size": vocabulary_size}
        task._adapt_to(examples, model_options)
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
                An imported translator gains the characters of a list, but not of an iterator.
            lora_rank: Train only adapters of this rank, and any head; by default without
                dropout. See `model.enable_lora`.
            **model_options: Changes that keep the weights' meaning, such as `dropout` or `dtype`.
        """
        if not isinstance(start, Task):
            raise invalid("start", f"must be a task, as from `ktb.load(folder)`; got {start!r}.")
        own, old = cls._settings_among(model_options), start.model
        changes = fine_tuning_options(old, model_options, lora_rank is not None)
        length = longest = checks.check_count(
            "max_length", start.max_length if max_length is None else max_length
        )
        if max_length is None and not isinstance(examples, Iterator):
            longest = old.position_limit or ANY_LENGTH
        options, settings, reuses_head = cls._arguments_for(
            cls._checked_examples(examples),
            start.tokenizer,
            range(length, longest + 1),
            start if isinstance(start, cls) else None,
        )
        if reuses_head:
            model = copy_model(old, **{**options, **changes})
            settings = {**storing.settings_of(start), "max_length": length, **settings}
        elif issubclass(cls._model_class, EncoderOnly) and isinstance(old, EncoderOnly):
            options = {**options, **changes}
            options.pop("num_token_types", None)  # the encoder has its own, or none
            model = cls._model_class.from_encoder(old, **options)
        else:
            raise UsageError(
                f"A model for the task `{start.kind}` cannot be fine-tuned for `{cls.kind}`. Start "
                f"from a model for `{cls.kind}`. Only `fill-mask`, `classify`, `tag` and `embed` "
                "can reuse each other's encoder."
            )
        task = cls(
            model, **{"max_length": length, **settings, **own, **storing.tokenizers_of(start)}
        )
        origin = {**start.origin, "parent": start._loaded_from}
        task.origin = {name: value for name, value in origin.items() if value is not None}
        task._adapt_to(examples, None)
        if lora_rank is not None:
            task.model.enable_lora(lora_rank)
        if reuses_head:
            storing.carry_parts(start, task)
        return task

    @classmethod
    def _settings_among(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Pop the task's own from a new model's options, such as a translator's `context`."""
        own = {name: options.pop(name, None) for name in cls._settings}
        return {name: value for name, value in own.items() if value is not None}

    def dataset(
        self,
        examples: Iterable[Any],
        *,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> Any:
        """Batches for `model.fit` and `model.evaluate`. The ids are kept in a temporary file.

        They are a `tf.data.Dataset` on TensorFlow, and otherwise a `keras.utils.PyDataset`.

        Args:
            examples: In the form that the task's class describes.
            batch_tokens: Rows times row length. By default what suits the task on a CPU.
            shuffle: Give other batches on each pass. Turn it off for validation.
            seed: Of the batches.
        """
        choices = checked_choices(batch_tokens=batch_tokens, seed=seed)
        if shuffle and seed is None:
            choices["seed"] = random_seed(self.model)
        plan = dataclasses.replace(self._plan.for_model(self.model), **choices)
        batching = plan.batching._replace(shuffle=shuffle)
        columns = tokenized(self._checked_examples(examples), self._encode).columns
        return datasets.by_pass(self._batches(columns, batching))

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
        class_weight: Mapping[Any, float] | str | None = None,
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
            class_weight: For a classifier or a tagger: a weight for each label's name, by default
                1. "balanced" weighs a label by its rarity. Validation is not weighted.
            folder: Write checkpoints there during the run, and the run folder at its end.
            resume: Go on from that folder's checkpoint, if it has one. Arguments that are left
                out are as before, and only the length and `learning_rate` may differ.
            overwrite: Replace a run in that folder.
            callbacks: More Keras callbacks.
            verbose: Show a progress bar on standard error.
        """
        choices = checked_choices(
            minutes=minutes,
            epochs=epochs,
            optimizer=optimizer,
            learning_rate=learning_rate,
            batch_tokens=batch_tokens,
            accumulate=accumulate,
            seed=seed,
            class_weight=class_weight,
        )
        self._plan.check(choices)
        if folder is None and (resume or overwrite):
            raise mistake("folder", "`resume` and `overwrite` need a `folder`.")
        path = None if folder is None else Path(folder)
        examples = inputs.repeatable(examples) if resume else examples
        held = None if validation_examples is None else inputs.repeatable(validation_examples)
        with (
            scope_of(self.model),
            Status(verbose) as status,
            resuming.opened(path, resume, overwrite, workers_of(self.model)) as start,
        ):
            if resume and start is None:
                warn(f"{folder} has no checkpoint yet, so training starts from the beginning.")
            return fitting.fit(self, examples, held, choices, callbacks, path, start, status)

    @abc.abstractmethod
    def evaluate(self, examples: Iterable[Any]) -> dict[str, Any]:
        """The task's scores, by name."""

    @abc.abstractmethod
    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        """One result for each text. A warning names the rows that were cut at a length limit.

        The task's class describes the results and the `options`.
        """

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        """As `predict`, but each row is a dict of all that an export returns, without padding."""
        options = self._checked_options(options)
        run = functools.partial(self._run, **options)
        return prediction.map_rows(run, inputs.as_list(texts), beams=options.get("beams", 1))

    def attention_scores(self, text: str, target: str | None = None) -> dict[str, dict[str, Any]]:
        """What each token of one text attends to.

        Args:
            text: The model's input.
            target: Only for a translator. By default its own translation.

        Returns:
            For each kind that the model has, of "encoder", "masked" and "cross", a dict: `scores`
            `(layers, heads, queries, keys)`, and the tokens that are the `queries` and the `keys`.
        """
        inputs.check_string("text", text)
        if target is not None:
            raise invalid("target", f"is only for a translator; this is a run for {self.kind}.")
        ids = self._ids_read(text)
        return attention.with_tokens(self.model, self.max_length, (self.tokenizer, ids))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder for `ktb.load`. It holds no optimizer state."""
        with claimed(Path(folder), overwrite):
            storing.write(storing.in_float32(self), Path(folder))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the files that `save` writes."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "run"))
            files = {path.name: path.read_bytes() for path in Path(folder, "run").iterdir()}
        return _unpickled, (type(self), files)

    def __copy__(self: SomeTask) -> SomeTask:
        task = object.__new__(type(self))
        vars(task).update(vars(self))
        return task

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        quantize: str | None = None,
        signatures: Sequence[str] | None = None,
        **options: Any,
    ) -> Path:
        """Write a SavedModel for TF Serving to `folder/1`, then `/2`, and return that path.

        Its `serving_default` maps `text` to what `predict_details` returns for these `options`.

        Args:
            quantize: "int8" is faster in batches. The server needs `TF_ENABLE_ONEDNN_OPTS=1`.
            signatures: The names of those to have. By default all; fewer start sooner.
        """
        return exporting.export(self, Path(folder), quantize, signatures, options)


def _unpickled(kind: type[SomeTask], files: Mapping[str, bytes]) -> SomeTask:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return storing.restored(kind, FinishedRun(Path(folder)), "float32")
