"""Encoder and decoder blocks: attention and a feed-forward network, each inside an AddNorm."""

from collections.abc import Iterator
from typing import Any

import keras

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks, options
from keras_transformer_blocks.layers.add_norm import AddNorm
from keras_transformer_blocks.layers.attention import (
    CrossAttention,
    MaskedSelfAttention,
    MultiHeadSelfAttention,
)
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.cache import CacheStep
from keras_transformer_blocks.layers.composite import serialize_part
from keras_transformer_blocks.layers.depth import initializer_gain
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.layers.parts import (
    as_part,
    build_part,
    call_for_scores,
    copy_part,
)
from keras_transformer_blocks.layers.recompute import recomputed
from keras_transformer_blocks.layers.sequence_layer import Chain, takes
from keras_transformer_blocks.layers.stepping import (
    NewCache,
    Stepping,
    check_position_wise,
    new_entry,
    step_part,
)

# The keyword arguments of a call
_MASKS = ("padding_mask", "attention_mask", "attention_bias", "segment_ids", "positions")
OF_ENCODERS = (*_MASKS, "return_attention_scores")
OF_CONTEXT = ("context_padding_mask", "context_segment_ids")
FOR_EVERY_PART = ("padding_mask", "segment_ids", "positions", "training")
_ONLY_FOR_ATTENTION = ("attention_mask", "attention_bias")

_OPTIONS_OF = {
    "self_attention": options.OF_SELF_ATTENTION,
    "cross_attention": options.OF_ATTENTION,
    "feed_forward": options.OF_FEED_FORWARD,
}


class Block(Chain):
    """Up to three sublayers in a row, each inside its AddNorm."""

    _usual_self_attention: type[keras.Layer]

    def __init__(self, parts: dict[str, Any], **kwargs: Any) -> None:
        """Each of `parts` is a layer, True for the usual one, or False for none."""
        own, kwargs = options.BlockOptions.split(type(self), **kwargs)
        super().__init__(**kwargs)
        for name in options.OF_STACKS:
            if getattr(own, name) is not None:
                raise invalid(name, "is for a stack or a model, not for one block.")
        parts = {name: as_part(name, part, True, False) for name, part in parts.items()}
        self.options = own
        self._names = tuple(name for name in parts if parts[name] not in [False])
        self._made = tuple(name for name in self._names if not isinstance(parts[name], keras.Layer))
        if not self._names:
            raise UsageError("A block needs at least one sublayer.")
        used = [*options.OF_ADD_NORM, "normalization", "normalize_first", "num_residuals"]
        used += [
            "recompute",
            "max_length",
            "parallel",
            *(n for each in self._made for n in _OPTIONS_OF[each]),
        ]
        own.check_used(used, "its part was given as a layer, or left out")
        self.has_cross_attention = "cross_attention" in self._names
        count = own.num_residuals or len(self._names)
        for name in _OPTIONS_OF:
            part = add_norm = None
            if name in self._names:
                part = self._usual(name, count) if name in self._made else parts[name]
                add_norm = self._add_norm(name, count)
            setattr(self, name, part)
            setattr(self, f"{name}_norm", add_norm)

    def _usual(self, name: str, num_residuals: float) -> keras.Layer:
        kinds = {"cross_attention": CrossAttention, "feed_forward": FeedForward}
        own = self.options.pick(*_OPTIONS_OF[name])
        rate = own.pop("activation_dropout" if name == "feed_forward" else "attention_dropout")
        own["initializer_gain"] = initializer_gain(self.options.norm_placement, num_residuals)
        kind = kinds.get(name, self._usual_self_attention)
        return kind(**own, dropout=rate, dtype=self.dtype_policy, name=name)

    def _add_norm(self, name: str, num_residuals: float) -> AddNorm:
        is_normalized = self.options.normalize_first or name != self._names[0]
        norm = copy_part(self.options.normalization, dtype=self.dtype_policy, name="norm")
        return AddNorm(
            **self.options.pick(*options.OF_ADD_NORM),
            num_residuals=num_residuals,
            normalization=norm if is_normalized else None,
            dtype=self.dtype_policy,
            name=f"{name}_norm",
        )

    def _sublayers(self) -> Iterator[tuple[str, keras.Layer, AddNorm]]:
        for name in self._names:
            yield name, getattr(self, name), getattr(self, f"{name}_norm")

    def _build_sublayers(self, shape: Shape, context_shape: Shape | None = None) -> None:
        self._note_widths(shape, context_shape)
        # The order decides which initial weights a seed gives: cross-attention draws last.
        for name, sublayer, add_norm in sorted(self._sublayers(), reverse=True):
            context = context_shape if name == "cross_attention" else None
            build_part(name, sublayer, self.compute_dtype, shape, context)
            add_norm.build(shape)

    def _masked_keys(self) -> tuple[str, ...]:
        return ("context",) if self._names[0] == "cross_attention" else ("inputs",)

    def _run(self, **arguments: Any) -> Tensor:
        is_recomputed = self.options.recompute and arguments.get("training")
        if is_recomputed and not arguments.get("return_attention_scores"):
            return recomputed([self], self._forward, **arguments)
        return self._forward(**arguments)

    def _forward(self, inputs: Tensor, **arguments: Any) -> Tensor:
        """`x = LayerNorm(x + sublayer(x))`, for each sublayer."""
        x, scores = inputs, []
        for_norm = {name: arguments.get(name) for name in FOR_EVERY_PART}
        for name, sublayer, add_norm in self._sublayers():
            own = self._arguments_of(name, arguments)
            read = add_norm._before(inputs if self.options.parallel else x, **for_norm)
            y, own_scores = call_for_scores(sublayer, read, **own)
            x = add_norm._add(x, y, **for_norm)
            scores += [] if name == "feed_forward" else [own_scores]
        if not arguments.get("return_attention_scores"):
            return x
        return x, scores[0] if len(scores) == 1 else tuple(scores)

    def _arguments_of(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The context is the cross-attention's. A mask or a bias is for the first attention."""
        others = [] if name == "cross_attention" else ["context", *OF_CONTEXT]
        others += _ONLY_FOR_ATTENTION if name != self._names[0] or name == "feed_forward" else ()
        others += ["return_attention_scores"] if name == "feed_forward" else ()
        return {each: value for each, value in arguments.items() if each not in others}

    def _part_config(self, name: str) -> Any:
        part = getattr(self, name)
        return part is not None and (name in self._made or serialize_part(part))

    def _arguments(self) -> dict[str, Any]:
        parts = {name: self._part_config(name) for name in ("self_attention", "feed_forward")}
        return self.options.get_config() | parts


@serializable
class EncoderBlock(Block):
    """`H = LayerNorm(X + SelfAttention(X))`, then `LayerNorm(H + FFN(H))`.

    Args:
        num_heads: Number of attention heads.
        intermediate_dim: Inner width of the feed-forward network.
        self_attention, feed_forward: Any Keras layer that keeps its input's shape, in place of the
            usual one and the options that would make it. False leaves the sublayer out.
        **options: The block options, which stacks and models take too.
            head_dim, num_key_value_heads, attention_scale, qk_norm, blockwise_threshold, and for
                self-attention alone position, max_wavelength, sliding_window, logit_modifier: As
                in `MultiHeadSelfAttention`.
            activation: As in `FeedForward`. Default "relu".
            use_bias, kernel_initializer, kernel_regularizer: Of all projections.
            norm_placement, normalization, epsilon, layer_scale, drop_path, normalize_output: As in
                `AddNorm`. Default post-norm. A layer as `normalization` is copied for each place.
            parallel: With pre-norm, every sublayer reads the block's input, and their outputs are
                summed, as in GPT-NeoX. Default False.
            dropout: Rate on each sublayer's output, before the residual sum. Default 0.
            attention_dropout: Rate on the attention scores. Default 0.
            activation_dropout: Rate inside the feed-forward network. Default 0.
            num_residuals: The residual connections in the whole stack, which set DeepNorm's
                weight and the first weights' scale. A stack counts them itself.
            recompute: In training, keep only the block's input, and compute the rest again for
                the gradient. Default False.
            normalize_first: With pre-norm, False leaves out the norm before self-attention, for
                an input that has just had one. A stack does so in its first block only.

    Call: As `MultiHeadSelfAttention`, from `(batch, length, features)` to the same shape. A
    sublayer gets those arguments that its `call` declares.

    Example:
        >>> block = ktb.layers.EncoderBlock(4, 64, dropout=0.1, norm_placement="pre")
        >>> block(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
        >>> block = ktb.layers.EncoderBlock(4, feed_forward=keras.layers.Dense(16))
        >>> block(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    _usual_self_attention = MultiHeadSelfAttention

    def __init__(
        self,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        self_attention: keras.Layer | bool = True,
        feed_forward: keras.Layer | bool = True,
        **options: Any,
    ) -> None:
        parts = dict(zip(_OPTIONS_OF, (self_attention, False, feed_forward), strict=True))
        super().__init__(parts, num_heads=num_heads, intermediate_dim=intermediate_dim, **options)

    def build(self, input_shape: Shape) -> None:
        self._build_sublayers(input_shape)

    @takes(*OF_ENCODERS)
    def call(self, inputs: Tensor, **arguments: Any) -> Tensor:
        return self._run(inputs=inputs, **arguments)


@serializable
class DecoderBlock(Block, Stepping):
    """Masked self-attention, cross-attention and the FFN, each with its own Add & Norm.

    Args:
        num_heads, intermediate_dim, self_attention, feed_forward, **options: As in `EncoderBlock`.
            With a `MultiHeadSelfAttention` as `self_attention`, the block is not causal.
        cross_attention: A layer that is called with `(x, context)`, or False for a decoder-only
            model, which has no context.

    Call: As `CrossAttention`, from `(batch, length, features)` to the same shape, except that
    `attention_mask` and `attention_bias` apply to the self-attention, if there is one. The scores
    are the pair `(self_scores, cross_scores)`, or with one attention just its own.
    `new_cache` and `step` give the same outputs a few positions at a time.

    Example:
        >>> ktb.layers.DecoderBlock(4, 64)(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
    """

    _usual_self_attention = MaskedSelfAttention

    def __init__(
        self,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        self_attention: keras.Layer | bool = True,
        cross_attention: keras.Layer | bool = True,
        feed_forward: keras.Layer | bool = True,
        **options: Any,
    ) -> None:
        parts = dict(zip(_OPTIONS_OF, (self_attention, cross_attention, feed_forward), strict=True))
        super().__init__(parts, num_heads=num_heads, intermediate_dim=intermediate_dim, **options)

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build_sublayers(inputs_shape, context_shape)

    @takes(*OF_ENCODERS, *OF_CONTEXT)
    def call(self, inputs: Tensor, context: Tensor = None, **arguments: Any) -> Tensor:
        checks.check_context(self.has_cross_attention, context is not None)
        return self._run(inputs=inputs, context=context, **arguments)

    def _new_entry(self, new: NewCache) -> dict[str, Any]:
        entries = {}
        for name, sublayer, add_norm in self._sublayers():
            if add_norm.norm is not None:
                check_position_wise(add_norm.norm, self._width)
            own = new if name == "cross_attention" else new.without_context()
            entries[name] = new_entry(
                sublayer, own, None if name == "self_attention" else self._width
            )
        return entries

    def _step(self, x: Tensor, entries: Any, step: CacheStep) -> tuple[Tensor, dict[str, Any]]:
        if not isinstance(entries, dict) or entries.keys() != set(self._names):
            raise self._foreign_cache()
        inputs, following, for_norm = x, {}, step.for_every_part
        for name, sublayer, add_norm in self._sublayers():
            read = add_norm._before(inputs if self.options.parallel else x, **for_norm)
            y, following[name] = step_part(sublayer, read, entries[name], step)
            x = add_norm._add(x, y, **for_norm)
        return x, following

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"cross_attention": self._part_config("cross_attention")}
