"""Trained vectors that join a sequence, or stand for one."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.masks import as_bool
from keras_transformer_blocks.layers.sequence_layer import SequenceLayer, sequence_call


@serializable
class LearnedTokens(SequenceLayer):
    """Puts trained vectors before each row: a class token, registers or a soft prompt.

    Args:
        count: Number of vectors.
        prepend: False gives only the vectors, once for each row of the input, as a Perceiver's
            latents or DETR's queries.
        hidden_dim: Their width, if `prepend` is False. By default that of the input.

    Call: `(batch, length, features)` to `(batch, count + length, features)`, with the mask
    extended. With `prepend=False`, `(batch, ..., features)` to `(batch, count, hidden_dim)`.

    Example:
        >>> ktb.layers.LearnedTokens(1)(np.ones((2, 5, 16))).shape
        TensorShape([2, 6, 16])
    """

    def __init__(
        self, count: int, prepend: bool = True, *, hidden_dim: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(prepend, bool):
            raise invalid(
                "prepend", f"is True or False; got {prepend!r}. A width is `hidden_dim=`."
            )
        self.count, self.prepend = checks.check_count("count", count), prepend
        self.hidden_dim = checks.check_optional_count("hidden_dim", hidden_dim)
        if prepend and hidden_dim is not None:
            raise invalid(
                "hidden_dim", "is only for `prepend=False`. Tokens have their row's width."
            )
        self._takes_any_rank = not prepend

    def build(self, input_shape: Shape) -> None:
        width = self.hidden_dim or self._check_shape(input_shape)
        self._width = width if self.prepend else None
        start = keras.initializers.RandomNormal(stddev=width**-0.5)
        self.embeddings = self.add_weight((self.count, width), start, name="embeddings")

    @sequence_call
    def call(self, inputs: Tensor, *, padding_mask: Tensor = None) -> Tensor:
        tokens = ops.expand_dims(ops.cast(self.embeddings, self.compute_dtype), 0)
        tokens = ops.broadcast_to(tokens, (ops.shape(inputs)[0], *self.embeddings.shape))
        if not self.prepend:
            return tokens
        self._check_call({"inputs": inputs, "padding_mask": padding_mask})
        if padding_mask is not None:
            _, inputs = as_bool("padding_mask", padding_mask, inputs)
        return ops.concatenate([tokens, inputs], axis=1)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        if previous_mask is None or not self.prepend:
            return None
        widths = [(0, 0), (self.count, 0)]
        return ops.pad(ops.cast(previous_mask, "int32"), widths, constant_values=1) > 0

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if not self.prepend:
            width = self.embeddings.shape[1] if self.built else self.hidden_dim or input_shape[-1]
            return input_shape[0], self.count, width
        rows, length, width = super().compute_output_shape(input_shape)
        return rows, None if length is None else self.count + length, width

    def _arguments(self) -> dict[str, Any]:
        return serialized(self, "count", "prepend", "hidden_dim")
