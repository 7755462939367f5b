"""Encoder and decoder: a number of like blocks in a row."""

import itertools
from typing import Any

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks, position_option, position_values
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer_blocks.layers.cached_step import CachedStep
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.options import STACK_OPTIONS, BlockOptions
from keras_transformer_blocks.layers.padding import (
    clean_hidden_keys,
    clean_padding,
    clean_positions,
    padding_is_clean,
)
from keras_transformer_blocks.layers.positions import AddedPositions
from keras_transformer_blocks.layers.sharing import step_blocks
from keras_transformer_blocks.layers.stepping import Stepping


class Stack(SequenceLayer):
    """What both stacks do: add positions, run the blocks, and normalize a pre-norm output."""

    def __init__(
        self, num_layers: int, num_heads: int, intermediate_dim: int, kwargs: dict[str, Any]
    ) -> None:
        options, kwargs = BlockOptions.split(type(self), num_heads, intermediate_dim, kwargs)
        super().__init__(**kwargs)
        self.num_layers = checks.check_count("num_layers", num_layers)
        self.options = options

    def _add_layers(
        self,
        kind: type[EncoderBlock | DecoderBlock],
        input_dropout: float,
        normalize_input: bool,
        **extra: Any,
    ) -> None:
        options = self.options
        # One object for all blocks, so that they share a relative bias, as T5's do.
        position = self._new_position(options.position, options.max_wavelength)
        self.added_positions = position if isinstance(position, AddedPositions) else None
        if self.added_positions is not None or position is None:
            position = self._new_position(options.attention_position, options.max_wavelength)
        elif options.attention_position is not None:
            raise invalid("attention_position", 'goes with a "sinusoidal" or "learned" `position`.')
        self.input_dropout = checks.check_rate("input_dropout", input_dropout)
        self.dropout_layer = Dropout(self.input_dropout, dtype=self.dtype_policy)
        residuals = self.num_layers * (3 if extra.get("cross_attention") else 2)
        arguments = options.as_kwargs(
            **STACK_OPTIONS,
            position=position,
            num_residuals=residuals if options.num_residuals is None else options.num_residuals,
            dtype=self.dtype_policy,
            **extra,
        )
        in_global: dict[str, Any] = {"sliding_window": None}
        if wavelength := options.global_max_wavelength:
            rotary = self._new_position("rotary", wavelength)
            in_global |= {"position": rotary, "max_wavelength": wavelength}

        def new_block(index: int) -> Any:
            is_global = options.global_every is not None and index % options.global_every == 0
            own = {"normalize_first": options.normalize_first or index > 0}
            return kind(**arguments | own | (in_global if is_global else {}), name=f"block_{index}")

        self.blocks = [new_block(index) for index in range(self.num_layers)]
        add_norm = self.blocks[-1].feed_forward_norm
        self.input_norm = add_norm._new_norm("input_norm") if normalize_input else None
        self.final_norm = add_norm._new_final_norm()

    def _new_position(self, position: Any, max_wavelength: float) -> Any:
        length = self.options.max_length
        return position_option.get(position, self.dtype_policy, max_wavelength, length)

    def _build_blocks(self, inputs_shape: Shape, *context_shape: Shape | None) -> None:
        checks.check_sequence(self, inputs_shape)
        if self.added_positions is not None and not self.added_positions.built:
            self.added_positions.build(inputs_shape)
        for block in self.blocks:
            block.build(inputs_shape, *context_shape)
        for norm in (self.input_norm, self.final_norm):
            if norm is not None:
                norm.build(inputs_shape)

    def _projections(self) -> list[Projection]:
        return [each for block in self.blocks for each in block._projections()]

    def _dropouts(self) -> list[Dropout]:
        """Those on the input and on each sublayer's output."""
        add_norms = [add_norm for block in self.blocks for add_norm in block._add_norms()]
        return [self.dropout_layer, *(add_norm.sublayer_dropout for add_norm in add_norms)]

    def _start(self, x: Tensor, positions: Tensor, training: bool | None) -> Tensor:
        if self.added_positions is not None:
            x = self.added_positions(x, positions=position_values.values_of(positions))
        if self.input_norm is not None:
            x = self.input_norm(x)
        return self.dropout_layer(x, training=training)

    def _run_blocks(self, x: Tensor, return_attention_scores: bool, **arguments: Any) -> Tensor:
        padding_mask = arguments["padding_mask"]
        x = clean_hidden_keys(clean_padding(x, padding_mask), arguments["attention_mask"])
        arguments["positions"] = clean_positions(arguments["positions"], padding_mask)
        if "context" in arguments:
            arguments["context"] = clean_padding(
                arguments["context"], arguments["context_padding_mask"]
            )
        x, all_scores = self._start(x, arguments["positions"], arguments["training"]), []
        for block in self.blocks:
            with padding_is_clean():
                x = block(x, return_attention_scores=return_attention_scores, **arguments)
            if return_attention_scores:
                x, scores = x
                all_scores.append(scores)
        x = self._finish(x)
        return (x, all_scores) if return_attention_scores else x

    def _finish(self, x: Tensor) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_layers": self.num_layers,
            "input_dropout": self.input_dropout,
            "normalize_input": self.input_norm is not None,
            **self.options.get_config(),
        }


@serializable
class Encoder(Stack):
    """`num_layers` encoder blocks. With pre-norm, a layer normalization follows the last.

    Args:
        num_layers: Number of blocks.
        num_heads, intermediate_dim, **options: As in `EncoderBlock`. Here `position` may also be
            "sinusoidal" or "learned" (with `max_length`), which are added to the input. By
            default there are no positions. A stack has three more options:
            attention_position: "rotary", "alibi" or "relative", beside added positions.
            global_every: With a `sliding_window`, the first block and every n-th after it have
                none, and see the whole sequence.
            global_max_wavelength: Of those blocks' rotary positions. By default `max_wavelength`.
        input_dropout: Rate of dropout on the input, after any added positions.
        normalize_input: Normalize the input before that dropout, as BERT and BART do.

    Call: As `EncoderBlock`, from `(batch, length, features)` to the same shape. The attention
    scores are a list with one entry for each block.

    Example:
        >>> ktb.layers.Encoder(2, num_heads=4, intermediate_dim=64)(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        input_dropout: float = 0.0,
        normalize_input: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(num_layers, num_heads, intermediate_dim, options)
        self._add_layers(EncoderBlock, input_dropout, normalize_input)

    def build(self, input_shape: Shape) -> None:
        self._build_blocks(input_shape)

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
        return self._run_blocks(
            inputs,
            return_attention_scores,
            padding_mask=padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            positions=positions,
            training=training,
        )


@serializable
class Decoder(Stack, Stepping):
    """`num_layers` decoder blocks. With pre-norm, a layer normalization follows the last.

    Args:
        num_layers, num_heads, intermediate_dim, input_dropout, normalize_input, **options: As in
            `Encoder`.
        cross_attention: As in `DecoderBlock`.

    Call: As `DecoderBlock`, from `(batch, length, features)` to the same shape. The attention
    scores are a list with one entry for each block. `new_cache` and `step` give the same outputs a
    few positions at a time.

    Example:
        >>> decoder = ktb.layers.Decoder(2, num_heads=4, intermediate_dim=64)
        >>> decoder(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
        >>> cache = decoder.new_cache(2, max_length=4, context=np.ones((2, 7, 16)))
        >>> y, cache = decoder.step(np.ones((2, 1, 16)), cache)
        >>> y.shape
        TensorShape([2, 1, 16])
    """

    def __init__(
        self,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        cross_attention: bool = True,
        input_dropout: float = 0.0,
        normalize_input: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(num_layers, num_heads, intermediate_dim, options)
        self.has_cross_attention = bool(cross_attention)
        self._add_layers(
            DecoderBlock, input_dropout, normalize_input, cross_attention=cross_attention
        )

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build_blocks(inputs_shape, context_shape)

    def _attentions(self) -> tuple[list[Any], list[Any]]:
        own, cross = zip(*(block._steppable_attentions() for block in self.blocks), strict=True)
        return list(itertools.chain(*own)), list(itertools.chain(*cross))

    def _step(self, x: Tensor, step: CachedStep) -> Tensor:
        x = self._start(x, step.positions, training=False)
        return self._finish(step_blocks(self.blocks, x, step))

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
        return self._run_blocks(
            inputs,
            return_attention_scores,
            context=context,
            padding_mask=padding_mask,
            context_padding_mask=context_padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            context_segment_ids=context_segment_ids,
            positions=positions,
            training=training,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cross_attention": self.has_cross_attention}
