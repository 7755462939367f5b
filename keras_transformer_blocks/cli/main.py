"""Runs a command, and turns a user's mistake into one line and exit status 2."""

import contextvars
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.parser import build_parser
from keras_transformer_blocks.errors import FLAGS, MissingPackageError, UsageError
from keras_transformer_blocks.folders import NO_ROOM

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def run(argv: Sequence[str], start_backend: Callable[[], None] = lambda: None) -> int:
    arguments = build_parser().parse_args(argv)
    context = contextvars.copy_context()
    context.run(FLAGS.set, arguments.flags)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            if argv[0] != "preview":
                _check_files_exist(arguments)
                start_backend()
            context.run(arguments.command, arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the exit's flush
            return _PIPE_CLOSED
        except (UsageError, MissingPackageError, OSError, FloatingPointError, MemoryError) as error:
            say(f"ktb: error: {_one_line(error)}")
            return 2
        except KeyboardInterrupt:
            say("ktb: interrupted")
            return _INTERRUPTED
    return 0


def _check_files_exist(arguments: Any) -> None:
    """Not in a cluster, whose other workers would wait for this one to start."""
    names = [
        name for flag in ("train", "valid", "test") for name in vars(arguments).get(flag) or ()
    ]
    for path in map(Path, () if os.environ.get("TF_CONFIG") else names):
        if not any(archive.is_file() for archive in path.parents):
            path.stat()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"ktb: warning: {_one_line(message)}")


def _one_line(problem: Exception | str) -> str:
    if isinstance(problem, OSError) and problem.filename is not None:
        hint = "Make room on its disk." if problem.errno in NO_ROOM else "Check the path."
        return f"{problem.filename}: {problem.strerror}. {hint}"
    return " ".join(map(str.strip, str(problem).splitlines())) or "Out of memory."
