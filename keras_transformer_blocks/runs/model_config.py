"""Refusing a stored model whose config asks for far more than its file can hold."""

from typing import Any

import keras

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.composite import parts_in
from keras_transformer_blocks.models.base import BaseModel

_LEAST_BYTES_A_WEIGHT, _LEAST_BYTES_A_BLOCK = 0.5, 1000  # in int4; for its arrays' headers
_TABLES = (
    "num_token_types",
    "vocabulary_size",
    "target_vocabulary_size",
    "num_classes",
    "num_buckets",
)


def check_model_config(stored: dict[str, Any], size: int) -> None:
    """Building takes the memory that the config asks for, before any weight is read."""
    kind = keras.saving.get_registered_object(stored["registered_name"])
    if kind is None:
        raise TypeError(f"Could not locate class {stored['class_name']!r}.")  # as Keras says it
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        raise UsageError(f"its model is a {stored['class_name']!r:.60}, not one of these models.")
    if (least := _least_bytes(stored["config"]) + _of_parts(stored["config"])) > size:
        raise UsageError(
            f"its model's config needs over {least:,.0f} bytes of weights, and the file has "
            f"{size:,}."
        )


def _least_bytes(config: dict[str, Any]) -> float:
    position = config.get("position")
    scheme = position["config"] if isinstance(position, dict) else {}

    def count(name: str) -> int:
        return max(int(config.get(name) or 0), int(scheme.get(name) or 0), 0)

    is_learned = "learned" in str(position).lower()
    rows = sum(map(count, _TABLES)) + is_learned * count("max_length")
    blocks = count("num_layers") + count("num_decoder_layers")
    heads = count("num_heads") * count("head_dim") or count("hidden_dim")
    rows += blocks * 2 * (heads + count("intermediate_dim") + count("lora_rank"))
    return rows * count("hidden_dim") * _LEAST_BYTES_A_WEIGHT + blocks * _LEAST_BYTES_A_BLOCK


def _of_parts(model: dict[str, Any]) -> float:
    """The same for the stacks, blocks and sublayers that were given. A shared one counts once."""
    parts = {part["part"]: part["config"] for part in parts_in(model)}.values()
    sizes = ("num_heads", "head_dim", "intermediate_dim")

    def least(config: dict[str, Any]) -> float:
        heads, head_dim, inner = (max(int(config.get(name) or 0), 0) for name in sizes)
        blocks, hidden_dim = max(int(config.get("num_layers") or 1), 1), int(model["hidden_dim"])
        rows = blocks * (inner + (heads * head_dim or bool(heads) * hidden_dim))
        return rows * hidden_dim * _LEAST_BYTES_A_WEIGHT + (blocks - 1) * _LEAST_BYTES_A_BLOCK

    return sum(least(each) for each in parts)
