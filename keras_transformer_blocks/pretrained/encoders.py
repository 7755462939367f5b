"""The task that an encoder-only checkpoint becomes, by its head."""

import dataclasses
from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained import assembly, sentence_encoders
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.tasks.task import Task, traits_of


@dataclasses.dataclass(frozen=True)
class Head:
    task: type[Task]
    options: dict[str, Any]  # of the model
    names: dict[str, str]  # of its layers
    unused: tuple[str, ...] = ()  # tensors of another head


def new_task(
    checkpoint: Checkpoint, head: Head, options: dict[str, Any], prefix: str | None
) -> Task:
    """Its model's weights are still to be filled."""
    config, length = checkpoint.config, options["max_length"]
    options, settings = {**options, **head.options}, {"max_length": length}
    if head.task is tasks.TextEmbedder:
        pooling, settings = sentence_encoders.read_modules(checkpoint, length, prefix)
        options |= pooling
    else:
        assembly.refuse_prefix(prefix, head.task.kind)
    if head.task in (tasks.TextClassifier, tasks.TextTagger):
        settings["labels"] = _labels(config)
        options["num_classes"] = len(settings["labels"])
    tokenizer = read_tokenizer(checkpoint, config["vocab_size"])
    model = traits_of(head.task).model(
        tokenizer.vocabulary_size,
        position="learned",
        normalize_input=True,
        padding_id=tokenizer.padding_id,
        fine_tuning_rate=assembly.usual_rate(options["hidden_dim"]),
        dtype="float32",
        **options,
    )
    return head.task(model, tokenizer, **settings)


def choose_head(checkpoint: Checkpoint, heads: dict[str, Head]) -> Head:
    """The first of `heads` is the bare encoder's, which is all that sentence-transformers uses."""
    if sentence_encoders.is_one(checkpoint):
        return next(iter(heads.values()))
    return heads[checkpoint.config.architecture(*heads)]


def _labels(config: Settings) -> list[str]:
    config.expect(problem_type="single_label_classification")
    count = config.get("num_labels", 2)
    names = config.get("id2label", {str(index): f"LABEL_{index}" for index in range(count)})
    if len(names) < 2:
        raise config.refusal(
            "id2label", "one output, as a reranker has, is a score and not a label"
        )
    return [config.part(names)[str(index)] for index in range(len(names))]
