"""A few best of a large vocabulary, faster than `ops.top_k` finds them on a CPU."""

from keras import ops

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.loops import gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor, smaller

IMPOSSIBLE = float("-inf")  # as a log-probability
_BLOCK, _FEWEST_BLOCKS = 64, 20


def top_k(scores: Tensor, k: Tensor | int) -> tuple[Tensor, Tensor]:
    """Exactly `ops.top_k` of (rows, size), or of all `size` if there are fewer than `k`.

    The best `k` lie in the `k` blocks with the highest maxima, and a maximum is vectorized.
    """
    size = ops.shape(scores)[1]
    k = smaller(k, size)
    if not isinstance(size, int) or size < _FEWEST_BLOCKS * _BLOCK or has_gpu():
        return plain_top_k(scores, k)
    if size % _BLOCK:
        scores = ops.pad(scores, [(0, 0), (0, -size % _BLOCK)], constant_values=IMPOSSIBLE)
    count = -(-size // _BLOCK)
    blocks, count = ops.reshape(scores, (-1, count, _BLOCK)), smaller(k, count)
    # In order, so that a tie goes to the lower index, and never to the padding.
    best = -plain_top_k(-plain_top_k(ops.max(blocks, axis=2), count)[1], count)[0]
    values, places = plain_top_k(ops.reshape(gather_by_row(blocks, best), (-1, count * _BLOCK)), k)
    indices = gather_by_row(best, places // _BLOCK) * _BLOCK + places % _BLOCK
    return values, ops.minimum(indices, size - 1)  # among NaNs, the padding may win


def plain_top_k(scores: Tensor, k: Tensor | int) -> tuple[Tensor, Tensor]:
    """`ops.top_k`, whose indices are int64 on PyTorch."""
    values, indices = ops.top_k(scores, k)
    return values, ops.cast(indices, "int32")
