"""DistilBERT (Sanh et al. 2019)."""

from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.encoders import Head, choose_head, new_task
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.tasks.task import Task

_INPUT = {
    "encoder.added_positions": "embeddings.position_embeddings",
    "encoder.input_norm": "embeddings.LayerNorm",
}
_BLOCK = {
    "self_attention.query_dense": "attention.q_lin",
    "self_attention.key_dense": "attention.k_lin",
    "self_attention.value_dense": "attention.v_lin",
    "self_attention.output_dense": "attention.out_lin",
    "self_attention_norm": "sa_layer_norm",
    "feed_forward.intermediate_dense": "ffn.lin1",
    "feed_forward.output_dense": "ffn.lin2",
    "feed_forward_norm": "output_layer_norm",
}


def _options(config: Settings) -> dict[str, Any]:
    return {
        "hidden_dim": config["dim"],
        "num_layers": config["n_layers"],
        "num_heads": config["n_heads"],
        "intermediate_dim": config["hidden_dim"],
        "activation": config.activation("activation", "gelu"),
        "max_length": config.get("max_position_embeddings", 512),
        "epsilon": 1e-12,
        "dropout": config.get("dropout", 0.1),
        "attention_dropout": config.get("attention_dropout", 0.1),
    }


def _heads(activation: str) -> dict[str, Head]:
    return {
        "DistilBertModel": Head(tasks.TextEmbedder, {}, {}, unused=("vocab_.*",)),
        "DistilBertForMaskedLM": Head(
            tasks.MaskFiller,
            {"head_activation": activation, "output_bias": True},
            {
                "head_hidden": "vocab_transform",
                "head_norm": "vocab_layer_norm",
                "head_bias": "vocab_projector",
            },
        ),
        "DistilBertForSequenceClassification": Head(
            tasks.TextClassifier,
            {"pooling": "first", "head_activation": "relu"},
            {"head_hidden": "pre_classifier", "head": "classifier"},
        ),
        "DistilBertForTokenClassification": Head(tasks.TextTagger, {}, {"head": "classifier"}),
    }


def load(checkpoint: Checkpoint, prefix: str | None) -> Task:
    options = _options(checkpoint.config)
    head = choose_head(checkpoint, _heads(options["activation"]))
    task = new_task(checkpoint, head, options, prefix)
    model, weights = task.model, checkpoint.weights("distilbert.")
    weights.fill_shared(
        model.embedding.embeddings, "embeddings.word_embeddings.weight", "vocab_projector.weight"
    )
    weights.fill_blocks(model.encoder, _BLOCK, "transformer.layer")
    weights.fill(model, {**_INPUT, **head.names})
    weights.finish(model, unused=[r"embeddings\.position_ids", *head.unused])
    return task
