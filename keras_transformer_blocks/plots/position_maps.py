"""A position scheme as a heat map."""

from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.attention import MaskedSelfAttention, SelfAttention
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.layers.parts import copy_part
from keras_transformer_blocks.layers.position_biases import PositionBias
from keras_transformer_blocks.layers.positions import RotaryPositionalEncoding
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.plots.figures import new_figure, number_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LENGTH, _WIDTH, _HEADS = 64, 128, 8


class _Map(NamedTuple):
    values: np.ndarray
    first_column: int
    labels: tuple[str, str, str]  # of the columns, the rows and the colours


def positions(
    position: Any = "sinusoidal", *, length: int | None = None, hidden_dim: int | None = None
) -> "Figure":
    """What a position scheme adds to the embeddings, turns queries by, or adds to the logits.

    Args:
        position: A scheme's name or layer. Or a model or a task, for that of its first stack.
        length: The positions to draw. By default 64, or all of a shorter table.
        hidden_dim: The features, for a scheme that has no weights yet. By default 128.

    Example:
        >>> figure = ktb.plots.positions("sinusoidal", length=50, hidden_dim=32)
        >>> figure.axes[0].images[0].get_array().shape
        (50, 32)
    """
    layer, width, heads, causal = _scheme(getattr(position, "model", position), hidden_dim)
    had_weights = bool(layer.weights)
    if length is None:
        length = min(_LENGTH, getattr(layer, "max_length", _LENGTH))
    length = checks.check_count("length", length, maximum=10_000)
    if isinstance(layer, PositionBias):
        found = _bias_map(layer, length, heads, causal)
    else:
        found = _feature_map(layer, length, width)

    figure = new_figure(8, 4)
    axes, (rows, columns) = figure.subplots(), found.values.shape
    left, largest = found.first_column - 0.5, np.abs(found.values).max()
    image = axes.imshow(
        found.values,
        cmap="RdBu_r",
        vmin=-largest,
        vmax=largest,
        aspect="auto",
        interpolation="nearest",
        extent=(left, left + columns, rows - 0.5, -0.5),
    )
    title = type(layer).__name__ + (", untrained" if layer.weights and not had_weights else "")
    axes.set(title=title, xlabel=found.labels[0], ylabel=found.labels[1])
    number_whole(axes.xaxis, axes.yaxis)
    figure.colorbar(image, label=found.labels[2])
    return figure


def _scheme(position: Any, hidden_dim: int | None) -> tuple[keras.Layer, int, int, bool]:
    """The layer, the features and heads that it acts on, and whether it is causal."""
    width, heads, causal = hidden_dim or _WIDTH, _HEADS, False
    checks.check_optional_count("hidden_dim", hidden_dim)
    if isinstance(position, BaseModel):
        if hidden_dim is not None:
            raise invalid("hidden_dim", "is the model's own, so leave it out.")
        stack, width = position.stacks[0], position.hidden_dim
        position = getattr(stack, "added_positions", None)
        attention = next((each for each in walk(stack) if isinstance(each, SelfAttention)), None)
        if position is None and attention is not None:
            position, heads = attention.position, attention.num_heads
            width = attention.query_dense.units // heads
            causal = isinstance(attention, MaskedSelfAttention)
    layer = position_option.get(position, "float32", 10000)
    if layer is None:
        raise UsageError("There is no position scheme to draw.")
    if layer.weights:
        width = heads = layer.embeddings.shape[1]
    else:
        layer = copy_part(layer, dtype="float32")  # drawing would fix the caller's sizes
    return layer, width, heads, causal


def _feature_map(layer: keras.Layer, length: int, width: int) -> _Map:
    inputs, label = np.zeros((1, length, width), "float32"), "Added to the embedding"
    if isinstance(layer, RotaryPositionalEncoding):
        inputs[..., slice(width // 2) if layer.pairing == "halves" else slice(0, None, 2)] = 1
        label = "Cosine and sine of the turn"
    return _Map(_values(layer(inputs))[0], 0, ("Feature", "Position", label))


def _bias_map(layer: PositionBias, length: int, heads: int, causal: bool) -> _Map:
    keys = length if causal else 2 * length - 1
    logits, query = np.zeros((1, heads, 1, keys), "float32"), np.array([[length - 1]], "int32")
    values = _values(layer(logits, query_positions=query, causal=causal))[0, :, 0]
    labels = ("Key's position minus query's", "Head", "Added to the logit")
    return _Map(values, 1 - length, labels)


def _values(tensor: Any) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))
