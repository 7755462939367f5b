"""Llama (Touvron et al. 2023), as SmolLM2 uses it."""

from typing import Any

from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.tasks import TextGenerator

_BLOCK = {
    "self_attention_norm": "input_layernorm",
    "self_attention.query_dense": "self_attn.q_proj",
    "self_attention.key_dense": "self_attn.k_proj",
    "self_attention.value_dense": "self_attn.v_proj",
    "self_attention.output_dense": "self_attn.o_proj",
    "feed_forward_norm": "post_attention_layernorm",
    "feed_forward.intermediate_dense": "mlp.gate_proj",
    "feed_forward.linear_dense": "mlp.up_proj",
    "feed_forward.output_dense": "mlp.down_proj",
}
_STORED_FREQUENCIES = r".*rotary_emb\.inv_freq"


def _max_wavelength(config: Settings) -> float:
    config.expect(rope_scaling=None, rope_interleaved=False, partial_rotary_factor=1)
    rotary = config.part(config.get("rope_parameters"))  # where transformers 5 keeps them
    rotary.expect(rope_type="default", partial_rotary_factor=1)
    return rotary.get("rope_theta", config.get("rope_theta", 10000.0))


def _options(config: Settings) -> dict[str, Any]:
    config.architecture("LlamaForCausalLM")
    config.one_of("hidden_act", ["silu", "swish"], "silu")
    use_bias = config.get("attention_bias", False)
    if config.get("mlp_bias", False) != use_bias:
        raise config.refusal("attention_bias", "it must be the same as `mlp_bias`")
    return {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "num_key_value_heads": config.get("num_key_value_heads"),
        "head_dim": config.get("head_dim"),
        "intermediate_dim": config["intermediate_size"],
        "activation": "swiglu",
        "position": "rotary",
        "max_wavelength": _max_wavelength(config),
        "use_bias": use_bias,
        "norm_placement": "pre",
        "normalization": "rms",
        "epsilon": config.get("rms_norm_eps", 1e-6),
        "tie_embeddings": config.get("tie_word_embeddings", False),
        "attention_dropout": config.get("attention_dropout", 0.0),
    }


def load(checkpoint: Checkpoint, prefix: str | None) -> TextGenerator:
    assembly.refuse_prefix(prefix, TextGenerator.kind)
    options, tokenizer = _options(checkpoint.config), assembly.decoder_only_tokenizer(checkpoint)
    defaults = generation.default_options(checkpoint, tokenizer.padding_id, has_encoder=False)
    weights = checkpoint.weights("model.")
    model = assembly.writing_model(CausalLM, options, tokenizer, weights, ["embed_tokens.weight"])
    weights.fill_blocks(model.decoder, _BLOCK, "layers")
    weights.fill(model.decoder, {"final_norm": "norm"})
    weights.finish(model, unused=[_STORED_FREQUENCIES])
    return TextGenerator(
        model,
        tokenizer,
        max_length=checkpoint.config.get("max_position_embeddings", 2048),
        default_options=defaults,
    )
