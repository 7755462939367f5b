"""MPNet (Song et al. 2020): RoBERTa, with T5's relative bias beside its learned positions."""

import dataclasses
import functools
from typing import Any

from keras_transformer_blocks.pretrained.families import bert, roberta
from keras_transformer_blocks.pretrained.settings import Settings

_ATTENTION = {
    "self_attention.query_dense": "attention.attn.q",
    "self_attention.key_dense": "attention.attn.k",
    "self_attention.value_dense": "attention.attn.v",
    "self_attention.output_dense": "attention.attn.o",
    "self_attention_norm": "attention.LayerNorm",
}


def _options(config: Settings) -> dict[str, Any]:
    config.expect(relative_attention_num_buckets=32)
    return {**bert.options(config, usual_types=1), "attention_position": "relative"}


FAMILY = dataclasses.replace(
    roberta.FAMILY,
    base="mpnet.",
    options=_options,
    heads=functools.partial(roberta.heads, "MPNet"),
    block=bert.BLOCK | _ATTENTION,
    relative_bias="encoder.relative_attention_bias",
)
