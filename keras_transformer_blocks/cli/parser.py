"""The commands and their flags. One that is not given leaves the library's default."""

import argparse
import difflib
import importlib
import re
import sys
from typing import Any, NoReturn

from keras_transformer_blocks import choices
from keras_transformer_blocks.decoding.options import OPTIONS
from keras_transformer_blocks.errors import printable
from keras_transformer_blocks.tasks.registry import TASKS
from keras_transformer_blocks.version import __version__

_RUN = "a folder that `ktb train` or `ktb import` wrote"
_CORPUS = (
    "translate and embed: two files with aligned lines, a table of `source` and `target`, TMX, "
    "XLIFF or PO; classify: a table of `text` and `label`; tag: CoNLL, or records of `words` and "
    "`labels`; generate and fill-mask: plain text, or a table with `text`; generate also takes the "
    "`--columns` of prompts and completions, or records of `messages`. A table is TSV, CSV, "
    ".xlsx, JSON, JSON Lines or Parquet. Any file may be compressed"
)
_OTHER_NAMES = {"start": "--from", "lora_rank": "--lora", "share": "--mix-share"}  # in Python


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        # An abbreviation in a user's script would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, **kwargs)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse would report a missing `--train` before the `--trian` that explains it."""
        flags = re.findall(r"(?m)^  (?:-h, )?(--[\w-]+)", self.format_help())
        words = sys.argv[1:] if args is None else list(args)
        own = words if self.get_default("command") else words[:1]  # the rest is a command's
        for word in own[: own.index("--") if "--" in own else None]:
            name = word.partition("=")[0]
            if re.fullmatch(r"--?[a-zA-Z]\S*", word) and name not in ("-h", *flags):
                close = "".join(difflib.get_close_matches(name, flags, n=1, cutoff=0.81))
                self.error(f"there is no flag {name}{close and f' (did you mean {close}?)'}")
        names = {flag[2:].replace("-", "_"): flag for flag in flags}
        self.set_defaults(flags={**names, **_OTHER_NAMES})
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments") and "predict" in sys.argv[1:2]:
            message += ". Give the text on standard input: `ktb predict RUN < FILE`"
        self.exit(2, f"ktb: error: {printable(message)}. See `{self.prog} --help`.\n")


def _add_command(commands: Any, place: str, summary: str) -> argparse.ArgumentParser:
    """`place` is `module.function`. The module is imported only if the command runs."""
    module, function = place.split(".")

    def command(arguments: argparse.Namespace) -> None:
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(arguments)

    parser = commands.add_parser(function.rstrip("_"), help=summary, description=summary)
    parser.set_defaults(command=command)
    return parser


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ktb", description="Train a transformer and export it for TF Serving.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "train on a synthetic English-German corpus, export, reload and translate; no network"
    _add_out(_add_command(commands, "demo.demo", about), required=False)
    about = "train a model on your text, and write a run folder"
    _add_train_flags(_add_command(commands, "train.train", about))

    about = "show the examples that training would read, one JSON object a line"
    preview = _add_command(commands, "examples.preview", about)
    preview.add_argument("task", choices=list(TASKS))
    preview.add_argument("files", nargs="+", metavar="FILE", help=_CORPUS)
    _add_reading(preview)

    about = "turn a Hugging Face checkpoint into a run folder"
    import_ = _add_command(commands, "importing.import_", about)
    flag = import_.add_argument
    flag("name", metavar="NAME_OR_FOLDER", help="such as google-t5/t5-small")
    flag("--prefix", metavar="TEXT", help='goes before each text, as "summarize:" does for T5')
    flag("--revision", metavar="REV", help="a branch, tag or commit on the hub (default: main)")
    _add_out(import_, required=True)

    about = "run a task or its export on standard input, one output line for each input line"
    predict = _add_command(commands, "use.predict", about)
    _add_run_and_search(predict)
    predict.add_argument("--json", action="store_true", help="print every output, as JSON Lines")
    about = "for classify: a tab divides two texts (default: if the run learned from pairs)"
    predict.add_argument("--pairs", action="store_true", help=about)
    about = "for tag: print each line's entities with their places, as JSON Lines"
    predict.add_argument("--entities", action="store_true", help=about)
    _add_encoder_options(predict)
    _add_encoding(predict)

    about = "chat with a text generation model: each line of standard input is one turn of yours"
    chat = _add_command(commands, "chatting.chat", about)
    chat.add_argument("run", metavar="RUN", help=_RUN)
    _add_search(chat)

    info = _add_command(commands, "describing.info", "show what a run or an export is")
    info.add_argument("run", metavar="RUN_OR_EXPORT", help=f"{_RUN}, or that `ktb export` wrote")
    info.add_argument("--json", action="store_true", help="print one JSON object")

    evaluate = _add_command(commands, "use.evaluate", "score a run on a test set")
    _add_run_and_search(evaluate, with_n_best=False)
    evaluate.add_argument("--test", nargs="+", required=True, metavar="FILE", help=_CORPUS)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    about = "one of sacreBLEU's, such as 13a, intl or char (default: by the references' script)"
    evaluate.add_argument("--bleu-tokenizer", metavar="NAME", help=about)
    _add_reading(evaluate)

    about = "write a SavedModel for TF Serving, with text as its input"
    export = _add_command(commands, "use.export", about)
    _add_run_and_search(export)
    export.add_argument("directory", metavar="DIR", help="gets DIR/1, then DIR/2, and so on")
    about = "huggingface writes an imported run to DIR as transformers saves it"
    export.add_argument("--format", choices=("savedmodel", "huggingface"), help=about)
    about = "faster in batches; the server then needs TF_ENABLE_ONEDNN_OPTS=1"
    export.add_argument("--quantize", choices=choices.QUANTIZATIONS, help=about)
    about = "those to have, such as serving_default; by default all. Fewer start sooner"
    export.add_argument("--signatures", nargs="+", metavar="NAME", help=about)
    _add_encoder_options(export)
    about = "the most items in a row's list, such as its tags (default: the run's --max-length)"
    export.add_argument("--max-items", type=int, metavar="N", help=about)

    about = "draw positions, masks, attention, the history of a run, or a loss landscape"
    _add_plots(commands.add_parser("plot", help=about, description=about))
    return parser


def _add_plots(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        kind = _add_command(kinds, f"plot.{name}", summary)
        kind.add_argument("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf")
        return kind

    positions = add("positions", "a position scheme, as a heat map")
    flag = positions.add_mutually_exclusive_group().add_argument
    flag("run", nargs="?", metavar="RUN", help="draw this run's scheme")
    flag("--position", choices=choices.POSITIONS, help="or this one (default: sinusoidal)")
    flag = positions.add_argument
    flag("--length", type=int, metavar="N", help="positions (default: 64)")
    flag("--hidden-dim", type=int, metavar="N", help="features, without a run (default: 128)")

    flag = add("mask", "the causal, padding, window and packed masks").add_argument
    flag("--kind", choices=choices.MASK_KINDS, help="default: all")
    flag("--length", type=int, metavar="N", help="tokens (default: 12)")
    flag("--sliding-window", type=int, metavar="N", help="the window's width (default: 4)")

    flag = add("attention", "what each token of a text attends to, by layer and head").add_argument
    flag("run", metavar="RUN", help=_RUN)
    flag("--text", required=True, help="the model's input")
    flag("--target", metavar="TEXT", help="for translate (default: the run's own translation)")
    flag("--kind", choices=("encoder", "masked", "cross"), help="default: all that the model has")
    flag("--layers", nargs="+", metavar="N", help="from 0, or `all` or `mean` (default: the last)")
    flag("--heads", nargs="+", metavar="N", help="likewise (default: all)")

    history = add("history", "the loss, the validation scores and the learning rate of a run")
    history.add_argument("run", metavar="RUN", help="a folder that `ktb train` wrote")

    landscape = add("landscape", "the loss around a run's weights, along two random directions")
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
    parser.add_argument("task", choices=list(TASKS))
    parser.add_argument("--train", nargs="+", required=True, metavar="FILE", help=_CORPUS)
    parser.add_argument(
        "--valid", nargs="+", metavar="FILE", help="likewise (default: held out from --train)"
    )
    _add_reading(parser)
    _add_out(parser, required=True).add_argument(
        "--resume", action="store_true", help="resume from the checkpoint in --out, if any"
    )

    flag = parser.add_argument_group("for translate").add_argument
    about = "learn each sentence after the N before it; a blank line ends a document (default: 0)"
    flag("--context", type=int, metavar="N", help=about)
    about = "with --from: general pairs to add, so that the model does not forget them"
    flag("--mix", nargs="+", metavar="FILE", help=about)
    about = "their share of the training text (default: 0.25)"
    flag("--mix-share", dest="share", type=float, metavar="SHARE", help=about)

    flag = parser.add_argument_group("model (default: as the preset)").add_argument
    flag("--from", dest="start", metavar="RUN", help="start from this run's model and tokenizer")
    about = "with --from: train adapters only"
    flag("--lora", dest="lora_rank", type=int, metavar="RANK", help=about)
    flag("--preset", choices=choices.PRESETS, help="default: tiny")
    flag("--hidden-dim", type=int, metavar="N", help="width of the model")
    flag("--num-layers", type=int, metavar="N", help="blocks in each stack (tiny-fast: encoder)")
    flag("--num-heads", type=int, metavar="N", help="attention heads")
    flag("--intermediate-dim", type=int, metavar="N", help="inner width of the feed-forward layers")
    flag("--position", choices=choices.POSITIONS, help="the position scheme")
    flag(
        "--norm-placement",
        choices=choices.NORM_PLACEMENTS,
        help="after or before a sublayer; DeepNorm",
    )
    about = "a constant rate, in place of the recipe of a tiny translator or a classifier"
    flag("--dropout", type=float, metavar="RATE", help=about)
    flag("--vocabulary-size", type=int, metavar="N", help="at most (default: by the corpus)")
    flag(
        "--max-length",
        type=int,
        metavar="N",
        help="tokens at once (default: 256, generate 128; more for long pairs)",
    )

    training = parser.add_argument_group("training")
    length = training.add_mutually_exclusive_group().add_argument
    length("--minutes", type=float, metavar="M", help="train for this long (default: at most 10)")
    length("--epochs", type=int, metavar="N", help="or for this many epochs")
    flag = training.add_argument
    flag("--optimizer", choices=choices.OPTIMIZERS, help="default: by the task and the model")
    flag("--learning-rate", type=float, metavar="RATE", help="the peak (default: by the model)")
    flag(
        "--batch-tokens", type=int, metavar="N", help="batch size in tokens (default: by the task)"
    )
    flag("--accumulate", type=int, metavar="N", help="update once for N batches (default: 1)")
    about = "for classify and tag: `balanced`, or weights such as spam=5 (default: 1 each)"
    flag("--class-weight", nargs="+", metavar="LABEL=W", help=about)
    flag("--precision", choices=choices.PRECISIONS, help="to compute in (default: by the device)")
    flag("--seed", type=int, metavar="S", help="with --epochs, makes the run repeatable")
    flag("--tensorboard", metavar="DIR", help="also log each validation there")


def _add_run_and_search(parser: argparse.ArgumentParser, with_n_best: bool = True) -> None:
    flag = parser.add_argument
    flag("run", metavar="RUN", help=_RUN)
    if with_n_best:
        about = "candidates a mask (default: 5), or translations a text; see them with --json"
        flag("--n-best", type=int, metavar="N", help=about)
    _add_search(parser)
    flag = parser.add_argument_group("for translate").add_argument
    about = "auto splits, unless the model learned from paragraphs"
    flag("--split-sentences", choices=choices.SPLIT_SENTENCES, help=about)
    about = "read the N sentences before each; a blank line ends a document (default: the run's)"
    flag("--context", type=int, metavar="N", help=about)
    about = "parse HTML or XML, and preserve its tags"
    flag("--markup", action="store_true", default=None, help=about)
    flag("--glossary", metavar="FILE", help="a table of terms and the translations to use")


def _add_search(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("for generate").add_argument
    about = r"end an output before any of these; \n is a line break, and \\ a backslash"
    flag("--stop", nargs="+", action="extend", type=_unescaped, metavar="TEXT", help=about)
    flag("--system", metavar="TEXT", help="a chat's system turn; each text is then a user's turn")
    flag = parser.add_argument_group(
        "search, for translate and generate", "An imported run has its checkpoint's defaults."
    ).add_argument
    for name, option in OPTIONS.items():
        if option.flag is not None:
            metavar, text = option.flag
            flag(f"--{name.replace('_', '-')}", type=type(option.off), metavar=metavar, help=text)


def _unescaped(text: str) -> str:
    """As `ktb predict` writes a generator's output."""
    return re.sub(r"\\([n\\])", lambda found: found[1].replace("n", "\n"), text)


def _add_encoder_options(parser: argparse.ArgumentParser) -> None:
    about = "read all of a long text in overlapping windows (default), or only its beginning"
    parser.add_argument("--long-texts", choices=choices.LONG_TEXTS, help=about)
    about = "for embed: the checkpoint's prompt to put before each text, such as query or document"
    parser.add_argument("--prompt-name", metavar="NAME", help=about)


def _add_out(parser: argparse.ArgumentParser, required: bool) -> Any:
    """Return the group of flags that say what becomes of a run that is there."""
    parser.add_argument("--out", required=required, metavar="RUN", help="the run folder to write")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--overwrite", action="store_true", help="replace a run in that folder")
    return group


def _add_reading(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--columns", nargs=2, metavar=("A", "B"), help="the two to read, by name or number from 1")
    flag("--column", metavar="NAME", help="for generate and fill-mask, the one with the text")
    flag("--pair-column", metavar="NAME", help="for classify, the one with a second text")
    about = "for classify: a label is one name (default), several, or a number"
    flag("--problem", choices=choices.PROBLEMS, help=about)
    about = (
        "for classify, the label that stands for none, or '' (default: -1 beside numbers from 0)"
    )
    flag("--missing-label", metavar="LABEL", help=about)
    flag("--languages", nargs=2, metavar=("SOURCE", "TARGET"), help="two to read, such as en de")
    flag("--delimiter", metavar="CHAR", help="between cells (default: tab, comma or semicolon)")
    _add_encoding(parser)


def _add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="of every file (default: as its bytes show)")
