"""GPT-NeoX (Black et al. 2022), the form of Pythia."""

from typing import Any

from keras_transformer_blocks.pretrained.decoders import Family, rope_of, rotary
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.transfer import QUERY_KEY_VALUE

_BLOCK = {
    "self_attention_norm": "input_layernorm",
    QUERY_KEY_VALUE: "attention.query_key_value",
    "self_attention.output_dense": "attention.dense",
    "feed_forward_norm": "post_attention_layernorm",
    "feed_forward.intermediate_dense": "mlp.dense_h_to_4h",
    "feed_forward.output_dense": "mlp.dense_4h_to_h",
}


def _options(config: Settings) -> dict[str, Any]:
    config.expect(attention_bias=True)
    width, heads = config["hidden_size"], config["num_attention_heads"]
    older = config.get("rotary_emb_base", 10_000.0), config.get("rotary_pct", 0.25)
    return {
        "hidden_dim": width,
        "num_layers": config["num_hidden_layers"],
        "num_heads": heads,
        "intermediate_dim": config["intermediate_size"],
        "activation": config.activation("hidden_act", "gelu"),
        "position": rotary(rope_of(config), width // heads, *older),
        "norm_placement": "pre",
        "parallel": config.get("use_parallel_residual", True),
        "epsilon": config.get("layer_norm_eps", 1e-5),
        "tie_embeddings": config.get("tie_word_embeddings", False),
        "dropout": config.get("hidden_dropout", 0.0),
        "attention_dropout": config.get("attention_dropout", 0.0),
    }


FAMILY = Family(
    ("GPTNeoXForCausalLM",),
    _options,
    _BLOCK,
    base="gpt_neox.",
    embedding="embed_in.weight",
    output="embed_out.weight",
    others={"final_norm": "final_layer_norm"},
    fuses_by_head=True,
)
