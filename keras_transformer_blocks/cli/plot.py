"""`ktb plot`."""

import argparse
from pathlib import Path
from typing import Any

from keras_transformer_blocks import plots
from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.corpora import CORPORA
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.plots.figures import pyplot
from keras_transformer_blocks.tasks.loading import load


def plot(arguments: argparse.Namespace) -> None:
    """draw positions, masks, attention, the history of a run, or a loss landscape"""
    out, formats = Path(arguments.out), pyplot().FigureCanvasBase.get_supported_filetypes()
    if out.suffix[1:].lower() not in formats:
        raise ValueError(f"`--out` must end in a picture format, such as .png or .svg; got {out}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    figure = arguments.draw(arguments)
    figure.savefig(out, dpi=120)
    pyplot().close(figure)
    say(f"Saved the picture in {out}.")


def positions(arguments: argparse.Namespace) -> Any:
    """a position scheme, as a heat map"""
    position = load(arguments.run) if arguments.run else arguments.position or "sinusoidal"
    return plots.positions(position, **given(arguments, "length", "hidden_dim"))


def mask(arguments: argparse.Namespace) -> Any:
    """the causal, padding, window and packed masks"""
    return plots.mask(**given(arguments, "kind", "length", "sliding_window"))


def attention(arguments: argparse.Namespace) -> Any:
    """what each token of a text attends to, by layer and head"""
    choices = {name: _numbers(name, v) for name, v in given(arguments, "layers", "heads").items()}
    options = {**given(arguments, "text", "target", "kind"), **choices}
    return plots.attention(load(arguments.run), **options)


def _numbers(name: str, words: list[str]) -> list[int] | str:
    if words in (["all"], ["mean"]):
        return words[0]
    try:
        return list(map(int, words))
    except ValueError:
        raise ValueError(f"`--{name}` takes numbers, `all` or `mean`; got {words}.") from None


def history(arguments: argparse.Namespace) -> Any:
    """the loss, the validation scores and the learning rate of a run"""
    return plots.history(arguments.run)


def landscape(arguments: argparse.Namespace) -> Any:
    """the loss around a run's weights, along two random directions"""
    task = load(arguments.run)
    batches = task.dataset(CORPORA[task.kind].read(arguments.test, arguments), seed=0)
    count = min(checks.check_count("batches", arguments.batches), len(batches))
    say(f"Scoring {count} of {len(batches):,} batches at each point.")
    task.model.compile()
    options = given(arguments, "points", "radius", "seed")
    return plots.landscape(task.model, batches.take(count), **options)
