"""The options of a search, each declared once. Signatures, checks and flags derive from these."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from keras_transformer_blocks.errors import check_known_options, invalid, spelled

DEFAULT_NEW_TOKENS = 64
_MOST_NEW_TOKENS = 100_000
_LARGEST_INT = 2**31 - 1
Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    off: int | float  # what the search reads if it is not given. Its type is the option's.
    lowest: float
    highest: float
    flag: tuple[str, str] | None = None  # the name of its value, and its help
    is_optional: bool = True  # so that its default is None, not `off`
    per_row: bool = False
    samples: bool = False  # giving it turns sampling on

    @property
    def default(self) -> Any:
        return None if self.is_optional else self.off

    @property
    def dtype(self) -> str:
        return {bool: "bool", int: "int32", float: "float32"}[type(self.off)]


def _shared(off: float, lowest: float, highest: float, *flag: str) -> Option:
    return Option(off, lowest, highest, (flag[0], flag[1]) if flag else None, is_optional=False)


def _per_row(
    off: float, lowest: float, highest: float, *flag: str, samples: bool = False
) -> Option:
    return Option(off, lowest, highest, (flag[0], flag[1]), per_row=True, samples=samples)


OPTIONS = {
    "beams": _shared(1, 1, 256, "K", "1 is greedy (default: 4 to translate, else 1)"),
    "max_new_tokens": _per_row(
        0,
        1,
        _MOST_NEW_TOKENS,
        "N",
        "the most tokens to generate (default: for translate, twice the source's tokens plus 10; "
        "for generate, 2048 if the model has learned to end its text, else 64)",
    ),
    "min_new_tokens": _shared(0, 0, _MOST_NEW_TOKENS, "N", "no output ends sooner (default: 0)"),
    "first_id": Option(-1, 0, _LARGEST_INT),
    "length_penalty": _shared(1.0, 0, math.inf, "A", "higher is longer (default: 1)"),
    "early_stopping": _shared(False, 0, 1),
    "renormalize": _shared(False, 0, 1),
    "n_best": Option(1, 1, 256),
    "temperature": _per_row(0.0, 0, 1e6, "T", "sample; lower is more predictable", samples=True),
    "top_k": _per_row(0, 0, _LARGEST_INT, "K", "sample from this many tokens", samples=True),
    "top_p": _per_row(1.0, 0, 1, "P", "sample from this share of the probability", samples=True),
    "seed": _per_row(0, 0, _LARGEST_INT, "S", "sample, the same way each time", samples=True),
    "repetition_penalty": _per_row(1.0, 1e-3, 1e3, "R", "above 1, repeats fewer tokens"),
    "no_repeat_ngram_size": _per_row(0, 0, 64, "N", "no N tokens in a row occur twice"),
}
ROW_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.per_row)
SAMPLING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.samples)


def takes_search_options(function: Function) -> Function:
    """Spell out the function's `**options` in its signature, for `help` and the reference."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for name, option in OPTIONS.items()
    ]
    function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return function


def given_options(owner: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, if they are known and go together. `check_value` checks each alone."""
    check_known_options(owner, options, OPTIONS)
    given = {name: value for name, value in options.items() if value is not None}
    beams, n_best = given.get("beams", 1), given.get("n_best", 1)
    if not isinstance(beams, numbers.Integral):
        return given
    check_value("beams", beams)
    if isinstance(n_best, numbers.Integral) and int(n_best) > int(beams):
        raise invalid("n_best", f"is {n_best}, and needs at least as many {spelled('beams')}.")
    for name in SAMPLING_OPTIONS:
        if name in given and int(beams) > 1:
            raise invalid(name, f"is for sampling, which needs {spelled('beams', 1)}; got {beams}.")
    return given


def check_value(name: str, value: Any) -> None:
    option = OPTIONS[name]
    if option.dtype == "bool":
        return
    is_whole = option.dtype == "int32"
    is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real)
    if is_number and option.lowest <= value <= option.highest and math.isfinite(value):
        return
    if is_whole and is_number and value > option.highest and not option.per_row:
        raise invalid(name, f"may be at most {option.highest:,}; got {value!r}.")
    bounds = f"from {option.lowest:,} to {option.highest:,}"
    bounds = f"of at least {option.lowest}" if option.highest == math.inf else bounds
    raise invalid(name, f"must be a {'whole ' * is_whole}number {bounds}; got {value!r}.")
