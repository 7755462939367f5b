"""Holding out a validation set."""

import random
from collections.abc import Sequence

from keras_transformer_blocks.data.pairs import Pair

_SHARE = 0.05
_MOST_SOURCES = 1000


def hold_out(pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Split into training and validation pairs that share no source, the same way each time."""
    sources = sorted({source for source, _ in pairs})
    count = min(int(len(sources) * _SHARE), _MOST_SOURCES)
    held = set(random.Random(0).sample(sources, count))
    return [p for p in pairs if p[0] not in held], [p for p in pairs if p[0] in held]
