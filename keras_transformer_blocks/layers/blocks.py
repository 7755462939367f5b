"""Encoder and decoder blocks: attention and a feed-forward network, each inside an AddNorm."""

from typing import Any

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.add_norm import AddNorm
from keras_transformer_blocks.layers.attention import (
    Attention,
    CrossAttention,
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
from keras_transformer_blocks.layers.cached_step import CachedStep
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.depth import initializer_gain
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.layers.options import NORMALIZATIONS, STACK_OPTIONS, BlockOptions
from keras_transformer_blocks.layers.padding import (
    clean_hidden_keys,
    clean_padding,
    clean_positions,
    padding_is_clean,
)
from keras_transformer_blocks.layers.recompute import recomputed
from keras_transformer_blocks.layers.stepping import Stepping


class Block(SequenceLayer):
    """Self-attention, optional cross-attention and the FFN, each inside its AddNorm."""

    def __init__(
        self,
        self_attention: type[Attention],
        cross_attention: bool,
        num_heads: int,
        intermediate_dim: int,
        kwargs: dict[str, Any],
    ) -> None:
        options, kwargs = BlockOptions.split(type(self), num_heads, intermediate_dim, kwargs)
        super().__init__(**kwargs)
        for name in STACK_OPTIONS:
            if getattr(options, name) is not None:
                raise invalid(name, "is for a stack or a model, not for one block.")
        self.options = options
        self.has_cross_attention = bool(cross_attention)
        own_residuals = 2 + self.has_cross_attention
        self._num_residuals = checks.check_positive(
            "num_residuals",
            own_residuals if options.num_residuals is None else options.num_residuals,
        )
        self._shared: dict[str, Any] = {
            "use_bias": options.use_bias,
            "initializer_gain": initializer_gain(options.norm_placement, self._num_residuals),
        }
        self.self_attention = self._new_attention(
            self_attention,
            name="self_attention",
            position=options.position,
            max_wavelength=options.max_wavelength,
            sliding_window=options.sliding_window,
        )
        self.self_attention_norm = self._new_add_norm(
            "self_attention_norm", options.normalize_first
        )
        if cross_attention:
            self.cross_attention = self._new_attention(CrossAttention, name="cross_attention")
            self.cross_attention_norm = self._new_add_norm("cross_attention_norm")
        self.feed_forward = FeedForward(
            options.intermediate_dim,
            activation=options.activation,
            dropout=options.activation_dropout,
            dtype=self.dtype_policy,
            name="feed_forward",
            **self._shared,
        )
        self.feed_forward_norm = self._new_add_norm("feed_forward_norm")

    def _new_attention(self, kind: type[Attention], **arguments: Any) -> Attention:
        return kind(
            self.options.num_heads,
            head_dim=self.options.head_dim,
            num_key_value_heads=self.options.num_key_value_heads,
            attention_scale=self.options.attention_scale,
            dropout=self.options.attention_dropout,
            blockwise_threshold=self.options.blockwise_threshold,
            dtype=self.dtype_policy,
            **self._shared,
            **arguments,
        )

    def _new_add_norm(self, name: str, normalizes: bool = True) -> AddNorm:
        kind = checks.check_choice("normalization", self.options.normalization, NORMALIZATIONS)
        return AddNorm(
            norm_placement=self.options.norm_placement,
            num_residuals=self._num_residuals,
            normalization=kind if normalizes else None,
            dropout=self.options.dropout,
            epsilon=self.options.epsilon,
            dtype=self.dtype_policy,
            name=name,
        )

    def _build_sublayers(self, shape: Shape) -> None:
        checks.check_sequence(self, shape)
        self.self_attention.build(shape)
        self.self_attention_norm.build(shape)
        self.feed_forward.build(shape)
        self.feed_forward_norm.build(shape)

    def _transforms(self) -> list[Any]:
        cross = [self.cross_attention] if self.has_cross_attention else []
        return [self.self_attention, *cross, self.feed_forward]

    def _projections(self) -> list[Projection]:
        return [each for sublayer in self._transforms() for each in sublayer._projections()]

    def _add_norms(self) -> list[AddNorm]:
        cross = [self.cross_attention_norm] if self.has_cross_attention else []
        return [self.self_attention_norm, *cross, self.feed_forward_norm]

    def _run(
        self,
        inputs: Tensor,
        context: Tensor = None,
        *,
        attention_mask: Tensor,
        positions: Tensor,
        context_padding_mask: Tensor = None,
        context_segment_ids: Tensor = None,
        **shared: Any,
    ) -> Tensor:
        """A full pass. `shared` has the arguments that both attentions take."""
        padding_mask, training = shared["padding_mask"], shared["training"]
        sequences = [clean_hidden_keys(clean_padding(inputs, padding_mask), attention_mask)]
        if context is not None:
            sequences.append(clean_padding(context, context_padding_mask))
        positions = clean_positions(positions, padding_mask)
        own = {**shared, "attention_mask": attention_mask, "positions": positions}
        cross = {
            **shared,
            "context_padding_mask": context_padding_mask,
            "context_segment_ids": context_segment_ids,
        }

        def forward(x: Tensor, context: Tensor = None) -> Tensor:
            with padding_is_clean():
                return self._forward(x, own, {**cross, "context": context}, training)

        if self.options.recompute and training and not shared["return_attention_scores"]:
            return recomputed(self, forward, *sequences)
        return forward(*sequences)

    def _forward(
        self, x: Tensor, own: dict[str, Any], cross: dict[str, Any], training: bool | None
    ) -> Tensor:
        """For a full pass and for a step. `own` and `cross` are the two attentions' arguments."""
        x, scores = _attended(self.self_attention, self.self_attention_norm, x, own)
        if self.has_cross_attention:
            x, cross_scores = _attended(self.cross_attention, self.cross_attention_norm, x, cross)
            scores = (scores, cross_scores)
        transformed = self.feed_forward(self.feed_forward_norm.sublayer_input(x), training=training)
        x = self.feed_forward_norm(x, transformed, training=training)
        return (x, scores) if own.get("return_attention_scores") else x

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options.get_config()}


def _attended(
    attention: Attention, add_norm: AddNorm, x: Tensor, arguments: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    result = attention(add_norm.sublayer_input(x), **arguments)
    attended, scores = result if arguments.get("return_attention_scores") else (result, None)
    kept = {name: arguments.get(name) for name in ("training", "padding_mask")}
    return add_norm(x, attended, **kept), scores


@serializable
class EncoderBlock(Block):
    """`H = LayerNorm(X + SelfAttention(X))`, then `LayerNorm(H + FFN(H))`.

    Args:
        num_heads: Number of attention heads.
        intermediate_dim: Inner width of the feed-forward network.
        **options: The block options, which stacks and models take too.
            head_dim, num_key_value_heads, attention_scale, position, max_wavelength,
                sliding_window, blockwise_threshold: As in `MultiHeadSelfAttention`.
            activation: As in `FeedForward`. Default "relu".
            norm_placement, normalization, epsilon: As in `AddNorm`. Default post-norm.
            dropout: Rate on each sublayer's output, before the residual sum. Default 0.
            attention_dropout: Rate on the attention scores. Default 0.
            activation_dropout: Rate inside the feed-forward network. Default 0.
            use_bias: Whether the projections have biases. Default True.
            num_residuals: The residual connections in the whole stack, which set DeepNorm's
                weight and the first weights' scale. A stack counts them itself.
            recompute: In training, keep only the block's input, and compute the rest again for
                the gradient. Default False.
            normalize_first: With pre-norm, False leaves out the norm before self-attention, for
                an input that has just had one. A stack does so in its first block only.

    Call: As `MultiHeadSelfAttention`, from `(batch, length, features)` to the same shape.

    Example:
        >>> block = ktb.layers.EncoderBlock(4, 64, dropout=0.1, norm_placement="pre")
        >>> block(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(self, num_heads: int, intermediate_dim: int, **options: Any) -> None:
        super().__init__(MultiHeadSelfAttention, False, num_heads, intermediate_dim, options)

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
        positions: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        return self._run(
            inputs,
            padding_mask=padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            positions=positions,
            return_attention_scores=return_attention_scores,
            training=training,
        )


@serializable
class DecoderBlock(Block, Stepping):
    """Masked self-attention, cross-attention and the FFN, each with its own Add & Norm.

    Args:
        num_heads, intermediate_dim, **options: As in `EncoderBlock`.
        cross_attention: False for a decoder-only model, which has no context.

    Call: As `CrossAttention`, from `(batch, length, features)` to the same shape, except that
    `padding_mask`, `attention_mask` and `positions` apply to the self-attention. The scores are
    the pair `(self_scores, cross_scores)`, or without cross-attention just `self_scores`.
    `new_cache` and `step` give the same outputs a few positions at a time.

    Example:
        >>> ktb.layers.DecoderBlock(4, 64)(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
    """

    def __init__(
        self, num_heads: int, intermediate_dim: int, *, cross_attention: bool = True, **options: Any
    ) -> None:
        super().__init__(MaskedSelfAttention, cross_attention, num_heads, intermediate_dim, options)

    def _check_context(self, given: bool) -> None:
        checks.check_context(self.has_cross_attention, given, "`layer(inputs, context)`")

    def _attentions(self) -> tuple[list[Any], list[Any]]:
        return [self.self_attention], [self.cross_attention] if self.has_cross_attention else []

    def _step(self, x: Tensor, step: CachedStep) -> Tensor:
        own, cross = ({"_lookup": each, "training": False} for each in (step.own, step.cross))
        return self._forward(step.tokens(x), own, cross, training=False)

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
        positions: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        self._check_context(context is not None)
        return self._run(
            inputs,
            context,
            padding_mask=padding_mask,
            context_padding_mask=context_padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            context_segment_ids=context_segment_ids,
            positions=positions,
            return_attention_scores=return_attention_scores,
            training=training,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cross_attention": self.has_cross_attention}
