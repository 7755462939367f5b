"""Making a task for some examples: from nothing, or from a trained one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models.base import dropouts_of, pace_of
from keras_transformer_blocks.models.copying import check_weights_carry_over, copy_model
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.tasks import inputs
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.vocabulary import learn_vocabulary
from keras_transformer_blocks.training.rising_dropout import RisingDropout

if TYPE_CHECKING:
    from keras_transformer_blocks.tasks.task import Task

SomeTask = TypeVar("SomeTask", bound="Task")
_FINE_TUNING_SHARE = 0.25  # of the rate from scratch, for a model that was trained here


def from_nothing(
    kind: type[SomeTask],
    examples: Iterable[Any],
    preset: str,
    vocabulary_size: int | None,
    max_length: int | None,
    model_options: dict[str, Any],
) -> SomeTask:
    examples = inputs.repeatable(examples)
    length = kind._recipe.max_length if max_length is None else max_length
    checks.check_count("max_length", length, minimum=2)
    options, settings = kind._for_examples(kind._checked_examples(examples))
    texts = (text for each in kind._checked_examples(examples) for text in kind._texts_of(each))
    growth = kind._recipe.vocabulary_growth
    tokenizer = SentencePieceTokenizer(learn_vocabulary(texts, vocabulary_size, growth))
    if model_options.get("position") == "learned":
        options["max_length"] = length
    options = {**options, **kind._for_length(length), **model_options}
    model = kind._model_kind.from_preset(
        preset, vocabulary_size=tokenizer.vocabulary_size, **options
    )
    task = kind(model, tokenizer, max_length=length, **settings)
    if kind._recipe.for_model(model).has_rising_dropout and "dropout" not in model_options:
        task._rising_dropout = RisingDropout(model, dropouts_of(model))
    task._made_with = {"preset": preset, "vocabulary_size": vocabulary_size}
    return task


def from_trained(
    kind: type[SomeTask],
    start: "Task",
    examples: Iterable[Any],
    max_length: int | None,
    lora_rank: int | None,
    model_options: dict[str, Any],
) -> SomeTask:
    check_weights_carry_over(start.model, model_options)
    if start.model.fine_tuning_rate is None:
        rate = _FINE_TUNING_SHARE * pace_of(start.model).peak_rate
        model_options = {"fine_tuning_rate": rate, **model_options}
    if lora_rank is not None:  # adapters are too small to need dropout, which slows them
        model_options = {**dict.fromkeys(DROPOUTS, 0.0), **model_options}
    length = start.max_length if max_length is None else max_length
    options, settings = kind._for_examples(kind._checked_examples(examples))
    own = start._settings()
    if isinstance(start, kind) and all(set(v) <= set(own[k]) for k, v in settings.items()):
        if start.model.options.sliding_window == start.max_length:
            model_options = {**kind._for_length(length), **model_options}
        model, settings = copy_model(start.model, **model_options), own
    elif issubclass(kind._model_kind, EncoderOnly) and isinstance(start.model, EncoderOnly):
        model = kind._model_kind.from_encoder(start.model, **{**options, **model_options})
    else:
        raise ValueError(
            f"A run for {start.kind} cannot start one for {kind.kind}. Start from the same "
            "task, or carry an encoder among fill-mask, classify, tag and embed."
        )
    if lora_rank is not None:
        model.enable_lora(lora_rank)
    arguments: dict[str, Any] = {**start._tokenizers(), **settings, "max_length": length}
    return kind(model, **arguments)
