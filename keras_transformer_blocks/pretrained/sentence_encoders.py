"""The pooling, prompts and activation that sentence-transformers lists beside a checkpoint."""

from typing import Any

from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings

FILES = r"modules.json|.*sentence.*|.*Pooling/.*"
_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
_POOLINGS = {"cls": "first", "mean": "mean", "max": "max"}


def is_one(checkpoint: Checkpoint) -> bool:
    kind = checkpoint.settings("config_sentence_transformers.json").get("model_type")
    return checkpoint.has("modules.json") and kind != "CrossEncoder"


def read_modules(
    checkpoint: Checkpoint, longest: int, prefix: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arguments for the model, and for the task. A bare encoder gets the mean."""
    if not is_one(checkpoint):
        return {"pooling": "mean"}, {"max_length": longest, "prefix": prefix or ""}
    place = f"modules.json of {checkpoint.name}"
    modules = [Settings(module, place) for module in checkpoint.json("modules.json")]
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in _MODULES:
        listed = Settings({"type": kinds}, place)
        raise listed.refusal("type", "it must be Transformer, Pooling, and Normalize or nothing")
    modules[0].expect(path="")

    own = checkpoint.settings("sentence_bert_config.json")
    own.expect(transformer_task="feature-extraction", processing_kwargs={}, tokenizer_args={})
    whole = checkpoint.settings("config_sentence_transformers.json")
    whole.expect(truncate_dim=None)
    length = checkpoint.settings("tokenizer_config.json").get("model_max_length", longest)
    prompts = {name: text for name, text in whole.get("prompts", {}).items() if text}
    prefix = prompts.get(whole.get("default_prompt_name"), "") if prefix is None else prefix
    pooling = checkpoint.settings(f"{modules[1]['path']}/config.json", required=True)
    if prefix or prompts:
        pooling.expect(include_prompt=True)
    return (
        {"pooling": _pooling(pooling), "unit_length": "Normalize" in kinds},
        {
            "max_length": min(own.get("max_seq_length", length), longest),
            "prefix": prefix,
            "prompts": prompts,
        },
    )


def has_sigmoid(checkpoint: Checkpoint) -> bool:
    """True if sentence-transformers saved this model of one output with a sigmoid after it."""
    own, config = checkpoint.settings("config_sentence_transformers.json"), checkpoint.config
    named = (
        own.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
        or ("Sigmoid" if own.get("model_type") == "CrossEncoder" else "Identity")
    )
    activation = config.part({"activation_fn": str(named).rpartition(".")[2]})
    return activation.one_of("activation_fn", ("Sigmoid", "Identity")) == "Sigmoid"


def _pooling(config: Settings) -> str:
    """Older files have a flag for each mode, such as `pooling_mode_mean_tokens`."""
    flags = [name for name, on in config.values.items() if name.startswith("pooling_mode_") and on]
    modes = [flag.removeprefix("pooling_mode_").rpartition("_")[0] or flag for flag in flags]
    named = config.part({"pooling_mode": config.get("pooling_mode", "+".join(modes))})
    return _POOLINGS[named.one_of("pooling_mode", _POOLINGS)]
