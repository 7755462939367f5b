"""Tracing one block's step in place of all, which shortens the wait for a first search.

Not for training: XLA would take the weights of such a function for constants.
"""

from collections.abc import Sequence
from typing import Any

import keras

from keras_transformer_blocks.backend import compiling
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.cached_step import CachedStep
from keras_transformer_blocks.layers.recompute import as_argument
from keras_transformer_blocks.layers.subclasses import is_ours


def step_blocks(blocks: Sequence[Any], x: Tensor, step: CachedStep) -> Tensor:
    first = blocks[0]
    if not (compiling.shares_code() and _are_alike(blocks)):
        for block in blocks:
            x = block._step(x, step)
        return x
    lookups = [each for each in (step.own, step.cross) if each is not None]

    @compiling.traced_once
    def run(x: Tensor, values: list[Tensor], memories: list[Any]) -> Any:
        for lookup, memory in zip(lookups, memories, strict=True):
            lookup.start_with([memory])
        with keras.StatelessScope(list(zip(first.weights, values, strict=True))):
            return first._step(x, step), step.own.blocks[0]

    x, written = step.tokens(x), []
    for block, *memories in zip(blocks, *(each.blocks for each in lookups), strict=True):
        x, memory = run(x, list(map(as_argument, block.weights)), memories)
        written.append(memory)
    step.own.start_with(written)
    return x


def _are_alike(blocks: Sequence[Any]) -> bool:
    """A user may have changed or replaced one of them."""
    first, *others = map(_description, blocks)
    return bool(first and others) and all(each == first for each in others)


def _description(block: Any) -> Any:
    layers = [*block._transforms(), *block._add_norms()] if is_ours(type(block)) else [block]
    if not all(is_ours(type(each)) for each in layers):
        return None
    projections = [(type(each), each.activation) for each in block._projections()]
    weights = [(each.name, each.shape, each.dtype) for each in block.weights]
    return list(map(_settings, layers)), projections, weights, id(block.self_attention.position)


def _settings(layer: keras.Layer) -> Any:
    public = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    plain = {n: v for n, v in public.items() if isinstance(v, int | float | str | None)}
    return type(layer), layer.dtype_policy.name, plain
