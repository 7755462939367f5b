"""Products with weights in int8, by a stock op that reaches oneDNN's kernel.

Each row of the input is scaled by its own maximum, so rows stay independent.
"""

import functools
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.layers.attention import CrossAttention, MaskedSelfAttention
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.serving.products import Product, Products, made_once, of_any_rank

# Seven bits. Without VNNI, a CPU adds two products with a uint8 in 16 bits, which 8 would overflow.
_LARGEST_WEIGHT = 63
_ZERO = 128  # as an input, which is a uint8
_BASE = 256  # so many steps of an input's second digit make one of its first
# oneDNN takes up to twice as long over one block of 64 to 256 rows as over several of this size.
_BLOCK, _MOST_IN_BLOCKS = range(16, 49), 256
_CHECKED_SIDE = 32
# A server's error names only the node.
_NODE = "int8_needs_TF_ENABLE_ONEDNN_OPTS_set_to_1"


class Int8Products(Products):
    """A model's products in int8. With `simulated`, float ops give the same results, on any CPU.

    In a decoder without cross-attention, which is a language model, inputs get two digits. A few
    of its features are so large that one digit would leave the others few steps, and its own
    steps mostly wait for the weights in any case.
    """

    def __init__(self, model: keras.Layer, simulated: bool = False) -> None:
        super().__init__(model)
        self.resources.append(check_at_load())
        two_digits = _has(model, MaskedSelfAttention) and not _has(model, CrossAttention)
        self._product = functools.partial(product, simulated=simulated, two_digits=two_digits)

    def new_product(self, kernels: list[keras.Variable]) -> Product:
        return self._product(self._copy_of(kernels).astype("float32"))

    def _table_methods(self, layer: TokenEmbedding) -> dict[str, Any]:
        """Rows are still looked up in float."""
        table = [layer.embeddings]
        product = made_once(lambda: self._product(self._copy_of(table).T.astype("float32")))
        return {"projector": lambda: of_any_rank(product())}


def _has(model: keras.Layer, kind: type) -> bool:
    return any(isinstance(each, kind) for each in walk(model))


def product(matrix: np.ndarray, simulated: bool = False, two_digits: bool = False) -> Product:
    """`x @ matrix`, for the rows `x`.

    With `two_digits`, what rounding takes from a row of `x` is multiplied as a second row.
    """
    depth = len(matrix)
    column_steps = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT
    whole = np.round(matrix / np.where(column_steps > 0, column_steps, 1)).astype("int8")

    # As a function, so that the file has the constants once for all calls.
    @tf.function(input_signature=[tf.TensorSpec([None, depth], tf.uint8)], autograph=False)
    def times(rows: tf.Tensor) -> tf.Tensor:
        return tf.cast((_float_sums if simulated else _integer_sums)(rows, whole), tf.float32)

    traced = times.get_concrete_function()

    def in_one_digit(steps: tf.Tensor) -> tf.Tensor:
        return traced(tf.cast(steps + (_ZERO + 0.5), tf.uint8))

    def in_two_digits(steps: tf.Tensor) -> tf.Tensor:
        steps += _ZERO + (_ZERO + 0.5) / _BASE  # so that both digits of 0 are `_ZERO`
        digits = tf.cast(tf.concat([steps, steps * _BASE], 0), tf.int32)
        coarse, fine = tf.split(traced(tf.cast(digits, tf.uint8)), 2)  # which keeps the last byte
        return coarse + fine * (1 / _BASE)

    def apply(x: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(x, tf.float32)
        # Two reductions are faster than `abs` and one, and a product than a division.
        largest = tf.maximum(tf.reduce_max(rows, 1, True), 1e-30 - tf.reduce_min(rows, 1, True))
        sums = (in_two_digits if two_digits else in_one_digit)(rows * ((_ZERO - 1) / largest))
        return tf.cast(sums * (column_steps / (_ZERO - 1)) * largest, x.dtype)

    return apply


def _integer_sums(rows: tf.Tensor, whole: np.ndarray) -> tf.Tensor:
    """`(rows - 128) @ whole`, as a 1x1 convolution whose bias takes the 128 off.

    The quantized matrix products fall to a kernel 100 times as slow.
    """
    depth, width = whole.shape
    shapes = [(_blocks(count), 1, -1, depth) for count in range(_MOST_IN_BLOCKS + 2)]
    shape = tf.gather(shapes, tf.minimum(tf.shape(rows)[0], len(shapes) - 1))
    sums, _, _ = tf.raw_ops.QuantizedConv2DWithBias(
        input=tf.bitcast(tf.reshape(rows, shape), tf.quint8),
        filter=tf.constant(whole[None, None], tf.qint8),  # the kernel refuses a variable
        bias=-_ZERO * whole.sum(axis=0, dtype="float32"),
        min_input=0.0,  # with these ranges, each step is 1
        max_input=255.0,
        min_filter=-127.0,
        max_filter=127.0,
        strides=[1] * 4,
        padding="VALID",
        name=_NODE,
    )
    return tf.reshape(tf.bitcast(sums, tf.int32), [-1, width])


def _blocks(rows: int) -> int:
    """The fewest equal blocks of a quick size, or 1 if there are none."""
    counts = (rows // size for size in _BLOCK if rows % size == 0 and 0 < rows <= _MOST_IN_BLOCKS)
    return min(counts, default=1)


def _float_sums(rows: tf.Tensor, whole: np.ndarray) -> tf.Tensor:
    return tf.cast((tf.cast(rows, tf.float64) - _ZERO) @ tf.cast(whole, tf.float64), tf.int32)


@functools.cache
def check_at_load() -> Any:
    """A resource whose initializer makes one product. A server that cannot then refuses to load."""

    class Check(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self) -> tf.Tensor:
            return tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[])

        def _initialize(self) -> Any:
            rows = tf.random.uniform([1, _CHECKED_SIDE], 255, 256, tf.int32)  # no constant to fold
            whole = np.full((_CHECKED_SIDE, _CHECKED_SIDE), _LARGEST_WEIGHT, "int8")
            sums = _integer_sums(tf.cast(rows, tf.uint8), whole)
            is_right = tf.reduce_all(sums == (255 - _ZERO) * _LARGEST_WEIGHT * _CHECKED_SIDE)
            return tf.debugging.Assert(is_right, ["This machine's int8 products are wrong."])

    return Check()
