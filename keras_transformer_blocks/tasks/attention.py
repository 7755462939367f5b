"""The attention scores of one text, with the tokens that they belong to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.tokenizer import Tokenizer

Input = tuple[Tokenizer, Sequence[int]]  # one input of the model


def with_tokens(model: BaseModel, max_length: int, *sides: Input) -> dict[str, dict[str, Any]]:
    if any(len(ids) > max_length for _, ids in sides):
        raise UsageError(f"The text, or its target, has more than the run's {max_length} tokens.")
    rows = tuple(np.array([ids], "int32") for _, ids in sides)
    scores = model.attention_scores(rows)
    tokens = [framing.names_of(tokenizer, ids) for tokenizer, ids in sides]
    first, last = tokens[0], tokens[-1]
    axes = {"encoder": (first, first), "masked": (last, last), "cross": (last, first)}
    return {
        kind: {
            "scores": ops.convert_to_numpy(values[0]),
            "queries": axes[kind][0],
            "keys": axes[kind][1],
        }
        for kind, values in scores.items()
    }
