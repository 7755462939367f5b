"""From a search's finished hypotheses to the dict that its caller gets."""

from collections.abc import Iterable
from typing import Any

from keras import ops

from keras_transformer_blocks.backend.loops import drop
from keras_transformer_blocks.backend.tensors import Tensor, known_values
from keras_transformer_blocks.decoding.beam import Finished
from keras_transformer_blocks.decoding.request import is_among


def no_results(beams: int) -> Finished:
    """For an empty batch."""
    scores = ops.zeros((0, beams), "float32")
    return Finished(ops.zeros((0, beams, 0), "int32"), ops.cast(scores, "int32"), scores, scores)


def results(
    found: Finished, n_best: Any, end_ids: Iterable[int], padding_id: int
) -> dict[str, Tensor]:
    """Each row's best, or with `n_best` so many on a second axis."""
    ids, lengths, scores, totals = (field[:, : 1 if n_best is None else n_best] for field in found)
    columns = ops.arange(ops.shape(ids)[2], dtype="int32")
    is_token = columns < lengths[..., None]
    ended = ops.any(is_token & is_among(ids, end_ids), axis=2)
    is_first = ops.arange(ops.shape(ids)[1], dtype="int32") < 1
    failed = ops.isnan(totals)

    ids, longest = ops.where(is_token, ids, padding_id), ops.max(lengths, initial=0)
    known = known_values(longest)
    fields = {
        "ids": drop(ids, columns < longest, axis=2) if known is None else ids[:, :, : int(known)],
        "lengths": lengths,
        "ranking_scores": ops.where(failed, totals, scores),
        "log_probabilities": totals,
        # A later place may just be empty. A row with no output at all has to say so.
        "truncated": (~ended & (is_first | (lengths > 0))) | failed,
    }
    return fields if n_best is not None else {name: field[:, 0] for name, field in fields.items()}
