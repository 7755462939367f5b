"""Greedy and beam search in TensorFlow, over any step function. Used through `generate()`."""

__all__: list[str] = []
