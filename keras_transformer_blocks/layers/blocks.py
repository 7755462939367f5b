"""Encoder and decoder blocks: attention and a feed-forward network, each inside an AddNorm."""

from typing import Any

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.add_norm import AddNorm
from keras_transformer_blocks.layers.attention import (
    Attention,
    CrossAttention,
    KeysValues,
    MaskedSelfAttention,
    MultiHeadSelfAttention,
)
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.layers.options import BlockOptions


class Block(SequenceLayer):
    """The sublayers that both kinds of block have."""

    def __init__(
        self,
        self_attention: type[Attention],
        num_heads: int,
        intermediate_dim: int,
        kwargs: dict[str, Any],
    ) -> None:
        options, kwargs = BlockOptions.split(type(self), num_heads, intermediate_dim, kwargs)
        super().__init__(**kwargs)
        self.options = options
        self.self_attention = self._new_attention(self_attention, "self_attention")
        self.self_attention_norm = self._new_add_norm("self_attention_norm")

    def _new_attention(self, kind: type[Attention], name: str) -> Attention:
        return kind(
            self.options.num_heads,
            head_dim=self.options.head_dim,
            dropout=self.options.attention_dropout,
            use_bias=self.options.use_bias,
            dtype=self.dtype_policy,
            name=name,
        )

    def _new_add_norm(self, name: str) -> AddNorm:
        return AddNorm(
            norm_placement=self.options.norm_placement,
            dropout=self.options.dropout,
            epsilon=self.options.epsilon,
            dtype=self.dtype_policy,
            name=name,
        )

    def _add_feed_forward(self) -> None:
        self.feed_forward = FeedForward(
            self.options.intermediate_dim,
            activation=self.options.activation,
            dropout=self.options.activation_dropout,
            use_bias=self.options.use_bias,
            dtype=self.dtype_policy,
            name="feed_forward",
        )
        self.feed_forward_norm = self._new_add_norm("feed_forward_norm")

    def _build_sublayers(self, shape: Shape) -> None:
        checks.check_sequence(self, shape)
        self.self_attention.build(shape)
        self.self_attention_norm.build(shape)
        self.feed_forward.build(shape)
        self.feed_forward_norm.build(shape)

    def _apply_attention(
        self,
        attention: Attention,
        add_norm: AddNorm,
        x: Tensor,
        training: bool | None,
        **arguments: Any,
    ) -> tuple[Tensor, Tensor]:
        attended, scores = attention(
            add_norm.sublayer_input(x), return_attention_scores=True, training=training, **arguments
        )
        return add_norm(
            x, attended, training=training, padding_mask=arguments["padding_mask"]
        ), scores

    def _apply_feed_forward(self, x: Tensor, training: bool | None) -> Tensor:
        transformed = self.feed_forward(self.feed_forward_norm.sublayer_input(x), training=training)
        return self.feed_forward_norm(x, transformed, training=training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options.get_config()}


@serializable
class EncoderBlock(Block):
    """`H = LayerNorm(X + SelfAttention(X))`, then `LayerNorm(H + FFN(H))`.

    Args:
        num_heads: Number of attention heads.
        intermediate_dim: Inner width of the feed-forward network.
        **options: The block options, which stacks and models take too.
            head_dim: Width of one head. By default `features / num_heads`.
            dropout: Rate on each sublayer's output, before the residual sum. Default 0.
            attention_dropout: Rate on the attention scores. Default 0.
            activation_dropout: Rate inside the feed-forward network. Default 0.
            activation: Of the feed-forward network. Default "relu".
            use_bias: Whether the projections have biases. Default True.
            norm_placement: "post" (default) or "pre".
            epsilon: Of layer normalization. Default 1e-5.

    Call: As `MultiHeadSelfAttention`, from `(batch, length, features)` to the same shape.

    Example:
        >>> block = ktb.layers.EncoderBlock(4, 64, dropout=0.1, norm_placement="pre")
        >>> block(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(self, num_heads: int, intermediate_dim: int, **options: Any) -> None:
        super().__init__(MultiHeadSelfAttention, num_heads, intermediate_dim, options)
        self._add_feed_forward()

    def build(self, input_shape: Shape) -> None:
        self._build_sublayers(input_shape)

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
        x, scores = self._apply_attention(
            self.self_attention,
            self.self_attention_norm,
            inputs,
            training,
            padding_mask=padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
        )
        x = self._apply_feed_forward(x, training)
        return (x, scores) if return_attention_scores else x


@serializable
class DecoderBlock(Block):
    """Masked self-attention, cross-attention and the FFN, each with its own Add & Norm.

    Args:
        num_heads, intermediate_dim, **options: As in `EncoderBlock`.
        cross_attention: False for a decoder-only model, which has no context.

    Call: As `CrossAttention`, from `(batch, length, features)` to the same shape, except that
    `padding_mask` and `attention_mask` apply to the self-attention. The attention scores are the
    pair `(self_scores, cross_scores)`, or without cross-attention just `self_scores`.

    Example:
        >>> ktb.layers.DecoderBlock(4, 64)(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
    """

    def __init__(
        self, num_heads: int, intermediate_dim: int, *, cross_attention: bool = True, **options: Any
    ) -> None:
        super().__init__(MaskedSelfAttention, num_heads, intermediate_dim, options)
        self.has_cross_attention = bool(cross_attention)
        if cross_attention:
            self.cross_attention = self._new_attention(CrossAttention, "cross_attention")
            self.cross_attention_norm = self._new_add_norm("cross_attention_norm")
        self._add_feed_forward()

    def _check_context(self, given: bool) -> None:
        if self.has_cross_attention and not given:
            raise ValueError(
                "A decoder needs a context: call it as `layer(inputs, context)`. For a "
                "decoder-only model, construct it with `cross_attention=False`."
            )
        if given and not self.has_cross_attention:
            raise ValueError("This decoder has `cross_attention=False`, so it takes no context.")

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build_sublayers(inputs_shape)
        self._check_context(context_shape is not None)
        if self.has_cross_attention:
            self.cross_attention.build(inputs_shape, context_shape)
            self.cross_attention_norm.build(inputs_shape)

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
        self._check_context(context is not None)
        x, scores = self._apply_attention(
            self.self_attention,
            self.self_attention_norm,
            inputs,
            training,
            padding_mask=padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
        )
        if self.has_cross_attention:
            x, cross_scores = self._apply_attention(
                self.cross_attention,
                self.cross_attention_norm,
                x,
                training,
                context=context,
                padding_mask=padding_mask,
                context_padding_mask=context_padding_mask,
                segment_ids=segment_ids,
                context_segment_ids=context_segment_ids,
            )
            scores = (scores, cross_scores)
        x = self._apply_feed_forward(x, training)
        return (x, scores) if return_attention_scores else x

    def _decode_step(
        self, x: Tensor, cache: KeysValues, memory: KeysValues, context_padding_mask: Tensor
    ) -> tuple[Tensor, KeysValues]:
        """`call` for one new position, from the cached earlier ones and the projected context."""
        attended, cache = self.self_attention._decode_step(
            self.self_attention_norm.sublayer_input(x), cache
        )
        x = self.self_attention_norm(x, attended, training=False)
        attended = self.cross_attention._decode_step(
            self.cross_attention_norm.sublayer_input(x), memory, context_padding_mask
        )
        x = self.cross_attention_norm(x, attended, training=False)
        return self._apply_feed_forward(x, training=False), cache

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cross_attention": self.has_cross_attention}
