"""A user's mistake, as against a fault of this package."""

import contextvars
import difflib
import importlib
import inspect
import re
import traceback
import warnings
from collections.abc import Collection, Mapping
from typing import Any

__all__ = ["UsageError"]

# While a command runs, the flag that stands for each Python argument
FLAGS: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("flags")
# All but tab and line feed, and those that reverse the direction of text
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey. JSON stays valid."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def warn(problem: str | Warning) -> None:
    """Warn at the line that called this package. A message may quote a file, so it is escaped."""
    modules = [
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    ]
    ours = [depth for depth, name in enumerate(modules, 1) if name.startswith(f"{__package__}.")]
    warnings.warn(
        printable(problem) if isinstance(problem, str) else problem, stacklevel=ours[-1] + 1
    )


class UsageError(ValueError):
    """A bad argument, example or file. Its `argument` names the one at fault, or is None.

    Example:
        >>> try:
        ...     ktb.layers.FeedForward(intermediate_dim=0)
        ... except ktb.errors.UsageError as error:
        ...     error.argument
        'intermediate_dim'
    """

    argument: str | None = None
    __init__ = Exception.__init__  # or `tf.function` would raise it again as another class

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a file


class MissingPackageError(ModuleNotFoundError):
    pass


def mistake(argument: str | None, message: str) -> UsageError:
    error = UsageError(message)
    error.argument = argument
    return error


def invalid(argument: str, problem: str) -> UsageError:
    return mistake(argument, f"{spelled(argument)} {problem}")


def spelled(argument: str, *value: object) -> str:
    """As its user wrote it: `num_heads=3` in Python, and `--num-heads=3` in a command."""
    return f"`{'='.join([FLAGS.get({}).get(argument, argument), *map(str, value)])}`"


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingPackageError(
            f'{purpose} needs {module.split(".")[0]}. In the clone, run `pip install ".[{extra}]"`.'
        ) from error


def check_known_options(owner: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            takes = f"It takes {', '.join(known) or 'none'}."
            hint = f"Did you mean `{close[0]}`?" if close else takes
            raise mistake(name, f"{owner} has no option `{name}`. {hint}")
