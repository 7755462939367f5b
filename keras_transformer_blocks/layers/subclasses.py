"""Telling this package's code from that of a user's subclass."""

from typing import Any


def is_ours(item: Any) -> bool:
    """Whether a class or a method is this package's, and not a user's."""
    return item.__module__.partition(".")[0] == __name__.partition(".")[0]
