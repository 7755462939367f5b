"""Greedy search, sampling and beam search over any step function. Used through `generate()`."""

__all__: list[str] = []
