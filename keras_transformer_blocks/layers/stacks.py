"""Encoder and decoder: a number of like blocks in a row."""

from typing import Any

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.attention import KeysValues
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer_blocks.layers.options import BlockOptions


class Stack(SequenceLayer):
    """What both stacks do: make the blocks, run them in turn, and normalize a pre-norm output."""

    def __init__(
        self, num_layers: int, num_heads: int, intermediate_dim: int, kwargs: dict[str, Any]
    ) -> None:
        options, kwargs = BlockOptions.split(type(self), num_heads, intermediate_dim, kwargs)
        super().__init__(**kwargs)
        self.num_layers = checks.check_count("num_layers", num_layers)
        self.options = options

    def _add_blocks(self, kind: type[EncoderBlock | DecoderBlock], **extra: Any) -> None:
        self.blocks = [
            kind(
                **self.options.as_kwargs(), **extra, dtype=self.dtype_policy, name=f"block_{index}"
            )
            for index in range(self.num_layers)
        ]
        self.final_norm = self.blocks[-1].feed_forward_norm._new_final_norm()

    def _build_blocks(self, inputs_shape: Shape, *context_shape: Shape | None) -> None:
        checks.check_sequence(self, inputs_shape)
        for block in self.blocks:
            block.build(inputs_shape, *context_shape)
        if self.final_norm is not None:
            self.final_norm.build(inputs_shape)

    def _run_blocks(self, x: Tensor, return_attention_scores: bool, **arguments: Any) -> Tensor:
        all_scores = []
        for block in self.blocks:
            x = block(x, return_attention_scores=return_attention_scores, **arguments)
            if return_attention_scores:
                x, scores = x
                all_scores.append(scores)
        x = self._finish(x)
        return (x, all_scores) if return_attention_scores else x

    def _finish(self, x: Tensor) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_layers": self.num_layers, **self.options.get_config()}


@serializable
class Encoder(Stack):
    """`num_layers` encoder blocks. With pre-norm, a layer normalization follows the last.

    It adds no positions; put `SinusoidalPositionalEncoding` before it.

    Args:
        num_layers: Number of blocks.
        num_heads, intermediate_dim, **options: As in `EncoderBlock`.

    Call: As `EncoderBlock`, from `(batch, length, features)` to the same shape. The attention
    scores are a list with one entry for each block.

    Example:
        >>> ktb.layers.Encoder(2, num_heads=4, intermediate_dim=64)(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self, num_layers: int, num_heads: int, intermediate_dim: int, **options: Any
    ) -> None:
        super().__init__(num_layers, num_heads, intermediate_dim, options)
        self._add_blocks(EncoderBlock)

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
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        return self._run_blocks(
            inputs,
            return_attention_scores,
            padding_mask=padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            training=training,
        )


@serializable
class Decoder(Stack):
    """`num_layers` decoder blocks. With pre-norm, a layer normalization follows the last.

    Args:
        num_layers: Number of blocks.
        num_heads, intermediate_dim, cross_attention, **options: As in `DecoderBlock`.

    Call: As `DecoderBlock`, from `(batch, length, features)` to the same shape. The attention
    scores are a list with one entry for each block.

    Example:
        >>> decoder = ktb.layers.Decoder(2, num_heads=4, intermediate_dim=64)
        >>> decoder(np.ones((2, 4, 16)), np.ones((2, 7, 16))).shape
        TensorShape([2, 4, 16])
    """

    def __init__(
        self,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        cross_attention: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(num_layers, num_heads, intermediate_dim, options)
        self.has_cross_attention = bool(cross_attention)
        self._add_blocks(DecoderBlock, cross_attention=cross_attention)

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build_blocks(inputs_shape, context_shape)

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
        return self._run_blocks(
            inputs,
            return_attention_scores,
            context=context,
            padding_mask=padding_mask,
            context_padding_mask=context_padding_mask,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            context_segment_ids=context_segment_ids,
            training=training,
        )

    def _empty_caches(self, batch_size: Tensor) -> list[KeysValues]:
        return [block.self_attention._empty_cache(batch_size) for block in self.blocks]

    def _project_context(self, context: Tensor) -> list[KeysValues]:
        return [block.cross_attention._keys_and_values(context) for block in self.blocks]

    def _decode_step(
        self,
        x: Tensor,
        caches: list[KeysValues],
        memories: list[KeysValues],
        context_padding_mask: Tensor,
    ) -> tuple[Tensor, list[KeysValues]]:
        """`call` for one new position, (rows * beams, 1, features). Returns the grown caches."""
        grown = []
        for block, cache, memory in zip(self.blocks, caches, memories, strict=True):
            x, cache = block._decode_step(x, cache, memory, context_padding_mask)
            grown.append(cache)
        return self._finish(x), grown

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cross_attention": self.has_cross_attention}
