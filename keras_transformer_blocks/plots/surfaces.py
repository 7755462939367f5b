"""The loss around a model's weights (Li et al. 2018)."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops
from tqdm import tqdm

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.plots.figures import AS_TYPED, new_figure, pyplot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def landscape(
    model: keras.Model | Mapping[str, keras.Model],
    x: Any,
    y: Any = None,
    *,
    points: int = 21,
    radius: float = 1.0,
    seed: int = 0,
    batch_size: int | None = None,
    verbose: bool = True,
) -> "Figure":
    """The loss along two random directions from the weights, which are left as they were.

    Each direction has, filter by filter, the length of the weights, so that models can be compared.
    Biases and norms stay fixed. The figure has a surface, and below it a map with the same values.

    Args:
        model: Any compiled Keras model. A dict of titles and models draws them side by side.
        x, y, batch_size: As in `model.evaluate`, which runs once for each point. Keep them small.
        points: Along each direction. An odd number includes the model itself.
        radius: How far to go each way, in lengths of the weights.
        seed: Of the directions.
        verbose: Show a progress bar on standard error.

    Example:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> model.compile(loss="mse")
        >>> figure = ktb.plots.landscape(model, np.eye(3), np.ones(3), points=5, verbose=False)
        >>> figure.axes[1].images[0].get_array().shape
        (5, 5)
    """
    pyplot()
    models = dict(model) if isinstance(model, Mapping) else {"": model}
    if not models or not all(getattr(each, "compiled", False) for each in models.values()):
        raise invalid(
            "model",
            "must be a Keras model with a loss. Call its `compile()` first; for a task, "
            "compile and give `task.model`.",
        )
    radius, seed = checks.check_positive("radius", radius), checks.check_count("seed", seed, 0)
    offsets = np.linspace(-radius, radius, checks.check_count("points", points, minimum=3))
    x = x.cache() if hasattr(x, "element_spec") else x  # a dataset may differ on each pass
    data = {"x": x, "y": y, "batch_size": batch_size}
    with tqdm(total=len(models) * points**2, unit="point", disable=not verbose) as bar:
        losses = {name: _losses(each, data, offsets, seed, bar) for name, each in models.items()}
    return _drawn(offsets, losses)


def random_direction(name: str, weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A filter is all that leads to one output of a kernel, or one row of an embedding."""
    within = (1,) if name == "embeddings" else tuple(range(weight.ndim - 1))
    direction = rng.standard_normal(weight.shape, "float32")

    def lengths(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(values, dtype="float32").sum(within, keepdims=True))

    return direction * lengths(weight) / lengths(direction)


def _losses(
    model: keras.Model, data: dict[str, Any], offsets: np.ndarray, seed: int, bar: tqdm
) -> np.ndarray:
    """(second direction, first direction)"""
    weights = [w for w in model.trainable_weights if len(w.shape) > 1 and w.name != "bias"]
    if not weights:
        raise UsageError("The model has no trainable kernel to move. Build it first.")
    centers, rng = list(map(ops.convert_to_numpy, weights)), np.random.default_rng(seed)
    directions = [
        [random_direction(weight.name, center, rng) for _ in range(2)]
        for weight, center in zip(weights, centers, strict=True)
    ]
    losses = []
    try:
        for down, across in itertools.product(offsets.tolist(), repeat=2):
            for weight, center, (first, second) in zip(weights, centers, directions, strict=True):
                weight.assign(center + across * first + down * second)
            losses.append(model.evaluate(**data, verbose=0, return_dict=True)["loss"])
            bar.update()
    finally:
        for weight, center in zip(weights, centers, strict=True):
            weight.assign(center)
    return np.reshape(losses, (len(offsets), len(offsets)))


def _drawn(offsets: np.ndarray, losses: dict[str, np.ndarray]) -> "Figure":
    every = np.ma.masked_invalid(list(losses.values()))
    if not every.count():
        raise UsageError("The loss is not finite anywhere.")
    colours = {"cmap": "viridis", "vmin": every.min(), "vmax": every.max()}
    labels = {"xlabel": "First direction", "ylabel": "Second direction"}
    edge = offsets[-1] + (offsets[1] - offsets[0]) / 2
    figure = new_figure(4.4 * len(losses) + 1, 7.6)
    grid, maps = figure.add_gridspec(2, len(losses), height_ratios=(1.2, 1)), []
    for column, (title, values) in enumerate(zip(losses, every, strict=True)):
        surface: Any = figure.add_subplot(grid[0, column], projection="3d")
        surface.plot_surface(*np.meshgrid(offsets, offsets), values.filled(np.nan), **colours)
        surface.set(**labels, zlabel="Loss", zlim=(every.min(), every.max()))
        surface.locator_params(nbins=4)
        surface.set_box_aspect(None, zoom=0.88)  # or the last label is cut off
        surface.set_title(title, **AS_TYPED)
        maps.append(figure.add_subplot(grid[1, column], **labels))
        image = maps[-1].imshow(values, origin="lower", extent=(-edge, edge) * 2, **colours)
        maps[-1].contour(offsets, offsets, values, colors="white", linewidths=0.5)
    figure.colorbar(image, ax=maps, label="Loss")
    return figure
