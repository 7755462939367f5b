"""Positions that act on the attention logits, by the distance from query to key."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.devices import for_device
from keras_transformer_blocks.backend.loops import gather
from keras_transformer_blocks.backend.tensors import as_int32, dtype_of, is_float
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.trial import position_wise


class PositionBias(keras.layers.Layer):
    """Adds to each logit a number that depends on the head and on `key - query` position."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})  # 16 bits would round the positions

    def build(self, input_shape: Shape) -> None:
        self._check_logits(input_shape)

    def _check_logits(self, shape: Shape) -> int:
        if len(shape) != 4 or shape[1] is None:
            raise UsageError(
                f"{type(self).__name__} needs `inputs` of shape (batch, heads, queries, keys); "
                f"got {tuple(shape)}."
            )
        return shape[1]

    def _bias(self, offsets: Tensor, heads: int, causal: bool) -> Tensor:
        """(batch, queries, keys) to float32 (batch, heads, queries, keys)."""
        raise NotImplementedError

    @position_wise
    def call(
        self,
        inputs: Tensor,
        *,
        query_positions: Tensor = None,
        key_positions: Tensor = None,
        causal: bool = False,
    ) -> Tensor:
        heads = self._check_logits(inputs.shape)
        inputs = ops.cast(inputs, self._dtype_for(inputs))
        queries, keys = ops.shape(inputs)[2:]
        if query_positions is None:
            query_positions = ops.arange(queries, dtype="int32")[None]
        if key_positions is None:
            key_positions = ops.arange(keys, dtype="int32")[None]
        at, at_keys = (
            for_device(ops.cast(each, "float32") if is_float(each) else as_int32(each))
            for each in (query_positions, key_positions)
        )
        offsets = ops.subtract(ops.expand_dims(at_keys, 1), ops.expand_dims(at, 2))
        return ops.add(inputs, ops.cast(self._bias(offsets, heads, causal), inputs.dtype))

    def compute_output_spec(self, inputs: Tensor, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, self._dtype_for(inputs))

    def _dtype_for(self, logits: Tensor) -> str:
        return "float32" if dtype_of(logits) == "float32" else self.compute_dtype

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)


@serializable
class ALiBiBias(PositionBias):
    """Subtracts `slope * distance` from each logit, with a fixed slope a head (Press et al. 2022).

    Call:
        inputs: Attention logits `(batch, heads, queries, keys)`; the output has the same shape.
        query_positions, key_positions: `(batch, length)`, whole or not. By default 0, 1, 2, ...

    Example:
        >>> ktb.layers.ALiBiBias()(np.zeros((1, 8, 3, 3)))[0, 0, 2].numpy()
        array([-1. , -0.5,  0. ], dtype=float32)
    """

    def _bias(self, offsets: Tensor, heads: int, causal: bool) -> Tensor:
        slopes = _slopes(heads).astype("float32")[:, None, None]
        return ops.multiply(ops.expand_dims(ops.cast(ops.abs(offsets), "float32"), 1), -slopes)


def _slopes(heads: int) -> np.ndarray:
    """`2^(-8i/n)` for a power of two; further heads take the steps in between."""
    power = 2 ** int(np.log2(heads))
    steps = np.concatenate([np.arange(1, power + 1), np.arange(heads - power) + 0.5])
    return 2.0 ** (-8 * steps / power)


@serializable
class RelativePositionBias(PositionBias):
    """T5's bias: a trained number for each head and each bucket of distances.

    Half of the buckets hold one distance each. The rest widen logarithmically up to
    `max_distance`, and all greater distances share the last.

    Args:
        num_buckets: Unless the attention is causal, half serve each direction.
        max_distance: Where the last bucket begins at the latest.

    Call: As `ALiBiBias`, on `(batch, heads, queries, keys)`. With `causal=True`, all buckets
    serve earlier keys; it hides nothing itself. Positions must be whole numbers.

    Example:
        >>> ktb.layers.RelativePositionBias()(np.zeros((1, 4, 5, 5))).shape
        TensorShape([1, 4, 5, 5])
    """

    def __init__(self, *, num_buckets: int = 32, max_distance: int = 128, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_buckets = checks.check_count("num_buckets", num_buckets, minimum=4)
        self.max_distance = checks.check_count("max_distance", max_distance, num_buckets // 2 + 1)

    def build(self, input_shape: Shape) -> None:
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(self.num_buckets, self._check_logits(input_shape)),
            initializer=keras.initializers.RandomNormal(stddev=0.1),
            autocast=False,
        )

    def _bias(self, offsets: Tensor, heads: int, causal: bool) -> Tensor:
        table = self.embeddings
        if heads != table.shape[1]:
            raise UsageError(f"This bias was built for {table.shape[1]} heads; got {heads}.")
        reach = self.max_distance
        buckets = for_device(ops.where(causal, self._buckets(True), self._buckets(False)))
        by_offset = gather(ops.cast(table, "float32"), buckets)
        by_offset = checks.if_whole(by_offset, offsets, "A relative bias needs whole `positions`")
        nearest = ops.cast(ops.clip(offsets, -reach, reach), dtype_of(buckets))
        bias = gather(by_offset, nearest + reach)
        return ops.transpose(bias, (0, 3, 1, 2))

    def _buckets(self, causal: bool) -> np.ndarray:
        """The bucket of each offset from `-max_distance` to `max_distance`."""
        offset = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.num_buckets if causal else self.num_buckets // 2
        distance = np.maximum(-offset, 0) if causal else np.abs(offset)
        exact = count // 2
        share = np.log(np.maximum(distance, exact) / exact) / np.log(self.max_distance / exact)
        wide = np.minimum(exact + (share * (count - exact) + 1e-9).astype(int), count - 1)
        bucket = np.where(distance < exact, distance, wide)
        return (bucket if causal else bucket + count * (offset > 0)).astype("int32")

    def get_config(self) -> dict[str, Any]:
        own = {"num_buckets": self.num_buckets, "max_distance": self.max_distance}
        return {**super().get_config(), **own}
