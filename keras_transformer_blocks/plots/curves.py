"""The course of a run."""

import os
from typing import TYPE_CHECKING, Any

import keras

from keras_transformer_blocks.errors import UsageError, invalid, warn
from keras_transformer_blocks.plots.figures import AS_TYPED, new_figure, number_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def history(run: Any) -> "Figure":
    """The training and validation loss, each other validation score, and the learning rate.

    Args:
        run: A run folder, a trained task or its `history`, or the `History` of any `fit()`.

    Example:
        >>> task = ktb.tasks.TextGenerator.from_examples("one two three\\n")
        >>> _ = task.fit("one two three\\n", epochs=3, verbose=False)
        >>> [axes.get_ylabel() for axes in ktb.plots.history(task).axes]
        ['Loss', 'Learning rate']
    """
    clock, records = _records(run)
    names = dict.fromkeys(name for record in records for name in record)
    panels = {"Loss": ["loss", "val_loss"]}
    for name in names:
        if name.startswith("val_") and name != "val_loss":
            panels[f"Validation {name.removeprefix('val_').replace('_', ' ')}"] = [name]
    if "learning_rate" in names:
        panels["Learning rate"] = ["learning_rate"]

    figure = new_figure(3.1 * len(panels) + 0.4, 3)
    grid = figure.subplots(1, len(panels), squeeze=False, sharex=True)[0]
    for axes, (label, curves) in zip(grid, panels.items(), strict=True):
        for name in (each for each in curves if each in names):
            points = [(record[clock], record[name]) for record in records if name in record]
            is_validation = name.startswith("val_")
            axes.plot(
                *zip(*points, strict=True),
                color="C1" if is_validation else "C0",
                marker="." if len(points) < 50 else "",
                label="Validation" if is_validation else "Training",
            )
        axes.set_xlabel(clock.capitalize())
        axes.set_ylabel(label, **AS_TYPED)
        axes.grid(alpha=0.3)
        number_whole(axes.xaxis)
    grid[0].legend()
    return figure


def _records(run: Any) -> tuple[str, list[dict[str, float]]]:
    if isinstance(run, str | os.PathLike):
        from keras_transformer_blocks.tasks.loading import load  # it needs TensorFlow

        run = load(run)
    if isinstance(run, keras.callbacks.History):
        clock, logs = "epoch", run.history
        records = [{clock: epoch + 1} for epoch in getattr(run, "epoch", [])]
        for name, values in logs.items():
            if len(values) != len(records):
                warn(f"`{name}` is left out: a History does not say in which epochs it was logged.")
                continue
            for record, value in zip(records, values, strict=True):
                record[name] = value
    elif isinstance(records := getattr(run, "history", run), list):
        clock = "step"
    else:
        raise invalid(
            "run", f"must be a run folder, a task or the result of `fit()`; got {run!r:.60}."
        )
    if not records:
        raise UsageError("This run has no history: `ktb train` or a task's `fit` records one.")
    return clock, records
