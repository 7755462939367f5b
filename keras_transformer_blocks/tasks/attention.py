"""The attention scores of one text, with the tokens that they belong to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.text.tokenizer import Tokenizer

Input = tuple[Tokenizer, Sequence[int]]  # one input of the model


def within(max_length: int, ids: list[int]) -> list[int]:
    if len(ids) > max_length:
        raise ValueError(f"The text, or its target, has more than the run's {max_length} tokens.")
    return ids


def with_tokens(model: BaseModel, sides: list[Input]) -> dict[str, dict[str, Any]]:
    rows = tuple(np.array([ids], "int32") for _, ids in sides)
    scores = model.attention_scores(rows)
    tokens = [tokenizer._names(ids) for tokenizer, ids in sides]
    first, last = tokens[0], tokens[-1]
    axes = {"encoder": (first, first), "masked": (last, last), "cross": (last, first)}
    return {
        kind: {"scores": values[0].numpy(), "queries": axes[kind][0], "keys": axes[kind][1]}
        for kind, values in scores.items()
    }
