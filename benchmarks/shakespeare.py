"""The conventional split of tiny Shakespeare, which several benchmarks use."""

from pathlib import Path


def split(path: Path) -> tuple[str, str]:
    """The first 90% of the characters, and the rest."""
    text = path.read_text("utf-8")
    cut = int(len(text) * 0.9)
    return text[:cut], text[cut:]
