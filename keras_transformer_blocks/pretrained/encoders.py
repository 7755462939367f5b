"""An encoder-only checkpoint to the task that suits its head, by its family's record."""

import dataclasses
import io
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_transformer_blocks import tasks
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.activations import get_activation, serialize_activation
from keras_transformer_blocks.pretrained import assembly, sentence_encoders
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.transfer import Layout, Table, Transfer
from keras_transformer_blocks.tasks.base import model_class_of
from keras_transformer_blocks.tasks.task import Task

_POSITIONS = "embeddings.position_embeddings.weight"
_TYPES = "embeddings.token_type_embeddings.weight"
_POOLER, POOLER_FILE = ("pooler.dense.weight", "pooler.dense.bias"), "pooler.npz"  # never used here
_OF_HEADS = {
    "pooling": None,
    "head_activation": None,
    "normalize_head": False,
    "output_bias": False,
}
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

    def fits(self, task: Any) -> bool:
        """Whether it computes what the task's own head does. An embedder's pooling stands apart."""
        wanted: dict[str, Any] = _OF_HEADS | self.options
        own = task.model.get_config()
        if wanted["head_activation"]:
            wanted["head_activation"] = serialize_activation(
                get_activation(wanted["head_activation"])
            )
        is_same = all(own.get(name, usual) == wanted[name] for name, usual in _OF_HEADS.items())
        return isinstance(task, self.task) and (is_same or task.kind == "embed")


@dataclasses.dataclass(frozen=True)
class Family:
    """The tables map a layer's attribute path to its name in the checkpoint."""

    base: str  # begins the tensors' names in some checkpoints
    options: Callable[[Settings], dict[str, Any]]  # of the model, from config.json
    # By transformers' class, from config.json and the options. The first is the bare encoder's.
    heads: Callable[[Settings, dict[str, Any]], dict[str, Head]]
    blocks: str
    block: Table
    output: str  # the masked-language head's last layer, which shares the embedding
    output_bias: tuple[str, ...] = ()  # other names of its bias
    embedding: str = "embeddings.word_embeddings"
    others: dict[str, str] = dataclasses.field(
        default_factory=lambda: {"encoder.input_norm": "embeddings.LayerNorm"}
    )
    relative_bias: str | None = None  # which all blocks share
    first_position: int = 0  # the row of the table that the first token gets
    without_bias: str = "(?!)"  # a pattern of the biases that a checkpoint may lack
    with_biases: dict[str, bool] = dataclasses.field(default_factory=dict)  # settings that add them
    unused: tuple[str, ...] = ()

    def load(self, checkpoint: Checkpoint, prefix: str | None) -> Task:
        options = self.options(checkpoint.config)
        options["max_length"] -= self.first_position
        heads = self.heads(checkpoint.config, options)
        # sentence-transformers uses only the bare encoder.
        is_bare = sentence_encoders.is_one(checkpoint)
        head = heads[next(iter(heads)) if is_bare else checkpoint.config.architecture(*heads)]
        task = _new_task(checkpoint, head, options, prefix)
        model, weights = task.model, checkpoint.weights(self.base)
        weights.without_bias = self.without_bias
        self.transfer(model, weights, head)
        # Type 0's vector goes into each position's, so that `encoder(embedding(ids))` is whole.
        if _TYPES in weights:
            types = weights.take(_TYPES)
            positions = model.encoder.added_positions.embeddings
            positions.assign(positions.numpy() + types[0])
            if model.num_token_types:
                model.embedding_of_types.embeddings.assign(types - types[0])
        if head.task is tasks.TextEmbedder and all(name in weights for name in _POOLER):
            np.savez(kept := io.BytesIO(), *map(weights.take, _POOLER))
            checkpoint.spare_files[POOLER_FILE] = kept.getvalue()
        weights.finish(model, [_COUNTING, *self.unused, *head.unused])
        return task

    def transfer(self, model: Any, weights: Transfer, head: Head) -> None:
        weights.move_table(
            model.embedding.embeddings, *(f"{n}.weight" for n in (self.embedding, self.output))
        )
        if model.num_token_types:
            weights.move([model.embedding_of_types.embeddings], _TYPES, Layout())
        if model.encoder.added_positions is not None:
            layout = Layout(first_row=self.first_position)
            weights.move([model.encoder.added_positions.embeddings], _POSITIONS, layout)
        if self.relative_bias is not None:
            weights.layers(model.encoder.blocks[0], {"self_attention.position": self.relative_bias})
        weights.blocks(model.encoder, self.block, self.blocks)
        weights.layers(model, {**self.others, **head.names})
        if getattr(model, "head_bias", None) is not None:
            weights.move_table(model.head_bias.bias, *self.output_bias, f"{self.output}.bias")

    def write(
        self, task: Any, config: Settings, writer: Any, files: zipfile.ZipFile
    ) -> dict[str, Any]:
        """Give `writer` the tensors. Return the changes to config.json, as for a new head."""
        heads, model = self.heads(config, self.options(config)), task.model
        name = next((name for name, head in heads.items() if head.fits(task)), None)
        if name is None:
            raise UsageError(
                f"its head is none of those that transformers has: {', '.join(heads)}."
            )
        self.transfer(model, writer, heads[name])
        if config.get("type_vocab_size") == 1:
            writer.tensors[_TYPES] = lambda: np.zeros((1, model.hidden_dim), "float32")
        if task.kind == "embed" and POOLER_FILE in files.namelist():
            pooler = np.load(io.BytesIO(files.read(POOLER_FILE)))
            writer.tensors |= {
                n: each.copy for n, each in zip(_POOLER, pooler.values(), strict=True)
            }
        changes = {"architectures": [name], **self.with_biases}
        if labels := getattr(task, "labels", None):
            changes["id2label"] = dict(enumerate(map(str, labels)))
            changes["label2id"] = {str(label): index for index, label in enumerate(labels)}
        if task.kind == "classify" and model.num_classes > 1:
            changes["problem_type"] = f"{model.problem}_classification"
        return changes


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
