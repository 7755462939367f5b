"""DistilBERT (Sanh et al. 2019)."""

from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.encoders import Family, Head
from keras_transformer_blocks.pretrained.settings import Settings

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


def _heads(_: Settings, options: dict[str, Any]) -> dict[str, Head]:
    return {
        "DistilBertModel": Head(tasks.TextEmbedder, {}, {}, unused=("vocab_.*",)),
        "DistilBertForMaskedLM": Head(
            tasks.MaskFiller,
            {"head_activation": options["activation"], "output_bias": True},
            {"head_hidden": "vocab_transform", "head_norm": "vocab_layer_norm"},
        ),
        "DistilBertForSequenceClassification": Head(
            tasks.TextClassifier,
            {"pooling": "first", "head_activation": "relu"},
            {"head_hidden": "pre_classifier", "head": "classifier"},
        ),
        "DistilBertForTokenClassification": Head(tasks.TextTagger, {}, {"head": "classifier"}),
    }


FAMILY = Family("distilbert.", _options, _heads, "transformer.layer", _BLOCK, "vocab_projector")
