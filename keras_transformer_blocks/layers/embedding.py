"""Token ids to vectors."""

import functools
from collections.abc import Callable, MutableMapping
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import (
    as_int32,
    is_ragged,
    known_values,
    without_wrapping,
)
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable


@serializable
class TokenEmbedding(keras.layers.Layer):
    """Looks up a vector for each token id, and marks padding for the layers that follow.

    Args:
        vocabulary_size: Number of ids. An id outside the vocabulary raises an error; inside a
            compiled graph, which cannot raise, its vector is NaN.
        hidden_dim: Width of the vectors.
        scale_embeddings: Multiply the vectors by `sqrt(hidden_dim)`, as the paper does.
        padding_id: The id that is padding, or None if there is none.

    Call: ids `(batch, length)`, padded or ragged, to vectors `(batch, length, hidden_dim)`.

    Example:
        >>> ktb.layers.TokenEmbedding(100, 16)(np.array([[5, 6, 7, 0, 0]])).shape
        TensorShape([1, 5, 16])
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        *,
        scale_embeddings: bool = False,
        padding_id: int | None = 0,
        **kwargs: Any,
    ) -> None:
        # Ids that arrive as floats would be rounded by a cast to 16 bits.
        super().__init__(**{**kwargs, "autocast": False})
        self.vocabulary_size = checks.check_count("vocabulary_size", vocabulary_size)
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        self.scale_embeddings = scale_embeddings
        self.padding_id = checks.check_optional_count("padding_id", padding_id, minimum=0)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if is_ragged(inputs):
            if self.padding_id is None:
                raise mistake(
                    "padding_id", "Ragged ids are padded, so TokenEmbedding needs a `padding_id`."
                )
            inputs = inputs.to_tensor(self.padding_id)
        return super().__call__(without_wrapping(inputs), *args, **kwargs)

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(self.vocabulary_size, self.hidden_dim),
            # Tied to the output, this scale starts the logits at unit variance.
            initializer=keras.initializers.RandomNormal(stddev=self.hidden_dim**-0.5),
            autocast=False,  # casting the rows that are used is cheaper than casting the table
        )

    def call(self, inputs: Tensor, *, checked_: bool = False) -> Tensor:
        ids = as_int32(inputs)
        if not checked_:  # which would wait for a GPU
            check_ids(ids, self.vocabulary_size)
        factor = self.hidden_dim**0.5 if self.scale_embeddings else 1.0
        vectors = rows_or_nan(self._look_up, self.vocabulary_size, ids, factor)
        return ops.cast(vectors, self.compute_dtype)

    def _look_up(self, ids: Tensor) -> Tensor:
        """The table's rows. A copy for an export may hold them as columns."""
        return ops.take(self.embeddings, ids, axis=0)

    def projector(self) -> Callable[[Tensor], Tensor]:
        """A function from vectors `(..., hidden_dim)` to tied logits: `x @ embeddingsᵀ`.

        It holds the table transposed, which is faster, so make it once for all steps of a search.

        Example:
            >>> embedding = ktb.layers.TokenEmbedding(100, 16)
            >>> vectors = embedding(np.array([[5, 6, 7]]))
            >>> embedding.projector()(vectors).shape
            TensorShape([1, 3, 100])
        """
        # A table in blocks would be a little faster with oneDNN, but three times as slow without.
        dtype = self.compute_dtype
        return functools.partial(ops.matmul, x2=ops.transpose(ops.cast(self.embeddings, dtype)))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        return None if self.padding_id is None else ops.not_equal(inputs, self.padding_id)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.hidden_dim)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        # The table may be half of a model. Keras would copy the variable twice, but a tensor once.
        for index, weight in enumerate(self.weights):
            store[str(index)] = ops.stop_gradient(weight.value)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "vocabulary_size": self.vocabulary_size,
            "hidden_dim": self.hidden_dim,
            "scale_embeddings": self.scale_embeddings,
            "padding_id": self.padding_id,
        }


def rows_or_nan(
    look_up: Callable[[Tensor], Tensor], size: int, indices: Tensor, factor: float = 1.0
) -> Tensor:
    """`factor * look_up(indices)`. XLA would silently give a wrong index its neighbour's row."""
    nearest = ops.clip(indices, 0, size - 1)
    rows = look_up(nearest)
    factors = ops.where(ops.equal(indices, nearest), factor, float("nan"))
    return rows * ops.cast(ops.expand_dims(factors, -1), rows.dtype)


def check_ids(ids: Tensor, vocabulary_size: int) -> None:
    """Refuse an id outside the vocabulary, where the values are known."""
    values = known_values(ids)
    if values is None:
        return
    outside = values[(values < 0) | (values >= vocabulary_size)]
    if outside.size:
        raise UsageError(
            f"Token id {outside[0]} is outside the vocabulary: with `vocabulary_size="
            f"{vocabulary_size}`, ids run from 0 to {vocabulary_size - 1}."
        )
