"""A sequence layer along one axis of a larger tensor."""

import math
import numbers
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    Shape,
    Tensor,
    carried_mask,
    serializable,
    with_mask,
)
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.masks import as_bool, over_first_axes
from keras_transformer_blocks.layers.parts import as_part, call_on_placeholders, call_part
from keras_transformer_blocks.layers.sequence_layer import SequenceLayer, sequence_call


@serializable
class Axial(SequenceLayer):
    """Runs a sequence layer on each line along one axis, such as an image's rows or a video's time.

    Args:
        layer: Any Keras layer that takes `(batch, length, features)`. It may change the length
            and the features, as `PatchEmbedding` does, or remove the length, as `Pooling` does.
        axis: Any but the batch's and the features'. It may count from the end.

    Call:
        inputs: `(batch, ..., features)`. The output has its axes, in their order.
        padding_mask, segment_ids, positions: The input's shape without the features, or its first
            axes. `padding_mask` is by default the mask that the input carries.
        attention_mask, attention_bias: The same for all lines, so without a batch axis.

    Example:
        >>> ktb.layers.Axial(ktb.layers.EncoderBlock(4, 32), axis=2)(np.ones((2, 3, 5, 16))).shape
        TensorShape([2, 3, 5, 16])
    """

    _takes_any_rank = True

    def __init__(self, layer: keras.Layer, axis: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(axis, bool) or not isinstance(axis, numbers.Integral) or axis in (0, -1):
            raise invalid("axis", f"must lie between the batch and the features; got {axis!r}.")
        self.layer: keras.Layer = as_part("layer", layer)
        self.axis: int = int(axis)

    def _axis_of(self, shape: Shape) -> int:
        self._check_shape(shape)
        axis = self.axis + len(shape) * (self.axis < 0)
        if not 0 < axis < len(shape) - 1:
            between = f"must lie between the batch and the features of {tuple(shape)}"
            raise invalid("axis", f"{between}; got {self.axis}.")
        return axis

    def _line_shape(self, shape: Shape) -> Shape:
        """What the layer makes of one line. This also builds it."""
        line = (None, shape[self._axis_of(shape)], shape[-1])
        found = getattr(call_on_placeholders(self.layer, self.compute_dtype, line), "shape", ())
        if len(found) not in (2, 3):
            raise invalid("layer", f"must give one sequence or one vector for each of {line}.")
        return tuple(found[1:])

    def build(self, input_shape: Shape) -> None:
        self._line_shape(input_shape)

    @sequence_call
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Tensor = None,
        segment_ids: Tensor = None,
        positions: Tensor = None,
        attention_mask: Tensor = None,
        attention_bias: Tensor = None,
        training: bool | None = None,
    ) -> Tensor:
        axis = self._axis_of(inputs.shape)
        outer = [size for each, size in enumerate(ops.shape(inputs)[:-1]) if each != axis]
        for name, values, rank in (("mask", attention_mask, 2), ("bias", attention_bias, 3)):
            if values is not None and len(values.shape) > rank and values.shape[0] != 1:
                raise invalid(f"attention_{name}", "serves all lines, so it has no batch axis.")
        if padding_mask is not None:
            padding_mask, inputs = as_bool("padding_mask", padding_mask, inputs)

        def as_lines(x: Tensor) -> Tensor:
            x = ops.moveaxis(x, axis, len(outer))
            return ops.reshape(x, (math.prod(outer), *ops.shape(x)[len(outer) :]))

        def from_lines(x: Tensor, has_length: bool) -> Tensor:
            x = ops.reshape(x, (*outer, *ops.shape(x)[1:]))
            return ops.moveaxis(x, len(outer), axis) if has_length else x

        given = {"padding_mask": padding_mask, "segment_ids": segment_ids, "positions": positions}
        own = {
            name: None if values is None else as_lines(over_first_axes(name, values, inputs))
            for name, values in given.items()
        }
        own |= {"attention_mask": attention_mask, "attention_bias": attention_bias}
        lines = call_part(self.layer, as_lines(inputs), training=training, **own)
        has_length, mask = len(lines.shape) == 3, own["padding_mask"]
        if mask is not None:  # a line of padding stays so, whatever tokens its layer adds
            mask = ops.any(mask, axis=1, keepdims=has_length)
        if mask is not None and has_length:
            new = carried_mask(lines)
            mask = ops.logical_and(
                mask, ops.ones(ops.shape(lines)[:2], "bool") if new is None else new
            )
        y = from_lines(lines, has_length)
        return y if mask is None else with_mask(y, from_lines(mask, has_length))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        """Where the layer changes the length, only `call` knows the new mask."""
        if previous_mask is None:
            return None
        line = (None, inputs.shape[self._axis_of(inputs.shape)], inputs.shape[-1])
        x, mask = keras.KerasTensor(line), keras.KerasTensor(line[:2], "bool")
        own = self.layer.compute_mask(x, mask) if self.layer.supports_masking else mask
        is_kept = own is mask and checks.shapes_match(
            self._line_shape(inputs.shape)[:-1], line[1:2]
        )
        return super().compute_mask(inputs, previous_mask) if is_kept else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axis, (*length, width) = self._axis_of(input_shape), self._line_shape(input_shape)
        return (*input_shape[:axis], *length, *input_shape[axis + 1 : -1], width)

    def _arguments(self) -> dict[str, Any]:
        return serialized(self, "layer", "axis")
