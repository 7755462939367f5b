"""Llama (Touvron et al. 2023), and the families of its form: Mistral, Qwen2 and Qwen3."""

from typing import Any

from keras_transformer_blocks.pretrained.decoders import Family, rope_of, rotary
from keras_transformer_blocks.pretrained.settings import Settings

PROJECTIONS = {
    "self_attention.query_dense": "self_attn.q_proj",
    "self_attention.key_dense": "self_attn.k_proj",
    "self_attention.value_dense": "self_attn.v_proj",
    "self_attention.output_dense": "self_attn.o_proj",
    "feed_forward.intermediate_dense": "mlp.gate_proj",
    "feed_forward.linear_dense": "mlp.up_proj",
    "feed_forward.output_dense": "mlp.down_proj",
}
HEAD_NORMS = {
    "self_attention.query_norm": "self_attn.q_norm",
    "self_attention.key_norm": "self_attn.k_norm",
}
_BLOCK = {
    **PROJECTIONS,
    "self_attention_norm": "input_layernorm",
    "feed_forward_norm": "post_attention_layernorm",
}


def block_options(config: Settings, head_dim: int | None = None) -> dict[str, Any]:
    """Those that Gemma has too. `head_dim` is a family's default."""
    use_bias = config.get("attention_bias", False)
    if config.get("mlp_bias", False) != use_bias:
        raise config.refusal("attention_bias", "it must be the same as `mlp_bias`")
    heads = config["num_attention_heads"]
    return {
        "num_heads": heads,
        "num_key_value_heads": config.get("num_key_value_heads"),
        "head_dim": config.get("head_dim", head_dim or config["hidden_size"] // heads),
        "intermediate_dim": config["intermediate_size"],
        "use_bias": use_bias,
        "norm_placement": "pre",
        "normalization": "rms",
        "epsilon": config.get("rms_norm_eps", 1e-6),
        "attention_dropout": config.get("attention_dropout", 0.0),
    }


def _options(config: Settings, head_dim: int | None = None) -> dict[str, Any]:
    config.one_of("hidden_act", ["silu", "swish"], "silu")
    config.expect(rope_interleaved=False, partial_rotary_factor=1, use_sliding_window=False)
    config.expect(layer_types=["full_attention"] * config["num_hidden_layers"])
    own, rope = block_options(config, head_dim), rope_of(config)
    rope.expect(partial_rotary_factor=1)
    return own | {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "activation": "swiglu",
        "position": rotary(rope, own["head_dim"], config.get("rope_theta", 10_000.0)),
        "tie_embeddings": config.get("tie_word_embeddings", False),
    }


def _of_mistral(config: Settings) -> dict[str, Any]:
    usual = None if "sliding_window" in config.nulls else 4096
    return _options(config) | {"sliding_window": config.get("sliding_window", usual)}


FAMILY = Family(("LlamaForCausalLM",), _options, _BLOCK)
MISTRAL = Family(("MistralForCausalLM",), _of_mistral, _BLOCK)
QWEN2 = Family(("Qwen2ForCausalLM",), lambda own: _options(own) | {"use_bias": "qkv"}, _BLOCK)
QWEN3 = Family(
    ("Qwen3ForCausalLM",), lambda own: _options(own, 128) | {"qk_norm": "rms"}, _BLOCK | HEAD_NORMS
)
