"""Where matplotlib comes in."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Without these, matplotlib would read a user's text between two `$` as a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'Plots need matplotlib. In the clone, run `pip install ".[plots]"`.'
        ) from error
    return matplotlib.pyplot


def new_figure(width: float, height: float) -> "Figure":
    """In inches. It is pyplot's, so that `plt.show()` shows it."""
    return pyplot().figure(figsize=(width, height), layout="constrained")


def number_whole(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(pyplot().MaxNLocator("auto", integer=True))
