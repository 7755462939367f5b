"""Runs a command, and turns a user's mistake into one line and exit status 2."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.cli.console import as_flags, say
from keras_transformer_blocks.cli.parser import build_parser

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def run(argv: Sequence[str]) -> int:
    arguments = build_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            arguments.command(arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the exit's flush
            return _PIPE_CLOSED
        except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
            say(f"ktb: error: {_one_line(error)}")
            return 2
        except KeyboardInterrupt:
            say("ktb: interrupted")
            return _INTERRUPTED
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"ktb: warning: {_one_line(message)}")


def _one_line(problem: Exception | str) -> str:
    if isinstance(problem, OSError) and problem.filename is not None:
        return f"{problem.filename}: {problem.strerror}. Check the path."
    return as_flags(" ".join(str(problem).split()))
