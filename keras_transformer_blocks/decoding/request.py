"""What a search is asked for. It is all tensors, so that no value needs a graph of its own."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, fresh_seeds, known_values
from keras_transformer_blocks.decoding.options import (
    OPTIONS,
    SAMPLING_OPTIONS,
    check_value,
    given_options,
)
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks

NO_TOKEN = -1


class Request(NamedTuple):
    # (batch, length), padded on the left with NO_TOKEN. The search feeds in the last token, and the
    # rules against repetition read them all.
    prompts: Tensor
    options: Mapping[str, Tensor]  # from `option_tensors`
    end_ids: tuple[int, ...]
    banned_ids: tuple[int, ...]
    beams: Tensor | int
    most_steps: Tensor | int  # no limit is higher. It sizes the buffers that cannot grow.
    first_choices: Tensor | None = None  # (batch, vocabulary), True for tokens that may come first

    @property
    def enough_candidates(self) -> Tensor | int:
        """So many of a row's best extensions always have one for each beam that does not end."""
        return (1 + len(self.end_ids)) * self.beams


def checked_end_ids(end_id: Any) -> tuple[int, ...]:
    """From one id or a list of them."""
    ids = end_id if isinstance(end_id, list | tuple) and end_id else [end_id]
    return tuple(checks.check_count("end_id", each, minimum=0) for each in ids)


def is_among(tokens: Tensor, ids: Iterable[int]) -> Tensor:
    return functools.reduce(ops.logical_or, (ops.equal(tokens, each) for each in ids))


def checked_options(owner: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`given_options`, for which a scalar array or tensor of known value counts as its number."""

    def plain(value: Any) -> Any:
        known = known_option(value) if getattr(value, "shape", None) == () else None
        return value if known is None else known.item()

    return given_options(owner, {name: plain(value) for name, value in options.items()})


def option_tensors(given: Mapping[str, Any], batch: Tensor | int) -> dict[str, Tensor]:
    """Every option, checked: a scalar or, if it may differ by row, (batch,)."""
    tensors = {name: _as_tensor(name, value, batch) for name, value in given.items()}
    if given.keys() & set(SAMPLING_OPTIONS):
        tensors.setdefault("temperature", ops.ones((), "float32"))
        if "seed" not in given:
            tensors["seed"] = fresh_seeds(batch)
        elif not len(tensors["seed"].shape):
            tensors["seed"] = tensors["seed"] + ops.arange(batch, dtype="int32")
    for name, option in OPTIONS.items():
        if name not in tensors:
            tensors[name] = ops.convert_to_tensor(option.off, option.dtype)
        if option.per_row:
            tensors[name] = ops.broadcast_to(tensors[name], (batch,))
    return {name: tensors[name] for name in OPTIONS}


def known_option(value: Any) -> np.ndarray | None:
    """An option's values, or None while they are being traced."""
    return known_values(value) if ops.is_tensor(value) else np.asarray(value)


def _as_tensor(name: str, value: Any, batch: Tensor | int) -> Tensor:
    option, known = OPTIONS[name], known_option(value)
    shape = tuple(value.shape if known is None else known.shape)
    if shape and not (option.per_row and checks.shapes_match(shape, (batch,))):
        rows = f" of the {batch} rows" if isinstance(batch, int) else " row"
        each = f", or one for each{rows}" if option.per_row else ""
        raise invalid(name, f"must be one number{each}; got shape {shape}.")
    if known is None:
        return ops.cast(value, option.dtype)
    for number in known.ravel().tolist():
        check_value(name, number)
    return ops.convert_to_tensor(known.astype(option.dtype))
