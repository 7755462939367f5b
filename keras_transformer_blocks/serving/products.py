"""What takes the place of a model's matrix products in an export.

For one short request, starting a product costs about as much as computing it. So projections that
share an input become one product, and the output table is stored transposed, as it is used.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.layers.attention import SelfAttention
from keras_transformer_blocks.layers.base import redefines, walk
from keras_transformer_blocks.layers.dense import Projection, as_rows
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.models.heads import VocabularyHead

Product = Callable[[tf.Tensor], tf.Tensor]  # from (rows, depth) to (rows, width)

_SMALLEST_SIDE = 32  # A thinner matrix, such as a classifier's, would gain nothing.
_SHARE_AN_INPUT = {
    SelfAttention: ("query_dense", "key_dense", "value_dense"),
    FeedForward: ("intermediate_dense", "linear_dense"),
}


class Products:
    """A model's products in float. Each is made when it is first used."""

    def __init__(self, model: keras.Layer) -> None:
        self.resources: list[Any] = []  # what the export must store for them
        self.copied: set[int] = set()  # the ids of the weights whose values they hold
        self._methods: dict[int, dict[str, Any]] = {}
        layers = list(walk(model))  # a group comes before its members
        self._outputs = [e.output_embedding for e in layers if isinstance(e, VocabularyHead)]
        for layer in layers:
            group = _group_in(layer)
            if _can_join(group) and not any(id(each) in self._methods for each in group):
                self._replace_projections(group)
            elif _is_replaceable_table(layer):
                self._methods[id(layer)] = self._table_methods(layer)

    def methods_for(self, layer: keras.Layer) -> dict[str, Any]:
        """For `changed_copy`: what replaces a projection's or an output table's product."""
        return self._methods.get(id(layer), {})

    def new_product(self, kernels: list[keras.Variable]) -> Product:
        """The product with these kernels, concatenated. A single one is not copied."""
        matrix = self._stored(self._copy_of(kernels)) if kernels[1:] else kernels[0].value
        return functools.partial(_times, matrix)

    def _table_methods(self, layer: TokenEmbedding) -> dict[str, Any]:
        """Only for a known output table. Any other is looked up faster as it is."""
        if layer not in self._outputs:
            return {}
        columns = made_once(lambda: self._stored(self._copy_of([layer.embeddings]).T))
        return {
            "projector": lambda: of_any_rank(functools.partial(_times, columns())),
            "_look_up": lambda ids: _columns(columns(), ids),
        }

    def _copy_of(self, weights: list[keras.Variable]) -> np.ndarray:
        """Their values, concatenated. The export then keeps them only if it still reads them."""
        self.copied.update(map(id, weights))
        return np.concatenate([each.numpy() for each in weights], axis=1)

    def _stored(self, matrix: np.ndarray) -> "tf.Variable":
        self.resources.append(tf.Variable(matrix, trainable=False))
        return self.resources[-1]

    def _replace_projections(self, group: list[Projection]) -> None:
        product = made_once(lambda: self.new_product([each.base_kernel for each in group]))

        @functools.lru_cache(1)  # The first of them to get an input computes for the others too.
        def parts(x: Any, graph: tf.Graph) -> list[tf.Tensor]:
            joined = product()(as_rows(x.deref()))
            return tf.split(joined, [each.units for each in group], 1) if group[1:] else [joined]

        def part(index: int, x: tf.Tensor) -> tf.Tensor:
            return parts(x.ref(), tf.compat.v1.get_default_graph())[index]

        for index, layer in enumerate(group):
            activation = _silu if layer.activation is keras.activations.silu else layer.activation
            own = {"times_kernel": functools.partial(part, index), "activation": activation}
            self._methods[id(layer)] = own


def made_once(make: Callable[[], Any]) -> Callable[[], Any]:
    """On first use, outside the graph that is being traced, and not in a GPU's memory."""

    @functools.cache
    def made() -> Any:
        with tf.init_scope(), tf.device("CPU"):
            return make()

    return made


def of_any_rank(product: Product) -> Product:
    def times(x: tf.Tensor) -> tf.Tensor:
        y = product(as_rows(x))
        return y if x.shape.rank == 2 else tf.reshape(y, (*keras.ops.shape(x)[:-1], y.shape[1]))

    return times


def _group_in(layer: keras.Layer) -> list[Any]:
    """Its parts that share an input, or else itself."""
    for kind, names in _SHARE_AN_INPUT.items():
        if isinstance(layer, kind):
            return [getattr(layer, name, None) for name in names]
    return [layer]


def _can_join(group: list[Any]) -> bool:
    if not all(isinstance(each, Projection) and not each.quantization_mode for each in group):
        return False
    kernels = [each.base_kernel for each in group]
    return all(_is_large(each) and each.shape[0] == kernels[0].shape[0] for each in kernels)


def _is_replaceable_table(layer: keras.Layer) -> bool:
    is_table = isinstance(layer, TokenEmbedding) and layer.built and _is_large(layer.embeddings)
    return is_table and not redefines(layer, "projector", since="_look_up")


def _is_large(matrix: keras.Variable) -> bool:
    return min(matrix.shape) >= _SMALLEST_SIDE


def _times(matrix: "tf.Variable", rows: tf.Tensor) -> tf.Tensor:
    return _unfused(rows @ tf.cast(matrix, rows.dtype))


def _columns(matrix: "tf.Variable", ids: tf.Tensor) -> tf.Tensor:
    """`matrix.T[ids]`, without a transpose."""
    depth, width = matrix.shape
    places = tf.cast(ids, tf.int64)[..., None] + width * np.arange(depth, dtype="int64")
    return tf.gather(tf.reshape(matrix, [-1]), places)


def _silu(x: tf.Tensor) -> tf.Tensor:
    return x * _unfused(tf.sigmoid(x))


def _unfused(x: tf.Tensor) -> tf.Tensor:
    """`x`, behind an op that keeps the server from fusing what made it with what uses it.

    oneDNN's fused kernels are built anew for each number of rows, and are slower for a few.
    """
    return tf.ensure_shape(x, x.shape)
