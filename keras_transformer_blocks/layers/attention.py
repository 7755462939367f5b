"""Multi-head attention: one implementation, and three thin classes over it."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.masks import Segments, may_attend


class KeysValues(NamedTuple):
    """Projected keys and values, both (batch, heads, length, head_dim)."""

    keys: Tensor
    values: Tensor


def attention_scores(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """`softmax(Q Kᵀ / sqrt(head_dim) + mask)`, as (batch, heads, queries, keys)."""
    logits = ops.einsum("bhqd,bhkd->bhqk", queries * queries.shape[-1] ** -0.5, keys)
    # At least float32, where the mask's value cannot overflow.
    logits = ops.cast(logits, keras.backend.result_type(logits.dtype, "float32"))
    if mask is None:
        scores = _softmax(logits)
    else:
        # The outer `where` serves a query with no key to see: it gets zeros, not an even spread.
        scores = ops.where(mask, _softmax(ops.where(mask, logits, -1e30)), 0.0)
    return ops.cast(scores, queries.dtype)


def _softmax(logits: Tensor) -> Tensor:
    # Keras warns of a softmax over one value, but a sequence of one token is no mistake.
    return ops.exp(logits - logits) if logits.shape[-1] == 1 else ops.softmax(logits)


class Attention(SequenceLayer):
    """The projections and the weighted sum that every kind of attention shares."""

    def __init__(
        self,
        num_heads: int,
        *,
        head_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.check_count("num_heads", num_heads)
        self.head_dim = checks.check_optional_count("head_dim", head_dim)
        self.dropout = checks.check_rate("dropout", dropout)
        self.use_bias = use_bias

    def _build_projections(self, width: int, context_width: int) -> None:
        if self.head_dim is None and width % self.num_heads:
            raise ValueError(
                f"{width} features (`hidden_dim`) cannot be divided among `num_heads="
                f"{self.num_heads}`. Choose a number of heads that divides {width}, or set "
                "`head_dim`."
            )
        self._width, self._context_width = width, context_width
        self._head_dim = self.head_dim or width // self.num_heads
        self._all_heads_dim = self.num_heads * self._head_dim
        self.query_dense = self._dense("query", width, self._all_heads_dim)
        self.key_dense = self._dense("key", context_width, self._all_heads_dim)
        self.value_dense = self._dense("value", context_width, self._all_heads_dim)
        self.output_dense = self._dense("output", self._all_heads_dim, width)
        self.scores_dropout = keras.layers.Dropout(self.dropout, dtype=self.dtype_policy)

    def _dense(self, name: str, inputs: int, outputs: int) -> keras.Layer:
        # Not EinsumDense: Muon treats only 2-D kernels as matrices.
        dense = keras.layers.Dense(
            outputs, use_bias=self.use_bias, dtype=self.dtype_policy, name=name
        )
        dense.build((None, inputs))
        return dense

    def _split_heads(self, projected: Tensor) -> Tensor:
        batch, length = ops.shape(projected)[:2]
        heads = ops.reshape(projected, (batch, length, self.num_heads, self._head_dim))
        return ops.transpose(heads, (0, 2, 1, 3))

    def _join_heads(self, heads: Tensor) -> Tensor:
        batch, _, length, _ = ops.shape(heads)
        return ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), (batch, length, self._all_heads_dim))

    def _keys_and_values(self, context: Tensor) -> KeysValues:
        return KeysValues(
            self._split_heads(self.key_dense(context)), self._split_heads(self.value_dense(context))
        )

    def _attend(
        self, inputs: Tensor, memory: KeysValues, mask: Tensor, training: bool | None
    ) -> tuple[Tensor, Tensor]:
        scores = attention_scores(self._split_heads(self.query_dense(inputs)), memory.keys, mask)
        heads = ops.matmul(self.scores_dropout(scores, training=training), memory.values)
        return self.output_dense(self._join_heads(heads)), scores

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "head_dim": self.head_dim,
            "dropout": self.dropout,
            "use_bias": self.use_bias,
        }


class SelfAttention(Attention):
    """Attention whose queries, keys and values all come from one sequence."""

    _causal: bool

    def build(self, input_shape: Shape) -> None:
        width = checks.check_sequence(self, input_shape)
        self._build_projections(width, width)

    @takes_keras_masks
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        segment_ids: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        checks.check_sequence(self, inputs.shape, self._width)
        checks.check_per_token("padding_mask", padding_mask, inputs)
        checks.check_per_token("segment_ids", segment_ids, inputs)
        mask = may_attend(
            inputs,
            inputs,
            key_padding_mask=padding_mask,
            segments=None if segment_ids is None else Segments(segment_ids, segment_ids),
            causal=self._causal,
            attention_mask=attention_mask,
        )
        outputs, scores = self._attend(inputs, self._keys_and_values(inputs), mask, training)
        return (outputs, scores) if return_attention_scores else outputs


@serializable
class MultiHeadSelfAttention(SelfAttention):
    """Each position attends to every real position of its sequence.

    Per head, `softmax(Q Kᵀ / sqrt(head_dim) + mask) V`.

    Args:
        num_heads: Number of heads.
        head_dim: Width of one head. By default `features / num_heads`.
        dropout: Rate of dropout on the attention scores.
        use_bias: Whether the four projections have biases.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        padding_mask: `(batch, length)`, True at real positions. By default the mask that
            `inputs` carries.
        attention_mask: `(queries, keys)`, `(batch, queries, keys)` or `(batch, heads, queries,
            keys)`, True where a query may attend. It adds to the other restrictions.
        segment_ids: Integers `(batch, length)`. A position sees only those with its own id.
        return_attention_scores: Return `(output, scores)`. The scores are `(batch, heads,
            queries, keys)`, before dropout.

    Example:
        >>> attention = ktb.layers.MultiHeadSelfAttention(4)
        >>> output, scores = attention(np.ones((2, 5, 16)), return_attention_scores=True)
        >>> output.shape, scores.shape
        (TensorShape([2, 5, 16]), TensorShape([2, 4, 5, 5]))
    """

    _causal = False


@serializable
class MaskedSelfAttention(SelfAttention):
    """Self-attention in which no position sees a later one.

    It takes the arguments of `MultiHeadSelfAttention`, and maps `(batch, length, features)` to
    the same shape.

    Example:
        >>> attention = ktb.layers.MaskedSelfAttention(1)
        >>> _, scores = attention(np.ones((1, 2, 4)), return_attention_scores=True)
        >>> scores[0, 0].numpy()
        array([[1. , 0. ],
               [0.5, 0.5]], dtype=float32)
    """

    _causal = True

    def _empty_cache(self, batch_size: Tensor) -> KeysValues:
        empty = ops.zeros((batch_size, self.num_heads, 0, self._head_dim), self.compute_dtype)
        return KeysValues(empty, empty)

    def _decode_step(self, inputs: Tensor, cache: KeysValues) -> tuple[Tensor, KeysValues]:
        """Attend from one new position, (batch, 1, features), to itself and the cached ones."""
        new = self._keys_and_values(inputs)
        cache = KeysValues(
            ops.concatenate([cache.keys, new.keys], axis=2),
            ops.concatenate([cache.values, new.values], axis=2),
        )
        return self._attend(inputs, cache, None, training=False)[0], cache


@serializable
class CrossAttention(Attention):
    """Queries come from `inputs` (the decoder); keys and values from `context` (the encoder).

    It is constructed like `MultiHeadSelfAttention`.

    Call:
        inputs: `(batch, length, features)`; the output has its shape and its mask.
        context: `(batch, context_length, context_features)`.
        padding_mask: `(batch, length)`. It is only passed on to the output.
        context_padding_mask: `(batch, context_length)`, True at real positions. By default the
            mask that `context` carries.
        segment_ids, context_segment_ids: For packed rows; give both or neither. A position
            sees only the context with its own id.
        attention_mask, return_attention_scores: As in `MultiHeadSelfAttention`.

    Example:
        >>> ktb.layers.CrossAttention(4)(np.ones((2, 4, 16)), np.ones((2, 7, 32))).shape
        TensorShape([2, 4, 16])
    """

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        width = checks.check_sequence(self, inputs_shape)
        if context_shape is None:
            raise ValueError("CrossAttention needs a context: call it as `layer(inputs, context)`.")
        self._build_projections(width, checks.check_sequence(self, context_shape, None, "context"))

    @takes_keras_masks
    def call(
        self,
        inputs: Tensor,
        context: Tensor = None,
        *,
        padding_mask: Tensor = None,
        context_padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        segment_ids: Tensor = None,
        context_segment_ids: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        self._check_sequences(inputs, context)
        checks.check_per_token("context_padding_mask", context_padding_mask, context)
        checks.check_per_token("segment_ids", segment_ids, inputs)
        checks.check_per_token("context_segment_ids", context_segment_ids, context)
        if (segment_ids is None) != (context_segment_ids is None):
            raise ValueError("Give both `segment_ids` and `context_segment_ids`, or neither.")
        mask = may_attend(
            inputs,
            context,
            key_padding_mask=context_padding_mask,
            segments=None if segment_ids is None else Segments(segment_ids, context_segment_ids),
            attention_mask=attention_mask,
        )
        outputs, scores = self._attend(inputs, self._keys_and_values(context), mask, training)
        return (outputs, scores) if return_attention_scores else outputs

    def _check_sequences(self, inputs: Tensor, context: Tensor) -> None:
        if context is None:
            raise ValueError("CrossAttention needs a context: call it as `layer(inputs, context)`.")
        checks.check_sequence(self, inputs.shape, self._width)
        checks.check_sequence(self, context.shape, self._context_width, "context")
        if not checks.shapes_match(inputs.shape[:1], context.shape[:1]):
            raise ValueError(
                "`inputs` and `context` must have the same batch size; "
                f"got {inputs.shape[0]} and {context.shape[0]}."
            )

    def _decode_step(self, inputs: Tensor, memory: KeysValues, padding_mask: Tensor) -> Tensor:
        """Attend from (rows * beams, 1, features) to a context that is stored once per row."""
        # A row's beams share its context, so they can stand side by side as its queries.
        queries = ops.reshape(inputs, (ops.shape(padding_mask)[0], -1, self._width))
        mask = may_attend(queries, memory.keys, key_padding_mask=padding_mask)
        outputs, _ = self._attend(queries, memory, mask, training=False)
        return ops.reshape(outputs, (-1, 1, self._width))
