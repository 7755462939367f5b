"""Scaled dot-product attention: the formula, and the choice between it and its faster forms."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend import hashing
from keras_transformer_blocks.backend.devices import has_fused_attention
from keras_transformer_blocks.backend.tensors import Tensor, dtype_of, is_float
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks, fused
from keras_transformer_blocks.layers.base import Shape, parameters_of
from keras_transformer_blocks.layers.blockwise import blockwise
from keras_transformer_blocks.layers.dropout import drop_out
from keras_transformer_blocks.layers.masks import Places, by_key, by_query, may_attend
from keras_transformer_blocks.layers.parts import call_part
from keras_transformer_blocks.layers.position_biases import PositionBias
from keras_transformer_blocks.layers.trial import is_marked_position_wise, trial_of

_LARGEST_FLOAT16 = 65504.0
_HIDDEN = -1e30  # added to the logit of a key that a query may not see


def scaled_dot_product_attention(
    queries: Tensor, keys: Tensor, values: Tensor, rules: "Rules"
) -> tuple[Tensor, Tensor]:
    """`softmax(Q Kᵀ / sqrt(head_dim) + mask) V`, and the scores, which are that softmax.

    Queries, keys and values are (batch, heads, length, head_dim).
    """
    visible = rules.visible()
    logits = rules.matmul(queries * rules.scale, keys, transposed=True)
    logits = rules.modified(_at_least_float32(logits), visible)
    if visible is not None:
        logits = logits + (1 - ops.cast(visible, logits.dtype)) * _HIDDEN
    scores = ops.cast(rules.softmax(logits), queries.dtype)
    attended = rules.matmul(rules.dropped_out(scores), values)
    if visible is None:
        return attended, scores
    # A query that may see no key gets zeros, not an even spread.
    has_key = ops.cast(ops.any(visible, -1, keepdims=True), scores.dtype)
    return attended * has_key, scores * has_key if rules.is_plain else None


@dataclasses.dataclass(frozen=True)
class Rules:
    """All that one call's attention follows, and the ops that it computes with."""

    queries: Places
    keys: Places
    scale: float = 1.0  # as a rule, 1 / sqrt(head_dim)
    group_size: int = 1  # query heads for each key head
    causal: bool = False
    window: int | None = None
    window_skips_padding: bool = False  # it counts real tokens, not columns
    attention_mask: Tensor = None
    attention_bias: Tensor = None
    modifiers: Sequence[keras.Layer] = ()  # a position bias, and a logit modifier
    training: bool | None = None
    dropout: float = 0.0
    seed: Tensor = None
    blockwise_threshold: int | None = None
    is_band: bool = False  # the keys are only those within a window of the queries
    is_plain: bool = False  # only the formula will do: for its scores, or in a step
    is_step: bool = False  # of one new position for each sequence
    biases: dict[Any, Tensor] | None = None  # that all layers with these places have computed

    def matmul(self, heads: Tensor, shared: Tensor, transposed: bool = False) -> Tensor:
        """`heads @ shared`. In grouped-query attention, `group_size` heads use one of `shared`."""
        shared = ops.transpose(shared, (0, 1, 3, 2)) if transposed else shared
        if (size := self.group_size) == 1:
            return ops.matmul(heads, shared)
        # A group's queries stand side by side, so that `shared` is not copied.
        batch, count, length, width = ops.shape(heads)
        groups = ops.reshape(heads, (batch, count // size, size * length, width))
        product = ops.matmul(groups, shared)
        # Not the shape of `shared`: a server would transpose all keys, only to measure them.
        return ops.reshape(product, (batch, count, length, ops.shape(product)[3]))

    def softmax(self, logits: Tensor) -> Tensor:
        # Keras warns of a softmax over one value, but a sequence of one token is no mistake.
        return ops.exp(logits - logits) if logits.shape[-1] == 1 else ops.softmax(logits)

    def visible(self) -> Tensor:
        mask = self.attention_mask
        visible = may_attend(
            self.queries, self.keys, causal=self.causal, window=self.window, attention_mask=mask
        )
        if self.attention_bias is None:
            return visible
        is_open = ops.logical_not(self.attention_bias <= _HIDDEN)
        return is_open if visible is None else ops.logical_and(visible, is_open)

    def modified(self, logits: Tensor, visible: Tensor) -> Tensor:
        """With the position bias, then the logit modifier, then `attention_bias`."""
        for layer in self.modifiers:
            if self.biases is None or not _only_adds(layer):
                logits = self._through(layer, logits)
                continue
            key = (id(layer), self.causal, logits.shape[1])
            if key not in self.biases:
                self.biases[key] = self._through(layer, ops.zeros_like(logits))
            logits = ops.add(logits, self.biases[key])
        if self.attention_bias is not None:
            logits = ops.add(logits, self.attention_bias)
        is_finite = self.attention_bias is None and all(map(_only_adds, self.modifiers))
        return logits if is_finite or visible is None else ops.where(visible, logits, 0.0)

    def _through(self, layer: keras.Layer, logits: Tensor) -> Tensor:
        at = {"query_positions": self.queries.positions, "key_positions": self.keys.positions}
        # A `**kwargs` gets only tensors, and Keras makes one of a NumPy bool.
        causal = self.causal if "causal" in parameters_of(layer.call) else np.bool_(self.causal)
        changed = call_part(layer, logits, causal=causal, training=self.training, **at)
        return ops.cast(changed, logits.dtype)

    def dropped_out(self, scores: Tensor) -> Tensor:
        """Each score's fate is a hash of its place, so blocks and recomputation all agree."""
        if not self.dropout:
            return scores
        batch, heads = ops.shape(scores)[:2]
        head = ops.reshape(ops.arange(batch * heads, dtype="int32"), (batch, heads, 1, 1))
        query = hashing.combine(head, by_query(self.queries.index))
        return drop_out(scores, self.dropout, self.seed, query, by_key(self.keys.index))


def attend(queries: Tensor, keys: Tensor, values: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """The formula, in the form that suits. The scores are None unless the rules are plain."""
    if rules.attention_bias is not None:
        bias = _checked_bias(rules.attention_bias, (*queries.shape[:3], keys.shape[2]))
        rules = dataclasses.replace(rules, attention_bias=bias)
    # Keras's fused function has no dropout, and would round a bias to 16 bits.
    fuses = not (rules.dropout or rules.modifiers) and rules.attention_bias is None
    fuses = fuses and not rules.is_plain and has_fused_attention(queries, keys)
    is_long = _may_be_long(queries, rules)
    if fuses and fused.needs_no_mask(rules, is_long):  # and so is linear in memory
        return fused.without_mask(queries, keys, values, rules), None
    if is_long:
        threshold, length = rules.blockwise_threshold, ops.shape(queries)[2]
        short = dataclasses.replace(rules, blockwise_threshold=None)
        in_blocks = functools.partial(blockwise, _attended, queries, keys, values, rules)
        if not ops.is_tensor(length):
            return in_blocks(), None
        whole = functools.partial(_attended, queries, keys, values, short)
        return ops.cond(length > threshold, in_blocks, whole), None
    if fuses:
        return fused.with_mask(queries, keys, values, rules), None
    return scaled_dot_product_attention(queries, keys, values, rules)


def _attended(queries: Tensor, keys: Tensor, values: Tensor, rules: Rules) -> Tensor:
    return attend(queries, keys, values, rules)[0]


def _checked_bias(bias: Tensor, shape: Shape) -> Tensor:
    """An `attention_bias`, if it broadcasts to logits of this shape."""
    missing = tuple(range(4 - len(bias.shape)))
    if not is_float(bias) or not checks.broadcasts(bias.shape, shape[len(missing) :]):
        raise invalid(
            "attention_bias",
            f"must be floats that broadcast to (batch, heads, queries, keys) = {shape}; got "
            f"{dtype_of(bias)} {tuple(bias.shape)}. Booleans go in `attention_mask`.",
        )
    return ops.cast(ops.expand_dims(bias, missing) if missing else bias, "float32")


def _at_least_float32(logits: Tensor) -> Tensor:
    if dtype_of(logits) == "float16":
        logits = ops.minimum(logits, _LARGEST_FLOAT16)  # no mask could hide an infinity
    return ops.cast(logits, keras.backend.result_type(logits.dtype, "float32"))


def _only_adds(modifier: keras.Layer) -> bool:
    """True of a position bias. Any other modifier may also give NaN at a hidden key."""
    return isinstance(modifier, PositionBias) and is_marked_position_wise(modifier)


def _may_be_long(queries: Tensor, rules: Rules) -> bool:
    """True if the queries may be past the threshold, and can be taken a block at a time."""
    threshold, length = rules.blockwise_threshold, ops.shape(queries)[2]
    is_quadratic = rules.attention_mask is not None or rules.attention_bias is not None
    if threshold is None or rules.is_plain or is_quadratic:
        return False
    # JAX infers shapes with a length that is neither a tensor nor a number.
    if not (length > threshold if isinstance(length, int) else ops.is_tensor(length)):
        return False
    trials = (trial_of(each, queries.shape[1], of_logits=True) for each in rules.modifiers)
    return not any(each.mixes_positions or each.has_side_effects for each in trials)
