"""What a label's cell holds: a name, several names, or a number."""

import ast
import contextlib
import json
import math
import re
from typing import Any

from keras_transformer_blocks.errors import UsageError

_WITHOUT_COMMA = re.compile(r"""['"]\s+['"]""")


def label_in(cell: str, problem: str, place: str) -> Any:
    if problem == "single_label":
        return cell
    return _number(cell, place) if problem == "regression" else _names(cell, place)


def _number(cell: str, place: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(cell)):
            return value
    raise UsageError(
        f"{place}: {cell[:30]!r} is not a number such as 3.5. Write it with a decimal point; or, "
        "if it is in a header, name the text's and the label's column with `--columns`."
    )


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(n, str | int) for n in value)


def _names(cell: str, place: str) -> list[str]:
    if not re.match(r"""\[|[({]\s*(["'\d]|[)}])""", cell):
        return list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;|]", cell)))))
    for parse in (json.loads, ast.literal_eval):  # pandas writes Python's form
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            names = parse(cell)
            # NumPy's form has no commas, and Python would join its strings.
            if _are_names(names) and not _WITHOUT_COMMA.search(cell):
                return [
                    str(n).strip() for n in (sorted(names) if isinstance(names, set) else names)
                ]
    raise UsageError(f'{place}: {cell[:60]!r} is not a list of labels such as ["a", "b"].')
