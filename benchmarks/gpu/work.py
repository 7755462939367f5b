"""The training step that both sides time. It needs only NumPy."""

import time
from collections.abc import Callable

import numpy as np

_SIZES = ("vocabulary_size", "hidden_dim", "num_layers", "num_heads", "intermediate_dim")
_SHAPES = {
    ("base", "full"): (32_000, 512, 6, 8, 2048),
    ("big", "full"): (32_000, 1024, 6, 16, 4096),
    ("base", "small"): (500, 32, 1, 2, 64),
    ("big", "small"): (500, 64, 1, 4, 128),
}
LENGTH, ROWS = 64, {"full": 256, "small": 4}
STEPS = 20


def sizes(preset: str, size: str) -> dict[str, int]:
    return dict(zip(_SIZES, _SHAPES[preset, size], strict=True))


def batch(size: str) -> np.ndarray:
    """Sources, targets and labels, without padding."""
    return np.random.default_rng(0).integers(4, 500, (3, ROWS[size], LENGTH), dtype="int32")


def seconds_of(function: Callable[[], object]) -> float:
    """`function` waits for its own result. The first call, which may compile, does not count."""
    function()
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def figures(preset: str, size: str, peak: str, seconds_a_step: float) -> dict[str, float]:
    """Tokens count on one side. Each weight of a product takes six operations a token."""
    vocabulary, width, layers, _, inner = _SHAPES[preset, size]
    weights = layers * (12 * width**2 + 4 * width * inner) + vocabulary * width
    rate = ROWS[size] * LENGTH / seconds_a_step
    return {"tokens/s": rate, "share of peak": 6 * weights * rate / (float(peak) * 1e12)}
