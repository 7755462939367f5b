"""From Python lists of text through a TensorFlow function, in batches, and back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.devices import batch_factor
from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.text.strings import as_strings

_MOST_CHARACTERS = 8192  # rows times the longest row, which bounds a batch's memory
LISTED = 10  # line numbers in a warning


class Cause(NamedTuple):
    """What a warning says of the rows that have some `reason`."""

    why: str
    what: str = "were truncated"


def map_rows(
    function: Callable[..., Mapping[str, tf.Tensor]], *columns: Sequence[str], beams: int = 1
) -> list[dict[str, Any]]:
    """Apply `function` to batches of rows of like length. Results keep the rows' order."""
    check_text_ops()
    lengths = [max(map(len, row)) for row in zip(*columns, strict=True)]
    results: list[dict[str, Any]] = [{} for _ in lengths]
    for batch in _batches_by_length(lengths, rows_at_once(beams)):
        outputs = function(*(as_strings([column[index] for index in batch]) for column in columns))
        for index, row in zip(batch, as_dicts(outputs), strict=True):
            results[index] = row
    return results


def as_dicts(outputs: Mapping[str, tf.Tensor]) -> list[dict[str, Any]]:
    columns = (_decoded(values.numpy().tolist()) for values in outputs.values())
    rows = zip(*columns, strict=True)
    return [_without_padding(dict(zip(outputs, row, strict=True))) for row in rows]


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


def _without_padding(row: dict[str, Any]) -> dict[str, Any]:
    length = row.get("length")
    padded = {name for name, v in row.items() if isinstance(v, list)} - {"probabilities"}
    return {name: v[:length] if name in padded else v for name, v in row.items()}


def _batches_by_length(lengths: Sequence[int], most_rows: int) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        room = min(most_rows, _MOST_CHARACTERS * batch_factor() // max(lengths[index], 1))
        if not batches or len(batches[-1]) >= room:
            batches.append([])
        batches[-1].append(index)
    return batches


@dataclasses.dataclass(eq=False)
class RowsWarning(UserWarning):
    """Some of a call's rows are not to be trusted, all for one cause."""

    cause: Cause
    numbers: list[int]  # from 1; at least the first ten
    count: int
    total: int
    first: Any  # Python shows a message only once, so this text makes each call's its own.

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.numbers[:LISTED])) + ", ..." * (self.count > LISTED)
        return (
            f"{self.count} of {self.total} lines {self.cause.what} (line {listed}): "
            f"{self.cause.why} The first begins {self.first!r}."
        )


def warn_by_reason(
    texts: Sequence[Any], rows: Sequence[Mapping[str, Any]], causes: Mapping[str, Cause]
) -> None:
    """One warning for each of the `causes`' reasons that some row has."""
    for reason, cause in causes.items():
        if numbers := [number for number, row in enumerate(rows, 1) if row["reason"] == reason]:
            first = texts[numbers[0] - 1]
            first = first if isinstance(first, str | bytes) else " ".join(map(str, first))
            warn(RowsWarning(cause, numbers, len(numbers), len(rows), first[:40]))
