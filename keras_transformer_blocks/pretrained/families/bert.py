"""BERT (Devlin et al. 2019), and the sentence encoders of its form."""

from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.encoders import Family, Head
from keras_transformer_blocks.pretrained.settings import Settings

BLOCK = {
    "self_attention.query_dense": "attention.self.query",
    "self_attention.key_dense": "attention.self.key",
    "self_attention.value_dense": "attention.self.value",
    "self_attention.output_dense": "attention.output.dense",
    "self_attention_norm": "attention.output.LayerNorm",
    "feed_forward.intermediate_dense": "intermediate.dense",
    "feed_forward.output_dense": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
POOLER = r"pooler\..*"  # unused where it feeds no classifier


def options(config: Settings, usual_types: int = 2) -> dict[str, Any]:
    config.expect(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
    types = config.get("type_vocab_size", usual_types)
    return {
        "num_token_types": types if types > 1 else None,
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


def _heads(_: Settings, options: dict[str, Any]) -> dict[str, Head]:
    transform = "cls.predictions.transform"
    fill_mask = Head(
        tasks.MaskFiller,
        {"head_activation": options["activation"], "output_bias": True},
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


FAMILY = Family(
    "bert.",
    options,
    _heads,
    "encoder.layer",
    BLOCK,
    output="cls.predictions.decoder",
    output_bias=("cls.predictions.bias",),
    unused=(POOLER, r"cls\.seq_relationship\..*"),  # next-sentence prediction
)
