"""Where matplotlib comes in."""

from typing import TYPE_CHECKING, Any

from keras_transformer_blocks.errors import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Without these, matplotlib would read a user's text between two `$` as a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    return require("matplotlib.pyplot", "plots", "Plotting")


def new_figure(width: float, height: float) -> "Figure":
    """In inches. It is pyplot's, so that `plt.show()` shows it."""
    return pyplot().figure(figsize=(width, height), layout="constrained")


def number_whole(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(pyplot().MaxNLocator("auto", integer=True))
