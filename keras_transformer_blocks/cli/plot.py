"""`ktb plot`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_transformer_blocks import plots
from keras_transformer_blocks.cli.console import given, say
from keras_transformer_blocks.cli.examples import examples_for
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.plots.figures import pyplot
from keras_transformer_blocks.tasks.loading import load


def _saving(draw: Callable[[argparse.Namespace], Any]) -> Callable[[argparse.Namespace], None]:
    def command(arguments: argparse.Namespace) -> None:
        out = Path(arguments.out)
        if out.suffix[1:].lower() not in pyplot().FigureCanvasBase.get_supported_filetypes():
            raise invalid("out", f"must end in a picture format, such as .png or .svg; got {out}.")
        out.parent.mkdir(parents=True, exist_ok=True)
        (figure := draw(arguments)).savefig(out, dpi=120)
        pyplot().close(figure)
        say(f"Saved the picture in {out}.")

    return command


@_saving
def positions(arguments: argparse.Namespace) -> Any:
    position = load(arguments.run) if arguments.run else arguments.position or "sinusoidal"
    return plots.positions(position, **given(arguments, "length", "hidden_dim"))


@_saving
def mask(arguments: argparse.Namespace) -> Any:
    return plots.mask(**given(arguments, "kind", "length", "sliding_window"))


@_saving
def attention(arguments: argparse.Namespace) -> Any:
    choices = {name: _numbers(name, v) for name, v in given(arguments, "layers", "heads").items()}
    options = {**given(arguments, "text", "target", "kind"), **choices}
    return plots.attention(load(arguments.run), **options)


def _numbers(name: str, words: list[str]) -> list[int] | str:
    if words in (["all"], ["mean"]):
        return words[0]
    try:
        return list(map(int, words))
    except ValueError:
        raise invalid(name, f"takes numbers, `all` or `mean`; got {words}.") from None


@_saving
def history(arguments: argparse.Namespace) -> Any:
    return plots.history(arguments.run)


@_saving
def landscape(arguments: argparse.Namespace) -> Any:
    task = load(arguments.run)
    batches = task.dataset(examples_for(task, arguments), seed=0)
    count = min(checks.check_count("batches", arguments.batches), len(batches))
    say(f"Scoring {count} of {len(batches):,} batches at each point.")
    task.model.compile()
    options = given(arguments, "points", "radius", "seed")
    return plots.landscape(task.model, batches.take(count), **options)
