"""The pooling and normalization that sentence-transformers lists beside a checkpoint."""

import warnings
from typing import Any

from keras_transformer_blocks.errors import spelled
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings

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
    prefix = _default_prefix(whole) if prefix is None else prefix
    pooling = checkpoint.settings(f"{modules[1]['path']}/config.json", required=True)
    if prefix:
        pooling.expect(include_prompt=True)
    return (
        {"pooling": _pooling(pooling), "unit_length": "Normalize" in kinds},
        {"max_length": min(own.get("max_seq_length", length), longest), "prefix": prefix},
    )


def _default_prefix(config: Settings) -> str:
    prompts = config.get("prompts", {})
    if "default_prompt_name" not in config.values and any(prompts.values()):
        warnings.warn(
            "This encoder expects one of these before each text. Write it there, or import with it "
            f"as the {spelled('prefix')}: {prompts}.",
            stacklevel=6,
        )
    return prompts.get(config.get("default_prompt_name"), "")


def _pooling(config: Settings) -> str:
    """Older files have a flag for each mode, such as `pooling_mode_mean_tokens`."""
    flags = [name for name, on in config.values.items() if name.startswith("pooling_mode_") and on]
    modes = [flag.removeprefix("pooling_mode_").rpartition("_")[0] or flag for flag in flags]
    named = config.part({"pooling_mode": config.get("pooling_mode", "+".join(modes))})
    return _POOLINGS[named.one_of("pooling_mode", _POOLINGS)]
