"""GPT-2 (Radford et al. 2019)."""

from typing import Any

from keras_transformer_blocks.pretrained.decoders import Family
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.transfer import QUERY_KEY_VALUE

_BLOCK = {
    "self_attention_norm": "ln_1",
    QUERY_KEY_VALUE: "attn.c_attn",
    "self_attention.output_dense": "attn.c_proj",
    "feed_forward_norm": "ln_2",
    "feed_forward.intermediate_dense": "mlp.c_fc",
    "feed_forward.output_dense": "mlp.c_proj",
}


def _options(config: Settings) -> dict[str, Any]:
    config.expect(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    return {
        "hidden_dim": config["n_embd"],
        "num_layers": config["n_layer"],
        "num_heads": config["n_head"],
        "intermediate_dim": config.get("n_inner", 4 * config["n_embd"]),
        "activation": config.activation("activation_function", "gelu_new"),
        "attention_scale": None if config.get("scale_attn_weights", True) else 1.0,
        "position": "learned",
        "max_length": config.get("n_positions", 1024),
        "norm_placement": "pre",
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "tie_embeddings": config.get("tie_word_embeddings", True),
        "dropout": config.get("resid_pdrop", 0.1),
        "attention_dropout": config.get("attn_pdrop", 0.1),
    }


FAMILY = Family(
    ("GPT2LMHeadModel", "GPT2Model"),
    _options,
    _BLOCK,
    base="transformer.",
    blocks="h",
    embedding="wte.weight",
    others={"added_positions": "wpe", "final_norm": "ln_f"},
    has_linear_kernels=False,
)
