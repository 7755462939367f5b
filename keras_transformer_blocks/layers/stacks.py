"""Encoder and decoder: blocks in a row."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable, sublayers
from keras_transformer_blocks.layers.blocks import (
    FOR_EVERY_PART,
    OF_CONTEXT,
    OF_ENCODERS,
    DecoderBlock,
    EncoderBlock,
)
from keras_transformer_blocks.layers.cache import CacheStep
from keras_transformer_blocks.layers.composite import Blocks, serialize_part, serialized
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.normalization import new_norm
from keras_transformer_blocks.layers.options import OF_STACKS, BlockOptions
from keras_transformer_blocks.layers.parts import (
    as_part,
    build_part,
    call_for_scores,
    call_part,
    takes_context,
)
from keras_transformer_blocks.layers.positions import AddedPositions
from keras_transformer_blocks.layers.sequence_layer import Chain, takes
from keras_transformer_blocks.layers.stepping import (
    NewCache,
    Stepping,
    check_position_wise,
    new_entry,
    step_part,
)


class Stack(Chain):
    """What both stacks do: add positions, run the blocks, and normalize a pre-norm output."""

    _usual_block: type[EncoderBlock | DecoderBlock]

    def __init__(
        self,
        num_layers: int | None,
        for_blocks: dict[str, Any],
        *,
        blocks: Sequence[keras.Layer] | None = None,
        input_dropout: float = 0.0,
        normalize_input: bool = False,
        skip_leading_padding: bool = True,
        **kwargs: Any,
    ) -> None:
        options, kwargs = BlockOptions.split(type(self), **kwargs)
        super().__init__(**kwargs)
        self.options, self.num_layers = options, num_layers
        self._has_given_blocks = blocks is not None
        position = self._new_position(options.position, options.max_wavelength)
        self.added_positions = position if isinstance(position, AddedPositions) else None
        if self.added_positions is not None and isinstance(options.position, str):
            self.added_positions.skip_leading_padding = skip_leading_padding
        self.input_dropout = checks.check_rate("input_dropout", input_dropout)
        self.dropout_layer = Dropout(self.input_dropout, dtype=self.dtype_policy, name="dropout")
        made = self._new_blocks(position, for_blocks) if blocks is None else self._given(blocks)
        self.blocks, self.num_layers = Blocks(made), len(made)
        self.has_cross_attention = any(map(takes_context, self.blocks))
        last = getattr(self.blocks[-1], "options", None)
        last = last if isinstance(last, BlockOptions) else BlockOptions()
        kind = (last.normalization, last.epsilon, self.dtype_policy)
        self.input_norm = new_norm(*kind, "input_norm") if normalize_input else None
        self.final_norm = new_norm(*kind, "final_norm") if last.norm_placement == "pre" else None

    def _given(self, blocks: Any) -> list[keras.Layer]:
        if not isinstance(blocks, list | tuple) or not blocks:
            raise invalid("blocks", f"must be a list of one or more Keras layers; got {blocks!r}.")
        if self.num_layers is not None:
            raise invalid("num_layers", "would not be used, because `blocks` are given.")
        used = () if self.added_positions is None else ("position", "max_wavelength", "max_length")
        self.options.check_used(used, "`blocks` are given. Give it to the blocks")
        return [as_part("blocks", block) for block in blocks]

    def _new_blocks(self, position: Any, for_blocks: dict[str, Any]) -> list[keras.Layer]:
        options, count = self.options, checks.check_count("num_layers", self.num_layers)
        # One `position` for all blocks, so that they share a relative bias, as T5's do.
        if self.added_positions is not None or position is None:
            position = self._new_position(options.attention_position, options.max_wavelength)
        elif options.attention_position is not None:
            raise invalid("attention_position", 'goes with a "sinusoidal" or "learned" `position`.')
        shared = options.pick() | dict.fromkeys(OF_STACKS) | for_blocks | {"position": position}
        if options.num_residuals is None:
            shared["num_residuals"] = count * (3 if for_blocks.get("cross_attention") else 2)
        in_global: dict[str, Any] = {"sliding_window": None}
        if wavelength := options.global_max_wavelength:
            rotary = self._new_position("rotary", wavelength)
            in_global |= {"position": rotary, "max_wavelength": wavelength}

        def new_block(index: int) -> keras.Layer:
            is_global = options.global_every is not None and index % options.global_every == 0
            own = {
                "normalize_first": options.normalize_first or index > 0,
                "drop_path": options.drop_path * (index / (count - 1) if count > 1 else 1),
                **(in_global if is_global else {}),
            }
            return self._usual_block(**shared | own, dtype=self.dtype_policy, name=f"block_{index}")

        return [new_block(index) for index in range(count)]

    def _new_position(self, position: Any, max_wavelength: float) -> Any:
        length = self.options.max_length
        return position_option.get(position, self.dtype_policy, max_wavelength, length)

    @property
    def layers(self) -> list[keras.Layer]:
        """The sublayers, of which `summary(expand_nested=True)` shows a row each."""
        return sublayers(self)

    @property
    def skip_leading_padding(self) -> bool:
        return getattr(self.added_positions, "skip_leading_padding", True)

    def _build_blocks(self, shape: Shape, context_shape: Shape | None = None) -> None:
        self._note_widths(shape, context_shape)
        parts = [self.added_positions, self.input_norm, self.final_norm]
        for part in (*(each for each in parts if each is not None), *self.blocks):
            context = context_shape if takes_context(part) else None
            build_part("blocks", part, self.compute_dtype, shape, context)

    def _masked_keys(self) -> tuple[str, ...]:
        kinds: set[Any] = {getattr(block, "_masked_keys", tuple)() for block in self.blocks}
        return kinds.pop() if len(kinds) == 1 else ()

    def _start(self, x: Tensor, **arguments: Any) -> Tensor:
        x = self._through(self.added_positions, x, **arguments | {"segment_ids": None})
        x = self._through(self.input_norm, x, **arguments)
        return self._through(self.dropout_layer, x, training=arguments["training"])

    def _through(self, part: keras.Layer | None, x: Tensor, **arguments: Any) -> Tensor:
        return x if part is None else ops.cast(call_part(part, x, **arguments), self.compute_dtype)

    def _run(self, x: Tensor, return_hidden_states: bool = False, **arguments: Any) -> Tensor:
        shared = {name: arguments.get(name) for name in FOR_EVERY_PART}
        without_context = arguments | dict.fromkeys(("context", *OF_CONTEXT))
        x, scores, states = self._start(x, **shared), [], []
        for block in self.blocks:
            own = arguments if takes_context(block) else without_context
            x, own_scores = call_for_scores(block, x, **own)
            scores.append(own_scores)
            states.append(x)
        x = self._through(self.final_norm, x, **shared)
        more = [scores] if arguments.get("return_attention_scores") else []
        more += [states] if return_hidden_states else []
        return (x, *more) if more else x

    def _arguments(self) -> dict[str, Any]:
        own = serialized(self, "input_dropout", "skip_leading_padding")
        own |= {"normalize_input": self.input_norm is not None, **self.options.get_config()}
        if self._has_given_blocks:
            return own | {"blocks": list(map(serialize_part, self.blocks))}
        return own | {"num_layers": self.num_layers}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """A config from before `skip_leading_padding` counts from column 0, as it was trained."""
        stack = super().from_config(config)
        if "skip_leading_padding" not in config and stack.added_positions is not None:
            stack.added_positions.skip_leading_padding = False
        return stack


@serializable
class Encoder(Stack):
    """Encoder blocks in a row. With pre-norm, a normalization, `final_norm`, follows the last.

    Args:
        num_layers: Number of blocks.
        num_heads, intermediate_dim, **options: As in `EncoderBlock`. `drop_path` rises from 0 in
            the first block to its value in the last. `position` may also be "sinusoidal" or
            "learned" (with `max_length`), which are added to the input. By default there are no
            positions. A stack has three more options:
            attention_position: "rotary", "alibi" or "relative", beside added positions.
            global_every: With a `sliding_window`, the first block and every n-th after it have
                none, and see the whole sequence.
            global_max_wavelength: Of those blocks' rotary positions. By default `max_wavelength`.
        blocks: Any Keras layers that keep their input's shape, in place of the sizes and options.
            A `position` is then one that is added to the input.
        input_dropout: Rate of dropout on the input, after any added positions.
        normalize_input: Normalize the input before that dropout, as BERT and BART do.
        skip_leading_padding: Of added positions that are given by name.

    Call: As `EncoderBlock`, from `(batch, length, features)` to the same shape. The attention
    scores are a list with one entry for each block. With `return_hidden_states=True`, a list of
    each block's output is returned too, after any scores.

    Example:
        >>> encoder = ktb.layers.Encoder(2, num_heads=4, intermediate_dim=64)
        >>> y, states = encoder(np.ones((2, 5, 16)), return_hidden_states=True)
        >>> y.shape, len(states)
        (TensorShape([2, 5, 16]), 2)
    """

    _usual_block = EncoderBlock

    def __init__(
        self,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        **options: Any,
    ) -> None:
        options |= {"num_heads": num_heads, "intermediate_dim": intermediate_dim}
        super().__init__(num_layers, {}, **options)
        if self.has_cross_attention:
            raise invalid("blocks", "has one that takes a context, so they make a `Decoder`.")

    def build(self, input_shape: Shape) -> None:
        self._build_blocks(input_shape)

    @takes(*OF_ENCODERS, "return_hidden_states")
    def call(self, inputs: Tensor, **arguments: Any) -> Tensor:
        return self._run(inputs, **arguments)


@serializable
class Decoder(Stack, Stepping):
    """Decoder blocks in a row. With pre-norm, a normalization, `final_norm`, follows the last.

    Args:
        num_layers, num_heads, intermediate_dim, blocks, **options: As in `Encoder`.
        cross_attention: False for a decoder-only model. Of given `blocks`, those that declare a
            `context` get it.

    Call: As `DecoderBlock`, from `(batch, length, features)` to the same shape. Scores and hidden
    states are as in `Encoder`. `new_cache` and `step` give the same outputs a few positions at a
    time.

    Example:
        >>> decoder = ktb.layers.Decoder(2, num_heads=4, intermediate_dim=64)
        >>> decoder(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
        >>> cache = decoder.new_cache(2, max_length=4, context=np.ones((2, 7, 16)))
        >>> y, cache = decoder.step(np.ones((2, 1, 16)), cache)
        >>> y.shape
        TensorShape([2, 1, 16])
    """

    _usual_block = DecoderBlock

    def __init__(
        self,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        cross_attention: bool = True,
        **options: Any,
    ) -> None:
        options |= {"num_heads": num_heads, "intermediate_dim": intermediate_dim}
        if isinstance(cross_attention, keras.Layer):
            raise invalid("cross_attention", "is True or False here. Give a layer to a block.")
        super().__init__(num_layers, {"cross_attention": bool(cross_attention)}, **options)
        if self.has_cross_attention and not cross_attention:
            raise invalid("cross_attention", "is False, but one of the `blocks` takes a context.")

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build_blocks(inputs_shape, context_shape)

    @takes(*OF_ENCODERS, *OF_CONTEXT, "return_hidden_states")
    def call(self, inputs: Tensor, context: Tensor = None, **arguments: Any) -> Tensor:
        checks.check_context(self.has_cross_attention, context is not None)
        return self._run(inputs, context=context, **arguments)

    def _new_entry(self, new: NewCache) -> tuple[Any, ...]:
        for part in (self.added_positions, self.input_norm, self.final_norm):
            if part is not None:
                check_position_wise(part, self._width)
        alone = new.without_context()
        return tuple(new_entry(each, new if takes_context(each) else alone) for each in self.blocks)

    def _step(self, x: Tensor, entries: Any, step: CacheStep) -> tuple[Tensor, tuple[Any, ...]]:
        if type(entries) is not tuple or len(entries) != len(self.blocks):
            raise self._foreign_cache()
        x, following = self._start(x, **step.for_every_part), []
        for block, entry in zip(self.blocks, entries, strict=True):
            x, entry = step_part(block, x, entry, step)
            following.append(entry)
        return self._through(self.final_norm, x, **step.for_every_part), tuple(following)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"cross_attention": self.has_cross_attention}
