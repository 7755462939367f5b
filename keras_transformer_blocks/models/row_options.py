"""The options of `generate()` that may differ from row to row."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.layers import checks

MOST_NEW_TOKENS = 100_000
_LARGEST_INT = 2**31 - 1


class RowOption(NamedTuple):
    neutral: int | float  # its type is the option's
    lowest: float
    highest: float

    @property
    def dtype(self) -> tf.DType:
        return tf.int32 if isinstance(self.neutral, int) else tf.float32


ROW_OPTIONS = {
    "max_new_tokens": RowOption(1, 1, MOST_NEW_TOKENS),
    "temperature": RowOption(1.0, 0, 1e6),
    "top_k": RowOption(0, 0, _LARGEST_INT),
    "top_p": RowOption(1.0, 0, 1),
    "seed": RowOption(0, 0, _LARGEST_INT),
    "repetition_penalty": RowOption(1.0, 1e-3, 1e3),
    "no_repeat_ngram_size": RowOption(0, 0, 64),
}
SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "seed")


def check_row_options(options: Mapping[str, Any], beams: int) -> None:
    for name, values in options.items():
        if values is None:
            continue
        _check_suits_search(name, beams)
        for value in [] if tf.is_symbolic_tensor(values) else np.ravel(values).tolist():
            check_value(name, value, beams)


def _check_suits_search(name: str, beams: int) -> None:
    if beams > 1 and name in SAMPLING_OPTIONS:
        raise ValueError(f"`{name}` is for sampling, which needs `beams=1`; got {beams} beams.")


def check_value(name: str, value: Any, beams: int) -> None:
    _check_suits_search(name, beams)
    option = ROW_OPTIONS[name]
    kind = numbers.Integral if option.dtype == tf.int32 else numbers.Real
    number = float(value) if isinstance(value, kind) else math.nan
    if not option.lowest <= number <= option.highest:
        whole = "whole " if option.dtype == tf.int32 else ""
        raise ValueError(
            f"`{name}` must be a {whole}number from {option.lowest:,} to {option.highest:,}; "
            f"got {value!r}."
        )


def one_value_a_row(options: Mapping[str, Any], ids: tf.Tensor) -> dict[str, tf.Tensor]:
    """The options that are set, each as (batch,). Sampling gets all four of its own."""
    given = {name: value for name, value in options.items() if value is not None}
    batch = tf.shape(ids)[:1]
    if given.keys() & set(SAMPLING_OPTIONS):
        if "seed" not in given:
            given["seed"] = tf.random.uniform(batch, maxval=_LARGEST_INT, dtype=tf.int32)
        elif tf.convert_to_tensor(given["seed"]).shape.rank == 0:
            given["seed"] = tf.cast(given["seed"], tf.int32) + tf.range(batch[0])
        given = {**{name: ROW_OPTIONS[name].neutral for name in SAMPLING_OPTIONS}, **given}
    rows = {}
    for name, value in given.items():
        value = tf.cast(value, ROW_OPTIONS[name].dtype)
        if value.shape.rank and not checks.shapes_match(value.shape, ids.shape[:1]):
            raise ValueError(
                f"`{name}` must be one number, or one for each of the {ids.shape[0]} rows; "
                f"got shape {tuple(value.shape)}."
            )
        rows[name] = tf.broadcast_to(value, batch)
    return rows


def repaired(name: str, values: tf.Tensor) -> tf.Tensor:
    """A server may not refuse one row, so a value out of range becomes the nearest allowed."""
    option = ROW_OPTIONS[name]
    if option.dtype == tf.float32:
        values = tf.where(tf.math.is_nan(values), option.neutral, values)
    kind = type(option.neutral)
    return tf.clip_by_value(values, kind(option.lowest), kind(option.highest))
