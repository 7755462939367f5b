"""GPT-2 (Radford et al. 2019)."""

from typing import Any

from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.weights import QUERY_KEY_VALUE
from keras_transformer_blocks.tasks import TextGenerator

_BLOCK = {
    "self_attention_norm": "ln_1",
    "self_attention.output_dense": "attn.c_proj",
    "feed_forward_norm": "ln_2",
    "feed_forward.intermediate_dense": "mlp.c_fc",
    "feed_forward.output_dense": "mlp.c_proj",
}
_STORED_MASKS = r"h\.\d+\.attn\.(masked_)?bias"


def _options(config: Settings) -> dict[str, Any]:
    config.architecture("GPT2LMHeadModel", "GPT2Model")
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


def load(checkpoint: Checkpoint, prefix: str | None) -> TextGenerator:
    assembly.refuse_prefix(prefix, TextGenerator.kind)
    options, tokenizer = _options(checkpoint.config), assembly.decoder_only_tokenizer(checkpoint)
    defaults = generation.default_options(checkpoint, tokenizer.padding_id, has_encoder=False)
    weights = checkpoint.weights("transformer.")
    model = assembly.writing_model(CausalLM, options, tokenizer, weights, ["wte.weight"])
    weights.fill(model.decoder, {"added_positions": "wpe", "final_norm": "ln_f"})
    weights.fill_blocks(model.decoder, _BLOCK, "h", transposed=False)
    for index, block in enumerate(model.decoder.blocks):
        weights.fill_fused(block, QUERY_KEY_VALUE, f"h.{index}.attn.c_attn", transposed=False)
    weights.finish(model, unused=[_STORED_MASKS])
    return TextGenerator(model, tokenizer, default_options=defaults)
