"""What every task does in the same way: train, predict, save and export."""

import abc
import copy
import dataclasses
import functools
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import keras

from keras_transformer_blocks.backend.devices import tracing_for_cpu
from keras_transformer_blocks.backend.strategies import scope_of
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.errors import (
    UsageError,
    check_known_options,
    invalid,
    mistake,
    spelled,
)
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.base import dropouts_of
from keras_transformer_blocks.models.copying import copy_model, fine_tuning_options
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.runs import datasets
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.folder import claimed
from keras_transformer_blocks.runs.job import Job
from keras_transformer_blocks.runs.plan import (
    Plan,
    Recipe,
    batching_here,
    checked_choices,
    least_saving,
    seed_for_batches,
)
from keras_transformer_blocks.runs.stored import FinishedRun, Run, write_run
from keras_transformer_blocks.runs.token_cache import tokenized
from keras_transformer_blocks.runs.training import train
from keras_transformer_blocks.serving.export import (
    Signature,
    check_quantize,
    checked_names,
    export_version,
    for_export,
)
from keras_transformer_blocks.serving.limits import MOST, ROWS, TOKENS, tokens_up_to
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.tasks import attention, inputs, int8_check, prediction
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.exporting import export_on_tensorflow
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.naive_bayes import NaiveBayes
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import learn_vocabulary
from keras_transformer_blocks.training.rising_dropout import RisingDropout

WARMUP_TEXTS = ["Hello.", "A short sentence, and a few words more, warm the model up."]
_SHORT = 512  # tokens
Outputs = dict[str, tf.Tensor]
Arguments = tuple[dict[str, Any], dict[str, Any]]  # for a new model, and for its task
SomeTask = TypeVar("SomeTask", bound="Task")


@dataclasses.dataclass(frozen=True)
class Traits:
    model: type[Any]  # one of `ktb.models`
    recipe: Recipe
    output: str = "text"  # of `_run`; the one that `predict` gives
    settings: tuple[str, ...] = ()  # constructor arguments, kept as attributes, that a run stores
    truncation: str = "only the first {max_length} tokens of a text are read. Split long texts."


class Task(abc.ABC):
    """A model and a tokenizer. A subclass gives `kind`, `_traits` and the five abstract methods."""

    kind: ClassVar[str]
    _traits: ClassVar[Traits]
    _known_options: ClassVar[Mapping[str, Any]] = {}  # of `predict` and `export`, with defaults

    @classmethod
    @abc.abstractmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Any]:
        """Each in one plain form, and of a bounded size where a text may be huge."""

    @abc.abstractmethod
    def _encode(self, chunks: Iterator[list[Any]]) -> Iterator[IdColumns]:
        """The ids to keep for each chunk of checked examples."""

    @abc.abstractmethod
    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        """The model's inputs and labels, from those ids."""

    @abc.abstractmethod
    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        """For `predict` and the export. No row's content may fail an op, or change another row."""

    @abc.abstractmethod
    def evaluate(self, examples: Iterable[Any]) -> dict[str, Any]:
        """The task's scores, by name."""

    @classmethod
    def _texts_of(cls, example: Any) -> Iterable[str]:
        """What the tokenizer learns from."""
        return [example] if isinstance(example, str) else example

    @classmethod
    def _arguments_for(cls, examples: Iterator[Any], max_length: int) -> Arguments:
        return {}, {}

    @classmethod
    def _length_for(cls, examples: Iterator[Any], tokenizer: Tokenizer, usual: int) -> int:
        """The default `max_length` for these examples."""
        return usual

    @classmethod
    def _own_settings(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Take those that are for the task out of a new model's options."""
        return {}

    def _validation_scores(self, examples: Any) -> Callable[[], dict[str, float]] | None:
        """What each validation of a run adds to the model's own metrics."""
        return None

    def _weighted(self, batches: Batches, columns: list[Sequences], class_weight: Any) -> Batches:
        raise invalid("class_weight", f"is for classes and tags; this task is {self.kind}.")

    def _start(self, training: list[Sequences]) -> None:  # noqa: B027
        """Before the first step, so that what the task notes is also in its checkpoints."""

    def _finish(self, plan: Plan, training: list[Sequences], held: list[Sequences]) -> str | None:
        """After the last step; `held` is empty without validation. It may give a line to say."""
        return None

    def _going_on(self, options: dict[str, Any], settings: dict[str, Any]) -> Arguments | None:
        """The changes with which this whole model suits examples that have those `Arguments`."""
        return {}, {}

    @property
    def _output(self) -> str:
        return self._traits.output

    @property
    def _recipe(self) -> Recipe:
        return self._traits.recipe.for_model(self.model)

    def _adapt_to(self, examples: Iterable[Any]) -> None:  # noqa: B027
        """For a new task, to whose model `from_task` may still add adapters."""

    def _begin(self, examples: Iterable[Any], saved: Mapping[str, Any] | None) -> Iterable[Any]:
        """Prepare for `fit`, and return the examples. `saved` are a resumed run's settings."""
        return examples

    def __init__(self, model: Any, tokenizer: Tokenizer, *, max_length: int | None = None) -> None:
        if not isinstance(model, self._traits.model):
            raise mistake(
                "model",
                f"{type(self).__name__} needs a {self._traits.model.__name__} as its `model`; got "
                f"{type(model).__name__}.",
            )
        self.model: Any = model
        self.tokenizer = tokenizer
        self.history: list[dict[str, float]] = []  # of the last `fit`
        self.rising_dropout: RisingDropout | None = None
        self.naive_bayes = None
        self.made_with: dict[str, Any] = {}
        # Those that apply of the imported `checkpoint`, its `revision` and the `parent` run
        self.origin: dict[str, str] = {}
        self._loaded_from: str | None = None
        self._saved_by: str | None = None  # the package's version
        limit = model.position_limit
        if max_length is None:
            max_length = self._default_max_length()
        self.max_length = checks.check_count("max_length", max_length, tokenizer.frame_size + 1)
        if limit is not None and self.max_length > limit:
            raise invalid("max_length", f"is more than the model's {limit} learned positions.")
        self._check_tokenizer(tokenizer, model.vocabulary_size, "input")

    @property
    def naive_bayes(self) -> NaiveBayes | None:
        """The counts that a classifier is blended with. Set None to use the model alone.

        Their factors suit one state of the model, so they are None once its weights have changed.
        """
        if self._naive_bayes is None or self._blended_with != _digest_of(self.model):
            return None
        return self._naive_bayes

    @naive_bayes.setter
    def naive_bayes(self, counts: NaiveBayes | None) -> None:
        if not isinstance(counts, NaiveBayes | None):
            raise invalid(
                "naive_bayes", f"is made by `fit`, and None turns it off; got {counts!r}."
            )
        self._naive_bayes = counts
        self._blended_with = None if counts is None else _digest_of(self.model)

    def _regularize(self, given: Mapping[str, Any]) -> None:
        """For `from_examples`, as far as the options `given` for the model leave it to the task."""
        if self._recipe.has_rising_dropout and "dropout" not in given:
            self.rising_dropout = RisingDropout(self.model, dropouts_of(self.model))

    def _default_max_length(self) -> int:
        usual = self._traits.recipe.max_length
        return min(usual, self.model.position_limit or usual)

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
        examples, recipe = inputs.repeatable(examples), cls._traits.recipe
        own = cls._own_settings(model_options)
        length = recipe.max_length if max_length is None else max_length
        checks.check_count("max_length", length, minimum=2)
        texts = (text for each in cls._checked_examples(examples) for text in cls._texts_of(each))
        pieces = learn_vocabulary(texts, vocabulary_size, recipe.vocabulary_growth)
        tokenizer = SentencePieceTokenizer(pieces)
        if max_length is None:
            length = cls._length_for(cls._checked_examples(examples), tokenizer, length)
        options, settings = cls._arguments_for(cls._checked_examples(examples), length)
        if model_options.get("position") == "learned":
            options["max_length"] = length
        options |= {**model_options, "vocabulary_size": tokenizer.vocabulary_size}
        model = cls._traits.model.from_preset(preset, **options)
        task = cls(model, tokenizer, max_length=length, **settings, **own)
        task._adapt_to(examples)
        task._regularize(model_options)
        task.made_with = {"preset": preset, "vocabulary_size": vocabulary_size}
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
        own = cls._own_settings(model_options)
        changes = fine_tuning_options(start.model, model_options, lora_rank is not None)
        length, old = start.max_length if max_length is None else max_length, as_run(start)
        if max_length is None and not isinstance(examples, Iterator):
            length = cls._length_for(cls._checked_examples(examples), start.tokenizer, length)
            length = min(length, start.model.position_limit or length)
        options, settings = cls._arguments_for(cls._checked_examples(examples), length)
        kept = start._going_on(options, settings) if isinstance(start, cls) else None
        kind = cls._traits.model
        if kept is not None:
            model, settings = copy_model(old.model, **kept[0] | changes), old.settings | kept[1]
        elif issubclass(kind, EncoderOnly) and isinstance(old.model, EncoderOnly):
            options.pop("num_token_types", None)  # the encoder has its own, or none
            model = kind.from_encoder(old.model, **options | changes)
        else:
            raise UsageError(
                f"A run for {start.kind} cannot start one for {cls.kind}. Start from the same "
                "task, or carry an encoder among fill-mask, classify, tag and embed."
            )
        task = cls(model, **{**settings, **own, **old.tokenizers, "max_length": length})
        origin = {**start.origin, "parent": start._loaded_from}
        task.origin = {name: value for name, value in origin.items() if value is not None}
        task._adapt_to(examples)
        if lora_rank is not None:
            task.model.enable_lora(lora_rank)
        task.naive_bayes = None if kept is None else start.naive_bayes
        return task

    def _check_tokenizer(self, tokenizer: Tokenizer, size: int, side: str) -> None:
        if tokenizer.vocabulary_size != size:
            raise mistake(
                "tokenizer",
                f"The model has {size} {side} ids but the tokenizer has "
                f"{tokenizer.vocabulary_size}. Take the model's size from "
                "`tokenizer.vocabulary_size`, which is smaller than asked for a small corpus.",
            )
        for name in ("padding_id", "start_id", "end_id"):
            if getattr(self.model, name, None) not in (None, getattr(tokenizer, name)):
                raise mistake(
                    "tokenizer", f"The model and the {side} tokenizer differ in `{name}`."
                )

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
        choices = checked_choices({"batch_tokens": batch_tokens, "seed": seed})
        tokens = choices.get("batch_tokens", self._recipe.batch_tokens)
        batching = batching_here(tokens, shuffle, choices.get("seed", 0))
        batching = batching._replace(least_saving=least_saving(self.model))
        if shuffle and seed is None:
            batching = batching._replace(seed=seed_for_batches(self.model))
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
        given: dict[str, Any] = {"minutes": minutes, "epochs": epochs, "seed": seed}
        given |= {
            "optimizer": optimizer,
            "learning_rate": learning_rate,
            "class_weight": class_weight,
        }
        choices = checked_choices({**given, "batch_tokens": batch_tokens, "accumulate": accumulate})
        if folder is None and (resume or overwrite):
            raise mistake("folder", "`resume` and `overwrite` need a `folder`.")
        examples = inputs.repeatable(examples) if resume else examples

        def prepare(start: Checkpoint | None, _: Any) -> Job:
            training = self._begin(examples, None if start is None else start.record["settings"])
            return training_job(self, training, validation_examples, callbacks)

        path = None if folder is None else Path(folder)
        before, optimizer_before = dict(vars(self)), getattr(self.model, "optimizer", None)
        try:
            with scope_of(self.model):
                return train(prepare, choices, path, resume, overwrite, verbose)
        except BaseException:
            if getattr(self.model, "optimizer", None) is optimizer_before:  # Training never began.
                vars(self).update(before)
            raise

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        """One result for each text. A warning names the rows that were cut at a length limit.

        The task's class describes the results and the `options`.
        """
        texts = self._as_texts(texts)
        rows = self.predict_details(texts, **options)
        results = [row[self._output] for row in rows]
        if options.get("max_new_tokens") is not None:  # The caller knows of that limit.
            rows = [{**row, "truncated": row["reason"] not in ("", "length")} for row in rows]
        self._warn_of_truncation(texts, rows)
        return results

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        """As `predict`, but each row is a dict of all that an export returns, without padding."""
        check_text_ops()
        options = self._checked_options(options)
        run = functools.partial(self._run, **options)
        return prediction.map_rows(run, self._as_texts(texts), beams=options.get("beams", 1))

    def _as_texts(self, texts: Iterable[Any]) -> list[str]:
        return inputs.as_list(texts)

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        check_known_options(type(self).__name__, options, self._known_options)
        return {**self._known_options, **options}

    def _warn_of_truncation(self, texts: list[str], rows: Sequence[Mapping[str, Any]]) -> None:
        cause, flag = self._traits.truncation, spelled("max_new_tokens")
        cause = cause.format(max_length=self.max_length, max_new_tokens=flag)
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
        inputs.check_string("text", text)
        if target is not None:
            raise invalid("target", f"is only for a translator; this is a run for {self.kind}.")
        ids = self._ids_read(text)
        return attention.with_tokens(self.model, self.max_length, (self.tokenizer, ids))

    def _ids_read(self, text: str) -> list[int]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length, getattr(self, "prefix", ""))
        return encoder.ids([text])[0].tolist()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder for `ktb.load`. It holds no optimizer state."""
        with claimed(Path(folder), overwrite):
            write_run(Path(folder), as_run(self._in_float32()))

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
        check_text_ops()
        checked = self._checked_options(options)
        check_quantize(quantize)
        task, tokenizers = self._in_float32(), list(as_run(self).tokenizers.values())
        served, int8 = copy.copy(task), None
        if on_tensorflow():
            longest = 2 * self.max_length if self.max_length <= _SHORT else None
            served.model, int8 = for_export(task.model, quantize, longest)
        with tracing_for_cpu():
            every = served._signatures(checked)
        wanted = {name: every[name] for name in checked_names(signatures, every)}
        if not on_tensorflow():
            options |= {"quantize": quantize, "signatures": list(wanted)}
            return export_on_tensorflow(task.save, Path(folder), options)
        if quantize is not None:
            int8_check.warn_if_int8_differs(task.model, list(map(task._ids_read, int8_check.TEXTS)))
        description = _description(task, checked) | {"quantize": quantize}
        return export_version(
            Path(folder),
            wanted,
            task.model,
            tokenizers,
            int8,
            checks_ragged=False,
            description=description,
        )

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        run = functools.partial(self._run, **options)
        shapes, beams = self._served_shapes(options), options.get("beams", 1)
        return {"serving_default": self._signature(run, ["text"], shapes, beams)}

    def _signature(
        self, run: Callable[..., Outputs], names: Sequence[str], shapes: Any, beams: int = 1
    ) -> Signature:
        """For a function of the texts with these names."""
        work = {TOKENS: tokens_up_to(self.max_length)}
        example = dict.fromkeys(names, WARMUP_TEXTS)
        return Signature(run, example, rows_at_once(beams), shapes=shapes, work=work)

    def _served_shapes(self, options: dict[str, Any]) -> dict[str, list[int]]:
        """The largest that a row can have, for each output of `_run` that is a list."""
        return {}

    def _row_limits(self, options: dict[str, Any]) -> dict[str, int]:
        """Those of an export with these options."""
        return {}

    def _in_float32(self: SomeTask) -> SomeTask:
        """Without optimizer or adapters. Mixed precision is for a GPU; a CPU is slower with it."""
        task, model = copy.copy(self), self.model
        # A needless copy of the model would double an import's memory.
        if model.dtype_policy.name != "float32" or model.compiled or model.lora_rank is not None:
            task.model = copy_model(model, dtype="float32")
        task.naive_bayes = self.naive_bayes
        return task


def _unpickled(kind: type[SomeTask], files: Mapping[str, bytes]) -> SomeTask:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        stored = FinishedRun(Path(folder))
        return from_run(kind, stored.run("float32"), stored.record)


def _digest_of(model: keras.Model) -> list[int]:
    return [zlib.crc32(weight.numpy().tobytes()) for weight in model.weights]


def traits_of(kind: type[Task]) -> Traits:
    return kind._traits


def options_of(task: Task) -> Mapping[str, Any]:
    return task._known_options


def description_of(task: Task) -> dict[str, Any]:
    """What `ktb info` shows of a run. Its limits and signatures are those of a default export."""
    options = task._checked_options({})
    signatures = {
        name: {"inputs": list(each.example)} for name, each in task._signatures(options).items()
    }
    return _description(task, options) | {"signatures": signatures}


def _description(task: Task, options: dict[str, Any]) -> dict[str, Any]:
    plain = bool | int | float | str  # which leaves out a glossary's terms
    return {
        "task": task.kind,
        "version": task._saved_by,
        **{name: task.origin.get(name) for name in ("checkpoint", "revision", "parent")},
        "parameters": task.model.count_params(),
        "labels": getattr(task, "labels", None),
        "options": {name: value for name, value in options.items() if isinstance(value, plain)},
        "limits": {"max_length": task.max_length, "rows": MOST[ROWS], **task._row_limits(options)},
    }


def from_run(kind: type[SomeTask], run: Run, record: Mapping[str, Any]) -> SomeTask:
    """The reverse of `as_run`, for a run that was stored with this record."""
    task = kind(run.model, **run.tokenizers, **run.settings)
    task.history, task.naive_bayes = run.history, run.naive_bayes
    task.origin = dict(record.get("origin", {}))
    return task


def as_run(task: Task) -> Run:
    tokenizers: dict[str, Any] = {"tokenizer": task.tokenizer}
    if (target := getattr(task, "target_tokenizer", task.tokenizer)) is not task.tokenizer:
        tokenizers["target_tokenizer"] = target
    settings = {name: getattr(task, name) for name in ("max_length", *task._traits.settings)}
    return Run(
        task.kind, task.model, tokenizers, settings, task.history, task._naive_bayes, task.origin
    )


def training_job(
    task: Task, training: Any, validation: Any, callbacks: Sequence[keras.callbacks.Callback]
) -> Job:
    recipe = task._recipe
    examples = {"training": lambda: task._checked_examples(training)}

    if validation is not None:
        validation = inputs.repeatable(validation)
        examples["validation"] = lambda: task._checked_examples(validation)
        if scores := task._validation_scores(validation):

            def add_scores(epoch: int, logs: dict[str, float]) -> None:
                logs.update({f"val_{name}": score for name, score in scores().items()})

            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=add_scores), *callbacks]
    runs = (lambda: as_run(task), lambda: as_run(task._in_float32()))
    steps = (task._encode, task._batches, task._weighted, task._start, task._finish)
    return Job(task, recipe, examples, *steps, *runs, callbacks)
