"""RoBERTa (Liu et al. 2019) and XLM-R (Conneau et al. 2020). Their blocks are BERT's."""

import dataclasses
import functools
from typing import Any

from keras_transformer_blocks import tasks
from keras_transformer_blocks.pretrained.encoders import Family, Head
from keras_transformer_blocks.pretrained.families import bert
from keras_transformer_blocks.pretrained.settings import Settings


def _options(config: Settings) -> dict[str, Any]:
    config.expect(pad_token_id=1)  # positions are counted from the next number
    return bert.options(config)


def heads(name: str, *_: Any) -> dict[str, Head]:
    """`name` begins those of transformers' classes."""
    return {
        f"{name}Model": Head(tasks.TextEmbedder, {}, {}, unused=(r"lm_head\..*",)),
        f"{name}ForMaskedLM": Head(
            tasks.MaskFiller,
            {"head_activation": "gelu", "output_bias": True},
            {"head_hidden": "lm_head.dense", "head_norm": "lm_head.layer_norm"},
        ),
        f"{name}ForSequenceClassification": Head(
            tasks.TextClassifier,
            {"pooling": "first", "head_activation": "tanh"},
            {"head_hidden": "classifier.dense", "head": "classifier.out_proj"},
        ),
        f"{name}ForTokenClassification": Head(tasks.TextTagger, {}, {"head": "classifier"}),
    }


FAMILY = Family(
    "roberta.",
    _options,
    functools.partial(heads, "Roberta"),
    "encoder.layer",
    bert.BLOCK,
    output="lm_head.decoder",
    output_bias=("lm_head.bias",),
    first_position=2,
    unused=(bert.POOLER,),
)
XLM = dataclasses.replace(FAMILY, heads=functools.partial(heads, "XLMRoberta"))
