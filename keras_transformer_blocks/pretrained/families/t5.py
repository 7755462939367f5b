"""T5 and Flan-T5 (Raffel et al. 2020; Chung et al. 2022)."""

from typing import Any

from keras_transformer_blocks.errors import spelled, warn
from keras_transformer_blocks.layers import RelativePositionBias
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.transfer import Transfer
from keras_transformer_blocks.tasks import Translator

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gated-gelu": "geglu_approximate",
    "gated-silu": "swiglu",
}
_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_FIRST_CROSS_BIAS = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"


def _options(config: Settings) -> dict[str, Any]:
    config.architecture("T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model")
    form = config.one_of("feed_forward_proj", _ACTIVATIONS, "relu")
    config.expect(dense_act_fn="gelu_new" if form == "gated-gelu" else form.split("-")[-1])
    width, dropout = config["d_model"], config.get("dropout_rate", 0.1)
    tied = config.get("tie_word_embeddings", True)
    return {
        "hidden_dim": width,
        "num_layers": config["num_layers"],
        "num_decoder_layers": config.get("num_decoder_layers"),
        "num_heads": config["num_heads"],
        "head_dim": config["d_kv"],
        "intermediate_dim": config["d_ff"],
        "activation": _ACTIVATIONS[form],
        "position": RelativePositionBias(
            num_buckets=config.get("relative_attention_num_buckets", 32),
            max_distance=config.get("relative_attention_max_distance", 128),
        ),
        "attention_scale": 1.0,
        "use_bias": False,
        "norm_placement": "pre",
        "normalization": "rms",
        "epsilon": config.get("layer_norm_epsilon", 1e-6),
        "tie_embeddings": tied,
        "output_scale": width**-0.5 if config.get("scale_decoder_outputs", tied) else 1.0,
        **dict.fromkeys(DROPOUTS, dropout),
        "fine_tuning_rate": 4 * assembly.usual_rate(width),  # its weights are that much larger
    }


def _block_names(is_decoder: bool, is_gated: bool) -> dict[str, str]:
    names = {}
    sublayers = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}
    for index, (ours, theirs) in enumerate(list(sublayers.items())[: 1 + is_decoder]):
        names[f"{ours}_norm"] = f"layer.{index}.layer_norm"
        for part in ("query", "key", "value", "output"):
            names[f"{ours}.{part}_dense"] = f"layer.{index}.{theirs}.{part[0]}"
    last = f"layer.{1 + is_decoder}"
    inner = {"intermediate": "wi_0", "linear": "wi_1"} if is_gated else {"intermediate": "wi"}
    for ours, theirs in {**inner, "output": "wo"}.items():
        names[f"feed_forward.{ours}_dense"] = f"{last}.DenseReluDense.{theirs}"
    return {**names, "feed_forward_norm": f"{last}.layer_norm"}


def _transfer(model: Any, weights: Transfer) -> None:
    assembly.transfer_tables(model, weights, _EMBEDDINGS)
    is_gated = model.encoder.blocks[0].feed_forward.linear_dense is not None
    for name in ("encoder", "decoder"):
        stack = getattr(model, name)
        weights.blocks(stack, _block_names(name == "decoder", is_gated), f"{name}.block")
        weights.layers(stack, {"final_norm": f"{name}.final_layer_norm"})
        bias = f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias"
        weights.layers(stack.blocks[0], {"self_attention.position": bias})


def load(checkpoint: Checkpoint, prefix: str | None) -> Translator:
    config = checkpoint.config
    options, ids = _options(config), assembly.sequence_to_sequence_ids(checkpoint)
    tokenizer = read_tokenizer(checkpoint, config["vocab_size"], **ids)
    own = _settings_for(prefix, config)
    defaults = generation.default_options(
        checkpoint, ids["padding_id"], has_encoder=True, changes=own
    )
    weights = checkpoint.weights(FAMILY.base)
    model = assembly.writing_model(Transformer, options, tokenizer, weights, _EMBEDDINGS)
    _transfer(model, weights)
    weights.finish(model, unused=[_FIRST_CROSS_BIAS])

    translates = (prefix or "").lower().startswith("translat")
    return Translator(
        model,
        tokenizer,
        max_length=config.get("n_positions", 512),
        prefix=prefix or "",
        trained_length=assembly.SENTENCE_LENGTH if translates else None,
        # A summary or an answer needs its whole text, and an instruction in it would be lost.
        default_options={**defaults, "split_sentences": "auto" if translates else "never"},
    )


def _settings_for(prefix: str | None, config: Settings) -> dict[str, Any]:
    """The checkpoint lists the prefixes that it was trained with, and a search for each."""
    jobs = config.get("task_specific_params", {}).values()
    by_prefix = {job["prefix"].strip(): job for job in jobs if "prefix" in job}
    if prefix is None and by_prefix:
        warn(
            "T5 needs an instruction before each text. Write it there, or import with a "
            f"{spelled('prefix')}, such as {', '.join(map(repr, by_prefix))}."
        )
    job = by_prefix.get((prefix or "").strip(), {})
    return {name: value for name, value in job.items() if name != "prefix"}


FAMILY = assembly.Family(load, _transfer)
