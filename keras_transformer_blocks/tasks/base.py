"""What a task is: a model, a tokenizer, and the hooks through which a kind of task differs."""

import abc
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.errors import check_known_options, invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.text.framing import encode_sentences
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import GROWTH

Outputs = dict[str, tf.Tensor]
WARMUP_TEXTS = ["Hello.", "A short sentence, and a few words more, warm the model up."]


class Arguments(NamedTuple):
    """What a new task needs for its examples."""

    options: Mapping[str, Any] = {}  # of its model
    settings: Mapping[str, Any] = {}  # of the task
    reuses_head: bool = False  # Then the other two are only changes to those of its start.


class BaseTask(abc.ABC):
    """`Task` adds the public methods. A kind of task sets the attributes, and gives the hooks."""

    kind: ClassVar[str]
    _model_class: ClassVar[type[Any]]
    _plan: ClassVar[Plan] = Plan()  # its defaults for training
    _usual_length: ClassVar[int] = 256
    _vocabulary_growth: ClassVar[float] = GROWTH
    _known_options: ClassVar[Mapping[str, Any]] = {}  # of `predict` and `export`, with defaults
    _settings: ClassVar[tuple[str, ...]] = ()  # constructor arguments and attributes to be stored
    # Attributes that belong to the trained weights. Each is None, or of a class that has `save`,
    # `load` and a `file_suffix`.
    _parts: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, model: Any, tokenizer: Tokenizer, *, max_length: int | None = None) -> None:
        if not isinstance(model, self._model_class):
            raise mistake(
                "model",
                f"{type(self).__name__} needs a {self._model_class.__name__} as its `model`; got "
                f"{type(model).__name__}.",
            )
        self.model: Any = model
        self.tokenizer = tokenizer
        self.history: list[dict[str, float]] = []  # of the last `fit`
        # For checkpoints: how it was made, as far as that leaves no trace in the model's config
        self.made_with: dict[str, Any] = {}
        # Those that apply of the imported `checkpoint`, its `revision` and the `parent` run
        self.origin: dict[str, str] = {}
        self._loaded_from: str | None = None
        self._saved_by: str | None = None  # the package's version
        limit = model.position_limit
        if max_length is None:
            max_length = min(self._usual_length, limit or self._usual_length)
        self.max_length = checks.check_count("max_length", max_length, tokenizer.frame_size + 1)
        if limit is not None and self.max_length > limit:
            raise invalid("max_length", f"is more than the model's {limit} learned positions.")
        self._check_tokenizer(tokenizer, model.vocabulary_size, "input")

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

    @classmethod
    @abc.abstractmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Any]:
        """Each in one plain form, and of a bounded size where a text may be huge."""

    @classmethod
    def _texts_of(cls, example: Any) -> Iterable[str]:
        """What the tokenizer learns from."""
        return [example] if isinstance(example, str) else example

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Any], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        """For a new task. `start` is a trained one of this kind, or None.

        The setting `max_length` may be any of `lengths`, and is by default the first.
        """
        return Arguments(reuses_head=start is not None)

    def _adapt_to(self, examples: Iterable[Any], given: Mapping[str, Any] | None) -> None:  # noqa: B027
        """Finish a new task. `given` are the model's options, or None if it is a trained one's."""

    @abc.abstractmethod
    def _encode(self, chunks: Iterator[list[Any]]) -> Iterator[IdColumns]:
        """The ids to keep for each chunk of checked examples."""

    @abc.abstractmethod
    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        """The model's inputs and labels, from those ids."""

    @contextlib.contextmanager
    def _during_fit(self, trainer: Trainer, ids: list[Sequences], held: Any) -> Iterator[None]:
        """Around a run's steps, for the task's extras. `held` are any validation examples."""
        yield

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """What `_run` and `_signatures` get for a caller's options."""
        check_known_options(type(self).__name__, options, self._known_options)
        return {**self._known_options, **options}

    @abc.abstractmethod
    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        """For `predict` and the export. No row's content may fail an op, or change another row."""

    @abc.abstractmethod
    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        """Those of its export, by name."""

    def _ids_read(self, text: str) -> list[int]:
        """The model's input for one text. An over-long one has more than `max_length` ids."""
        prefix = getattr(self, "prefix", "")
        return encode_sentences(self.tokenizer, [text], self.max_length + 1, prefix)[0]


def model_class_of(kind: type[BaseTask]) -> type[Any]:
    return kind._model_class
