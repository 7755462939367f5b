"""The masks, drawn from the function that attention uses."""

from typing import TYPE_CHECKING

import numpy as np
from keras import ops

from keras_transformer_blocks.choices import MASK_KINDS
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.masks import Places, may_attend
from keras_transformer_blocks.plots.figures import new_figure, number_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def mask(kind: str | None = None, *, length: int = 12, sliding_window: int = 4) -> "Figure":
    """Which query may attend to which key.

    Args:
        kind: "causal"; "padding", of the last third; "window", a causal one; or "packed", with
            three causal examples in a row. By default all four.
        length: The tokens in the row.
        sliding_window: The width of the window.

    Example:
        >>> ktb.plots.mask("causal", length=3).axes[0].images[0].get_array().tolist()
        [[True, False, False], [True, True, False], [True, True, True]]
    """
    kinds = MASK_KINDS if kind is None else [checks.check_choice("kind", kind, MASK_KINDS)]
    checks.check_count("length", length, 3, 1000)
    checks.check_count("sliding_window", sliding_window)
    figure = new_figure(max(2.6 * len(kinds), 3.6), 3.2)
    for axes, name in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        visible = _visible(name, length, sliding_window)
        axes.imshow(visible, cmap="Blues", vmin=-0.1, vmax=1.3, interpolation="nearest")
        axes.set(title=name.capitalize(), xlabel="Key", ylabel="Query")
        number_whole(axes.xaxis, axes.yaxis)
    figure.suptitle("Dark: the query may attend to the key")
    return figure


def _visible(kind: str, length: int, window: int) -> np.ndarray:
    index = ops.arange(length, dtype="int32")[None]
    thirds = 3 * index // length
    places = Places(
        index,
        index,
        segment_ids=thirds if kind == "packed" else None,
        padding_mask=thirds < 2 if kind == "padding" else None,
    )
    visible = may_attend(
        places, places, causal=kind != "padding", window=window if kind == "window" else None
    )
    return np.broadcast_to(ops.convert_to_numpy(visible)[0, 0], (length, length))
