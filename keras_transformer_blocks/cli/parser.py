"""The commands and their flags. One that is not given leaves the library's default."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from keras_transformer_blocks.cli import demo, importing, plot, preview, train, use
from keras_transformer_blocks.cli.corpora import CORPORA
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.layers.options import NORM_PLACEMENTS
from keras_transformer_blocks.layers.position_option import POSITIONS
from keras_transformer_blocks.models.presets import PRESETS, TRANSFORMER_CHANGES
from keras_transformer_blocks.plots.mask_grids import MASK_KINDS
from keras_transformer_blocks.tasks.paragraphs import SPLIT_CHOICES
from keras_transformer_blocks.training.optimizers import OPTIMIZERS

_RUN = "a folder that `ktb train` or `ktb import` wrote"
_CORPUS = (
    "translate and embed: two files with aligned lines, a table of `source` and `target`, or TMX; "
    "classify: a table of `text` and `label`; tag: CoNLL; generate and fill-mask: plain text. A "
    "table is TSV, CSV or JSON Lines. Any file may be gzipped or zipped"
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        # An abbreviation in a user's script would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments") and "predict" in sys.argv[1:2]:
            message += ". Give the text on standard input: `ktb predict RUN < FILE`"
        self.exit(2, f"ktb: error: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ktb", description="Train a transformer and export it for TF Serving.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        summary = command.__doc__
        subparser = commands.add_parser(
            command.__name__.rstrip("_"), help=summary, description=summary
        )
        subparser.set_defaults(command=command)
        return subparser

    _add_out(add(demo.demo), required=False)
    _add_train_flags(add(train.train))

    showing = add(preview.preview)
    showing.add_argument("task", choices=list(CORPORA))
    showing.add_argument("files", nargs="+", metavar="FILE", help=_CORPUS)
    _add_reading(showing)

    import_ = add(importing.import_)
    flag = import_.add_argument
    flag("name", metavar="NAME_OR_FOLDER", help="such as google-t5/t5-small")
    flag("--prefix", metavar="TEXT", help='goes before each text, as "summarize:" does for T5')
    flag("--revision", metavar="REV", help="a branch, tag or commit on the hub (default: main)")
    _add_out(import_, required=True)

    predict = add(use.predict)
    _add_run_and_search(predict)
    predict.add_argument("--json", action="store_true", help="print every output, as JSON Lines")
    _add_encoding(predict)

    evaluate = add(use.evaluate)
    _add_run_and_search(evaluate, with_n_best=False)
    evaluate.add_argument("--test", nargs="+", required=True, metavar="FILE", help=_CORPUS)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_reading(evaluate)

    export = add(use.export)
    _add_run_and_search(export)
    export.add_argument("directory", metavar="DIR", help="gets DIR/1, then DIR/2, and so on")

    _add_plots(add(plot.plot))
    return parser


def _add_plots(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")

    def add(draw: Callable[[argparse.Namespace], Any]) -> argparse.ArgumentParser:
        kind = kinds.add_parser(draw.__name__, help=draw.__doc__, description=draw.__doc__)
        kind.set_defaults(draw=draw)
        kind.add_argument("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf")
        return kind

    positions = add(plot.positions)
    flag = positions.add_mutually_exclusive_group().add_argument
    flag("run", nargs="?", metavar="RUN", help="draw this run's scheme")
    flag("--position", choices=list(POSITIONS), help="or this one (default: sinusoidal)")
    flag = positions.add_argument
    flag("--length", type=int, metavar="N", help="positions (default: 64)")
    flag("--hidden-dim", type=int, metavar="N", help="features, without a run (default: 128)")

    flag = add(plot.mask).add_argument
    flag("--kind", choices=MASK_KINDS, help="default: all")
    flag("--length", type=int, metavar="N", help="tokens (default: 12)")
    flag("--sliding-window", type=int, metavar="N", help="the window's width (default: 4)")

    flag = add(plot.attention).add_argument
    flag("run", metavar="RUN", help=_RUN)
    flag("--text", required=True, help="the model's input")
    flag("--target", metavar="TEXT", help="for translate (default: the run's own translation)")
    flag("--kind", choices=("encoder", "masked", "cross"), help="default: all that the model has")
    flag("--layers", nargs="+", metavar="N", help="from 0, or `all` or `mean` (default: the last)")
    flag("--heads", nargs="+", metavar="N", help="likewise (default: all)")

    add(plot.history).add_argument("run", metavar="RUN", help="a folder that `ktb train` wrote")

    landscape = add(plot.landscape)
    flag = landscape.add_argument
    flag("run", metavar="RUN", help=_RUN)
    flag("--test", nargs="+", required=True, metavar="FILE", help="as for `ktb evaluate`")
    flag("--batches", type=int, default=1, metavar="N", help="to score at each point (default: 1)")
    flag("--points", type=int, metavar="N", help="along each direction (default: 21)")
    flag("--radius", type=float, metavar="R", help="in lengths of the weights (default: 1)")
    flag("--seed", type=int, metavar="S", help="of the directions (default: 0)")
    _add_reading(landscape)


def _add_train_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ktb train TASK --train FILE [FILE] --out RUN [options]"
    parser.add_argument("task", choices=list(CORPORA))
    parser.add_argument("--train", nargs="+", required=True, metavar="FILE", help=_CORPUS)
    parser.add_argument(
        "--valid", nargs="+", metavar="FILE", help="likewise (default: held out from --train)"
    )
    _add_reading(parser)
    _add_out(parser, required=True).add_argument(
        "--resume", action="store_true", help="go on from that folder's checkpoint, if it has one"
    )

    flag = parser.add_argument_group("model (default: as the preset)").add_argument
    flag("--from", dest="start", metavar="RUN", help="start from this run's model and tokenizer")
    flag(
        "--lora",
        dest="lora_rank",
        type=int,
        metavar="RANK",
        help="with --from: train adapters only",
    )
    flag("--preset", choices=list(PRESETS | TRANSFORMER_CHANGES), help="default: tiny")
    flag("--hidden-dim", type=int, metavar="N", help="width of the model")
    flag("--num-layers", type=int, metavar="N", help="blocks in each stack (tiny-fast: encoder)")
    flag("--num-heads", type=int, metavar="N", help="attention heads")
    flag("--intermediate-dim", type=int, metavar="N", help="inner width of the feed-forward layers")
    flag("--position", choices=list(POSITIONS), help="the position scheme")
    flag("--norm-placement", choices=NORM_PLACEMENTS, help="after or before a sublayer; DeepNorm")
    flag(
        "--dropout",
        type=float,
        metavar="RATE",
        help="on embeddings and residuals (a tiny translator's rises as the data repeats)",
    )
    flag("--vocabulary-size", type=int, metavar="N", help="at most (default: by the corpus)")
    flag(
        "--max-length", type=int, metavar="N", help="tokens in a text (default: 256; generate 128)"
    )

    training = parser.add_argument_group("training")
    length = training.add_mutually_exclusive_group().add_argument
    length("--minutes", type=float, metavar="M", help="train for this long (default: at most 10)")
    length("--epochs", type=int, metavar="N", help="or for this many passes over the data")
    flag = training.add_argument
    flag("--optimizer", choices=OPTIMIZERS, help="default: by the task and the model")
    flag("--learning-rate", type=float, metavar="RATE", help="the peak (default: by the model)")
    flag("--batch-tokens", type=int, metavar="N", help="tokens in a batch (default: by the task)")
    flag("--accumulate", type=int, metavar="N", help="update once for N batches (default: 1)")
    flag("--seed", type=int, metavar="S", help="with --epochs, makes the run repeatable")
    flag("--tensorboard", metavar="DIR", help="also log each validation there")


def _add_run_and_search(parser: argparse.ArgumentParser, with_n_best: bool = True) -> None:
    flag = parser.add_argument
    flag("run", metavar="RUN", help=_RUN)
    if with_n_best:
        flag(
            "--n-best", type=int, metavar="N", help="for fill-mask, candidates a mask (default: 5)"
        )
    flag(
        "--split-sentences",
        choices=SPLIT_CHOICES,
        help="for translate; auto splits a line that is longer than the training sources",
    )
    flag = parser.add_argument_group(
        "search, for translate and generate", "An imported run has its checkpoint's defaults."
    ).add_argument
    for name, option in OPTIONS.items():
        if option.flag is not None:
            metavar, text = option.flag
            flag(f"--{name.replace('_', '-')}", type=type(option.off), metavar=metavar, help=text)


def _add_out(parser: argparse.ArgumentParser, required: bool) -> Any:
    """Return the group of flags that say what becomes of a run that is there."""
    parser.add_argument("--out", required=required, metavar="RUN", help="the run folder to write")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--overwrite", action="store_true", help="replace a run in that folder")
    return group


def _add_reading(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--columns", nargs=2, metavar=("A", "B"), help="a table's two, by name or number from 1")
    flag("--languages", nargs=2, metavar=("SOURCE", "TARGET"), help="two to read, such as en de")
    flag("--delimiter", metavar="CHAR", help="between cells (default: tab, comma or semicolon)")
    _add_encoding(parser)


def _add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="default: UTF-8, UTF-16 or Windows-1252")
