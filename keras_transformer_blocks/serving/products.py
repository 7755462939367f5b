"""What takes the place of a model's matrix products in an export.

For one short request, starting a product costs about as much as computing it. So projections that
share an input become one product, and the output table is stored transposed, as it is used.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.layers.attention import SelfAttention
from keras_transformer_blocks.layers.base import walk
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


class Table(NamedTuple):
    """An embedding table's two uses."""

    product: Product  # with its transpose
    look_up: Callable[[tf.Tensor], tf.Tensor]


class Products:
    """A model's products in float. Each is made when it is first used."""

    def __init__(self, model: keras.Layer) -> None:
        self.resources: list[Any] = []  # what the export must store for them
        self._copied: set[int] = set()
        self._methods: dict[int, dict[str, Any]] = {}
        layers = list(walk(model))  # a group comes before its members
        outputs = [each.output_embedding for each in layers if isinstance(each, VocabularyHead)]
        for layer in layers:
            group = _group_in(layer)
            if all(_is_replaceable(each) and id(each) not in self._methods for each in group):
                self._replace_projections(group)
            elif isinstance(layer, TokenEmbedding) and layer.built and _is_large(layer.embeddings):
                self._replace_table(layer, is_output=layer in outputs)

    def methods_for(self, layer: keras.Layer) -> dict[str, Any]:
        """For `changed_copy`: what replaces a projection's or an output table's product."""
        return self._methods.get(id(layer), {})

    def replaces(self, weight: keras.Variable) -> bool:
        """True if the export needs `weight` only where its graph still reads it."""
        return id(weight) in self._copied

    def new_product(self, kernels: list[keras.Variable]) -> Product:
        """With these side by side. One alone needs no copy."""
        matrix = self._stored(self._joined(kernels)) if kernels[1:] else kernels[0].value
        return functools.partial(_times, matrix)

    def new_table(self, table: keras.Variable) -> Table:
        columns = self._stored(self._joined([table]).T)
        return Table(functools.partial(_times, columns), functools.partial(_columns, columns))

    def _joined(self, weights: list[keras.Variable]) -> np.ndarray:
        self._copied.update(map(id, weights))
        return np.concatenate([each.numpy() for each in weights], axis=1)

    def _stored(self, matrix: np.ndarray) -> tf.Variable:
        self.resources.append(tf.Variable(matrix, trainable=False))
        return self.resources[-1]

    def _replace_table(self, layer: TokenEmbedding, is_output: bool) -> None:
        table = _made_once(lambda: self.new_table(layer.embeddings))

        def logits_of(x: tf.Tensor) -> tf.Tensor:
            logits = table().product(as_rows(x))
            shape = (*keras.ops.shape(x)[:-1], layer.vocabulary_size)
            return logits if x.shape.rank == 2 else tf.reshape(logits, shape)

        own: dict[str, Any] = {"projector": lambda: logits_of}
        if is_output:  # Other tables are looked up faster as they are.
            own["_look_up"] = lambda ids: table().look_up(ids)
        self._methods[id(layer)] = own

    def _replace_projections(self, group: list[Projection]) -> None:
        product = _made_once(lambda: self.new_product([each.base_kernel for each in group]))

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


def _made_once(make: Callable[[], Any]) -> Callable[[], Any]:
    """On first use, outside the graph that is being traced, and not in a GPU's memory."""

    @functools.cache
    def made() -> Any:
        with tf.init_scope(), tf.device("CPU"):
            return make()

    return made


def _group_in(layer: keras.Layer) -> list[Any]:
    """Its parts that share an input, or else itself."""
    for kind, names in _SHARE_AN_INPUT.items():
        if isinstance(layer, kind):
            return [getattr(layer, name, None) for name in names]
    return [layer]


def _is_replaceable(layer: Any) -> bool:
    is_float = isinstance(layer, Projection) and not layer.quantization_mode
    return is_float and _is_large(layer.base_kernel)


def _is_large(matrix: keras.Variable) -> bool:
    return min(matrix.shape) >= _SMALLEST_SIDE


def _times(matrix: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    return _unfused(rows @ tf.cast(matrix, rows.dtype))


def _columns(matrix: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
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
