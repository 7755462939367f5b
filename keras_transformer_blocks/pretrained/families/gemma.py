"""The text model of Gemma 3 (Gemma Team 2025), with local blocks between its global ones."""

from typing import Any

from keras_transformer_blocks.layers import Decoder, DecoderBlock
from keras_transformer_blocks.pretrained.decoders import Family, rotary
from keras_transformer_blocks.pretrained.families import llama
from keras_transformer_blocks.pretrained.settings import Settings

_NORMS = {
    "self_attention_norm.norm": "input_layernorm",
    "self_attention_norm.output_norm": "post_attention_layernorm",
    "feed_forward_norm.norm": "pre_feedforward_layernorm",
    "feed_forward_norm.output_norm": "post_feedforward_layernorm",
}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def _options(config: Settings) -> dict[str, Any]:
    config.expect(final_logit_softcapping=None, attn_logit_softcapping=None)
    config.expect(use_bidirectional_attention=False, hidden_activation="gelu_pytorch_tanh")
    shared: dict[str, Any] = llama.block_options(config, head_dim=256) | {
        "activation": "geglu_approximate",
        "attention_scale": config.get("query_pre_attn_scalar", 256) ** -0.5,
        "qk_norm": "rms",
        "normalize_output": True,
        "cross_attention": False,
        "dtype": "float32",
    }
    count, every = config["num_hidden_layers"], config.get("sliding_window_pattern", 6)
    kinds = config.get(
        "layer_types", [_LOCAL if n % every else _GLOBAL for n in range(1, count + 1)]
    )
    if len(kinds) != count or set(kinds) - {_GLOBAL, _LOCAL}:
        raise config.refusal("layer_types", f"each block's must be {_GLOBAL} or {_LOCAL}")

    def block(kind: str) -> DecoderBlock:
        rope = config.get("rope_parameters", {}).get(kind) or {}
        if kind == _GLOBAL:
            rope, window = rope | config.get("rope_scaling", {}), None
            wavelength = config.get("rope_theta", 1_000_000.0)
        else:
            window = config.get("sliding_window", 4096)
            wavelength = config.get("rope_local_base_freq", 10_000.0)
        position = rotary(config.part(rope), shared["head_dim"], wavelength)
        return DecoderBlock(**shared, position=position, sliding_window=window)

    return {
        "hidden_dim": config["hidden_size"],
        "decoder": Decoder(blocks=list(map(block, kinds)), dtype="float32"),
        "scale_embeddings": True,
        "tie_embeddings": config.get("tie_word_embeddings", True),
    }


FAMILY = Family(
    ("Gemma3ForCausalLM",), _options, llama.PROJECTIONS | llama.HEAD_NORMS | _NORMS, gain_offset=1.0
)
