"""BERT (Devlin et al. 2019), and the sentence encoders of its form."""

from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.encoders import Head, choose_head, new_task
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.tasks.task import Task

_BLOCK = {
    "self_attention.query_dense": "attention.self.query",
    "self_attention.key_dense": "attention.self.key",
    "self_attention.value_dense": "attention.self.value",
    "self_attention.output_dense": "attention.output.dense",
    "self_attention_norm": "attention.output.LayerNorm",
    "feed_forward.intermediate_dense": "intermediate.dense",
    "feed_forward.output_dense": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
# The pooler, where it feeds no classifier; next-sentence prediction; the numbers 0, 1, 2, ...
_UNUSED = [r"pooler\..*", r"cls\.seq_relationship\..*", r"embeddings\.(position|token_type)_ids"]


def _options(config: Settings) -> dict[str, Any]:
    config.expect(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    return {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "intermediate_dim": config["intermediate_size"],
        "activation": config.activation("hidden_act", "gelu"),
        "max_length": config.get("max_position_embeddings", 512),
        "epsilon": config.get("layer_norm_eps", 1e-12),
        "dropout": config.get("hidden_dropout_prob", 0.1),
        "attention_dropout": config.get("attention_probs_dropout_prob", 0.1),
    }


def _heads(activation: str) -> dict[str, Head]:
    transform = "cls.predictions.transform"
    fill_mask = Head(
        tasks.MaskFiller,
        {"head_activation": activation, "output_bias": True},
        {"head_hidden": f"{transform}.dense", "head_norm": f"{transform}.LayerNorm"},
    )
    return {
        "BertModel": Head(tasks.TextEmbedder, {}, {}, unused=(r"cls\.predictions\..*",)),
        "BertForMaskedLM": fill_mask,
        "BertForPreTraining": fill_mask,
        "BertForSequenceClassification": Head(
            tasks.TextClassifier,
            {"pooling": "first", "head_activation": "tanh"},
            {"head_hidden": "pooler.dense", "head": "classifier"},
        ),
        "BertForTokenClassification": Head(tasks.TextTagger, {}, {"head": "classifier"}),
    }


def load(checkpoint: Checkpoint, prefix: str | None) -> Task:
    options = _options(checkpoint.config)
    head = choose_head(checkpoint, _heads(options["activation"]))
    task = new_task(checkpoint, head, options, prefix)
    model, weights = task.model, checkpoint.weights("bert.")
    output = "cls.predictions.decoder"
    weights.fill_shared(
        model.embedding.embeddings, "embeddings.word_embeddings.weight", f"{output}.weight"
    )
    # Every token of a single text has type 0, so that type's vector goes into each position's.
    table = "embeddings.position_embeddings.weight"
    positions = weights.take(table) + weights.take("embeddings.token_type_embeddings.weight")[0]
    weights.assign(model.encoder.added_positions.embeddings, positions, table)
    weights.fill_blocks(model.encoder, _BLOCK, "encoder.layer")
    weights.fill(model, {"encoder.input_norm": "embeddings.LayerNorm", **head.names})
    if head.task is tasks.MaskFiller:
        weights.fill_shared(model.head_bias.bias, "cls.predictions.bias", f"{output}.bias")
    weights.finish(model, [*_UNUSED, *head.unused])
    return task
