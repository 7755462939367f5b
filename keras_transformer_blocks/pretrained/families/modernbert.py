"""ModernBERT (Warner et al. 2024): pre-norm, rotary, with local blocks between global ones."""

from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.encoders import Family, Head
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.transfer import QUERY_KEY_VALUE

_BLOCK = {
    QUERY_KEY_VALUE: "attn.Wqkv",
    "self_attention.output_dense": "attn.Wo",
    "self_attention_norm": "attn_norm",
    ("feed_forward.intermediate_dense", "feed_forward.linear_dense"): "mlp.Wi",
    "feed_forward.output_dense": "mlp.Wo",
    "feed_forward_norm": "mlp_norm",
}
_GATED = {"gelu": "geglu", "gelu_pytorch_tanh": "geglu_approximate", "silu": "swiglu"}
_POOLINGS = {"cls": "first", "mean": "mean"}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def _wavelength(config: Settings, kind: str, older_name: str, usual: float) -> float:
    rope = config.part(config.get("rope_parameters", {}).get(kind))
    rope.expect(rope_type="default")
    return float(rope.get("rope_theta", config.get(older_name, usual)))


def _global_every(config: Settings) -> int:
    count, kinds = config["num_hidden_layers"], config.get("layer_types")
    if kinds is None:
        return config.get("global_attn_every_n_layers", 3)
    for every in range(1, count + 1):
        if kinds == [_LOCAL if index % every else _GLOBAL for index in range(count)]:
            return every
    raise config.refusal("layer_types", "global blocks must be evenly spaced, from the first on")


def _options(config: Settings) -> dict[str, Any]:
    config.expect(mlp_bias=config.get("attention_bias", False), rope_scaling=None)
    return {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "intermediate_dim": config["intermediate_size"],
        "activation": _GATED[config.one_of("hidden_activation", _GATED, "gelu")],
        "use_bias": config.get("attention_bias", False),
        "norm_placement": "pre",
        "normalize_first": False,
        "epsilon": config.get("norm_eps", 1e-5),
        "position": "rotary",
        "max_length": config.get("max_position_embeddings", 8192),
        "max_wavelength": _wavelength(config, _LOCAL, "local_rope_theta", 10_000),
        "global_max_wavelength": _wavelength(config, _GLOBAL, "global_rope_theta", 160_000),
        "global_every": _global_every(config),
        "sliding_window": config.get("local_attention", 128) // 2 + 1,  # it counts both sides
        "dropout": config.get("embedding_dropout", 0.0),
        "attention_dropout": config.get("attention_dropout", 0.0),
        "activation_dropout": config.get("mlp_dropout", 0.0),
    }


def _heads(config: Settings, _: dict[str, Any]) -> dict[str, Head]:
    hidden = {"head_activation": config.activation("classifier_activation", "gelu")}
    names = {"head_hidden": "head.dense", "head_norm": "head.norm"}
    labeling, classes = {**hidden, "normalize_head": True}, {**names, "head": "classifier"}
    pooling = _POOLINGS[config.one_of("classifier_pooling", _POOLINGS, "cls")]
    return {
        "ModernBertModel": Head(tasks.TextEmbedder, {}, {}, unused=(r"(head|decoder)\..*",)),
        "ModernBertForMaskedLM": Head(
            tasks.MaskFiller, {**hidden, "output_bias": config.get("decoder_bias", True)}, names
        ),
        "ModernBertForSequenceClassification": Head(
            tasks.TextClassifier, {**labeling, "pooling": pooling}, classes
        ),
        "ModernBertForTokenClassification": Head(tasks.TextTagger, labeling, classes),
    }


FAMILY = Family(
    "model.",
    _options,
    _heads,
    "layers",
    _BLOCK,
    output="decoder",
    embedding="embeddings.tok_embeddings",
    others={"encoder.input_norm": "embeddings.norm", "encoder.final_norm": "final_norm"},
    without_bias=r"(.*norm|head\.dense)\.bias",
    with_biases={"norm_bias": True, "classifier_bias": True},
)
