"""Which model an export traces: a faster copy, if that computes what the model does."""

import math
from collections.abc import Callable
from typing import Any

import keras

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.attention import Attention
from keras_transformer_blocks.layers.cache import GatheringLayout
from keras_transformer_blocks.layers.dot_product import Rules
from keras_transformer_blocks.serving.batch_check import has_16_bits, is_same
from keras_transformer_blocks.serving.copies import changed_copy
from keras_transformer_blocks.serving.int8 import Int8Products
from keras_transformer_blocks.serving.products import Products
from keras_transformer_blocks.serving.small_attention import ShortRules, StepRules

Run = Callable[[Any, int], Any]  # a model's outputs for so many made-up rows


def for_export(
    model: Any, quantize: str | None, run: Run | None, longest: int | None = None
) -> tuple[Any, Products | None]:
    """The model to trace, for rows of at most `longest` tokens, and any products in it.

    A user's code may tell a copy from its original, as with a set of layers. So `run` tries both,
    and such a model is traced as it is. Without `run`, only int8 gets a copy.
    """
    if quantize is None:
        products = Products(model)
        copy = None if run is None else _faithful_copy(model, products, run, longest)
        return (model, None) if copy is None else (copy, products)
    if run is None or _faithful_copy(model, Products(model), run, longest) is not None:
        products = Int8Products(model)
        return _copy(model, products, longest), products
    raise invalid(
        "quantize",
        "needs a copy of the model, and a copy of this one gives other outputs. Let its code "
        "reach its layers only through attributes, lists and dicts, or export it in float32.",
    )


def _copy(model: Any, products: Products, longest: int | None) -> Any:
    def change(layer: keras.Layer) -> dict[str, Any]:
        if not isinstance(layer, Attention):
            return products.methods_for(layer)
        # Short rows need no blockwise attention, which is a third of a graph.
        is_short = (longest or math.inf) <= (layer.blockwise_threshold or 0)
        threshold = None if is_short else layer.blockwise_threshold
        rules = StepRules if hasattr(model, "generate") else ShortRules if is_short else Rules
        return {"_layout": GatheringLayout, "_rules_class": rules, "blockwise_threshold": threshold}

    return changed_copy(model, change)


def _faithful_copy(model: Any, products: Products, run: Run, longest: int | None) -> Any:
    """A copy with these products in float, or None if that gives other outputs."""
    expected = run(model, 2)
    run(model, 3)  # A copy that reads what a call left in the original then gets the wrong rows.
    try:
        found = run(copy := _copy(model, products, longest), 2)
        pairs = zip(keras.tree.flatten(expected), keras.tree.flatten(found), strict=True)
    except Exception:  # whatever a user's code makes of the copy
        return None
    is_coarse = has_16_bits(model)
    same = (a.shape == b.shape and is_same(a.numpy(), b.numpy(), is_coarse) for a, b in pairs)
    return copy if all(same) else None
