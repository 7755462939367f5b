"""BART (Lewis et al. 2020)."""

from typing import Any

from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.transfer import Layout, Transfer
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.tasks import Translator
from keras_transformer_blocks.text.imported import ImportedTokenizer

_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_ENCODER_BLOCK = {
    "self_attention.query_dense": "self_attn.q_proj",
    "self_attention.key_dense": "self_attn.k_proj",
    "self_attention.value_dense": "self_attn.v_proj",
    "self_attention.output_dense": "self_attn.out_proj",
    "self_attention_norm": "self_attn_layer_norm",
    "feed_forward.intermediate_dense": "fc1",
    "feed_forward.output_dense": "fc2",
    "feed_forward_norm": "final_layer_norm",
}
_DECODER_BLOCK = {
    **_ENCODER_BLOCK,
    "cross_attention.query_dense": "encoder_attn.q_proj",
    "cross_attention.key_dense": "encoder_attn.k_proj",
    "cross_attention.value_dense": "encoder_attn.v_proj",
    "cross_attention.output_dense": "encoder_attn.out_proj",
    "cross_attention_norm": "encoder_attn_layer_norm",
}
_OUTPUT_BIAS = "final_logits_bias"


def shared_options(config: Settings) -> dict[str, Any]:
    """Those that Marian has too."""
    config.expect(
        decoder_attention_heads=config["encoder_attention_heads"],
        decoder_ffn_dim=config["encoder_ffn_dim"],
        normalize_before=False,
        add_final_layer_norm=False,
    )
    return {
        "hidden_dim": config["d_model"],
        "num_layers": config["encoder_layers"],
        "num_decoder_layers": config["decoder_layers"],
        "num_heads": config["encoder_attention_heads"],
        "intermediate_dim": config["encoder_ffn_dim"],
        "activation": config.activation("activation_function", "gelu"),
        "scale_embeddings": config.get("scale_embedding", False),
        "tie_embeddings": config.get("tie_word_embeddings", True),
        "dropout": config.get("dropout", 0.1),
        "attention_dropout": config.get("attention_dropout", 0.0),
        "activation_dropout": config.get("activation_dropout", 0.0),
    }


def new_model(
    options: dict[str, Any], tokenizer: ImportedTokenizer, weights: Weights
) -> Transformer:
    has_bias = _OUTPUT_BIAS in weights and bool(weights.take(_OUTPUT_BIAS).any())
    options = {**options, "output_bias": has_bias}
    return assembly.writing_model(Transformer, options, tokenizer, weights, _EMBEDDINGS)


def transfer_blocks(model: Any, weights: Transfer) -> None:
    """All weights but those of the positions and the input's norm."""
    assembly.transfer_tables(model, weights, _EMBEDDINGS)
    weights.blocks(model.encoder, _ENCODER_BLOCK, "encoder.layers")
    weights.blocks(model.decoder, _DECODER_BLOCK, "decoder.layers")
    if model.head_bias is not None:
        weights.move([model.head_bias.bias], _OUTPUT_BIAS, Layout(is_a_row=True))


def _transfer(model: Any, weights: Transfer) -> None:
    transfer_blocks(model, weights)
    for name in ("encoder", "decoder"):
        stack, table = getattr(model, name), f"{name}.embed_positions.weight"
        weights.move([stack.added_positions.embeddings], table, Layout(first_row=2))
        weights.layers(stack, {"input_norm": f"{name}.layernorm_embedding"})


def load(checkpoint: Checkpoint, prefix: str | None) -> Translator:
    config = checkpoint.config
    config.architecture("BartForConditionalGeneration", "BartModel")
    config.expect(normalize_embedding=True, static_position_embeddings=False)
    length = config.get("max_position_embeddings", 1024)
    own = {"position": "learned", "max_length": length, "normalize_input": True}
    options, ids = {**shared_options(config), **own}, assembly.sequence_to_sequence_ids(checkpoint)
    tokenizer = read_tokenizer(checkpoint, config["vocab_size"], **ids)
    defaults = generation.default_options(checkpoint, tokenizer.padding_id, has_encoder=True)
    weights = checkpoint.weights(FAMILY.base)
    _transfer(model := new_model(options, tokenizer, weights), weights)
    weights.finish(model, unused=[r"(en|de)coder\.version"])

    defaults["split_sentences"] = "never"  # a summary needs its whole text
    return Translator(
        model, tokenizer, max_length=length, prefix=prefix or "", default_options=defaults
    )


FAMILY = assembly.Family(load, _transfer, "model.")
