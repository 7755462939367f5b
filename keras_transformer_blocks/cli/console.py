"""Flags in; results out on standard output, and messages on standard error."""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from keras_transformer_blocks.errors import printable

# All that some reader of the output takes for the end of a line
LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of `names` that the user set, so that defaults are stated once, in the library."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def write(texts: Iterable[str], end: str = "\n") -> None:
    """In UTF-8, whatever the locale. A terminal gets no control characters."""
    texts = map(printable, texts) if sys.stdout.isatty() else texts
    sys.stdout.buffer.writelines(f"{text}{end}".encode() for text in texts)
    sys.stdout.buffer.flush()


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def as_json_line(value: Any) -> str:
    line = printable(json.dumps(value, ensure_ascii=False))
    return LINE_BREAKS.sub(lambda found: json.dumps(found[0])[1:-1], line)
