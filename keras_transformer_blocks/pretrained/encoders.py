"""An encoder-only checkpoint to the task that suits its head, by its family's record."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained import assembly, sentence_encoders
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.tasks.base import model_class_of
from keras_transformer_blocks.tasks.task import Task

_POSITIONS = "embeddings.position_embeddings.weight"
_TYPES = "embeddings.token_type_embeddings.weight"
_COUNTING = r"embeddings\.(position|token_type)_ids"  # the numbers 0, 1, 2, ...
_PROBLEMS = {
    "single_label_classification": "single_label",
    "multi_label_classification": "multi_label",
    "regression": "regression",
}


@dataclasses.dataclass(frozen=True)
class Head:
    task: type[Task]
    options: dict[str, Any]  # of the model
    names: dict[str, str]  # of its layers
    unused: tuple[str, ...] = ()  # tensors of another head


@dataclasses.dataclass(frozen=True)
class Family:
    """The tables map a layer's attribute path to its name in the checkpoint."""

    base: str  # begins the tensors' names in some checkpoints
    options: Callable[[Settings], dict[str, Any]]  # of the model, from config.json
    # By transformers' class, from config.json and the options. The first is the bare encoder's.
    heads: Callable[[Settings, dict[str, Any]], dict[str, Head]]
    blocks: str
    block: dict[str, str]
    output: str  # the masked-language head's last layer, which shares the embedding
    output_bias: tuple[str, ...] = ()  # other names of its bias
    embedding: str = "embeddings.word_embeddings"
    others: dict[str, str] = dataclasses.field(
        default_factory=lambda: {"encoder.input_norm": "embeddings.LayerNorm"}
    )
    fused: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # in each block
    relative_bias: str | None = None  # which all blocks share
    first_position: int = 0  # the row of the table that the first token gets
    without_bias: str = "(?!)"  # a pattern of the biases that a checkpoint may lack
    unused: tuple[str, ...] = ()

    def load(self, checkpoint: Checkpoint, prefix: str | None) -> Task:
        options = self.options(checkpoint.config)
        options["max_length"] -= self.first_position
        heads = self.heads(checkpoint.config, options)
        # sentence-transformers uses only the bare encoder.
        is_bare = sentence_encoders.is_one(checkpoint)
        head = heads[next(iter(heads)) if is_bare else checkpoint.config.architecture(*heads)]
        task = _new_task(checkpoint, head, options, prefix)
        self._fill(task.model, head, checkpoint.weights(self.base))
        return task

    def _fill(self, model: Any, head: Head, weights: Weights) -> None:
        weights.without_bias = self.without_bias
        tables = (f"{name}.weight" for name in (self.embedding, self.output))
        weights.fill_shared(model.embedding.embeddings, *tables)
        # Type 0's vector goes into each position's, so that `encoder(embedding(ids))` is whole.
        types = (
            weights.take(_TYPES)
            if _TYPES in weights or model.num_token_types
            else np.zeros(1, "float32")
        )
        if model.num_token_types:
            weights.assign(model.embedding_of_types.embeddings, types - types[0], _TYPES)
        if model.encoder.added_positions is not None:
            positions = weights.take(_POSITIONS)[self.first_position :] + types[0]
            weights.assign(model.encoder.added_positions.embeddings, positions, _POSITIONS)
        if self.relative_bias is not None:
            weights.fill(model.encoder.blocks[0], {"self_attention.position": self.relative_bias})
        weights.fill_blocks(model.encoder, self.block, self.blocks)
        for index, block in enumerate(model.encoder.blocks):
            for name, paths in self.fused.items():
                weights.fill_fused(block, paths, f"{self.blocks}.{index}.{name}")
        weights.fill(model, {**self.others, **head.names})
        if getattr(model, "head_bias", None) is not None:
            weights.fill_shared(model.head_bias.bias, *self.output_bias, f"{self.output}.bias")
        weights.finish(model, [_COUNTING, *self.unused, *head.unused])


def _new_task(
    checkpoint: Checkpoint, head: Head, options: dict[str, Any], prefix: str | None
) -> Task:
    """Its model's weights are still to be filled."""
    config, length = checkpoint.config, options["max_length"]
    options, settings = {"position": "learned", **options, **head.options}, {"max_length": length}
    if head.task is tasks.TextEmbedder:
        pooling, settings = sentence_encoders.read_modules(checkpoint, length, prefix)
        options |= pooling
    else:
        assembly.refuse_prefix(prefix, head.task.kind)
    if head.task in (tasks.TextClassifier, tasks.TextTagger):
        settings["labels"] = _labels(config)
        options["num_classes"] = len(settings["labels"])
    if head.task is tasks.TextClassifier:
        options["problem"] = _problem(config, options["num_classes"])
        if options["num_classes"] == 1 and sentence_encoders.has_sigmoid(checkpoint):
            options["problem"], settings["sigmoid"] = "multi_label", True  # it learns a logit
    tokenizer = read_tokenizer(checkpoint, config["vocab_size"])
    model = model_class_of(head.task)(
        tokenizer.vocabulary_size,
        normalize_input=True,
        padding_id=tokenizer.padding_id,
        fine_tuning_rate=assembly.usual_rate(options["hidden_dim"]),
        dtype="float32",
        **options,
    )
    return head.task(model, tokenizer, **settings)


def _labels(config: Settings) -> list[str]:
    count = config.get("num_labels", 2)
    names = config.get("id2label", {str(index): f"LABEL_{index}" for index in range(count)})
    return [config.part(names)[str(index)] for index in range(len(names))]


def _problem(config: Settings, outputs: int) -> str:
    """A reranker has one output, and does not say what it learned from."""
    usual = "regression" if outputs == 1 else "single_label_classification"
    problem = _PROBLEMS[config.one_of("problem_type", _PROBLEMS, usual)]
    if problem == "regression" and outputs > 1:
        raise config.refusal("problem_type", f"a regression has one output here, not {outputs}")
    return "regression" if outputs == 1 and problem == "single_label" else problem
