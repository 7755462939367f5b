"""From parsed flags to keyword arguments."""

import argparse
from typing import Any


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of `names` that the user set, so that defaults are stated once, in the library."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}
