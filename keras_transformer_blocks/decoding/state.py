"""What a search knows of a model: a step function, and the state that passes through it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

IMPOSSIBLE = float("-inf")  # as a log-probability


class State(NamedTuple):
    """Two nests of tensors. Keeping them apart spares the beams a copy of what they share."""

    per_row: Any  # first axis: rows
    per_beam: Any  # first axis: rows * beams, a row's beams side by side


# tokens (rows * beams,) and state, to logits (rows * beams, vocabulary) and the next state
Step = Callable[[tf.Tensor, State], tuple[tf.Tensor, State]]


@dataclasses.dataclass(frozen=True)
class SpecialIds:
    start: int
    end: int
    padding: int


class Hypotheses(NamedTuple):
    """Outputs of a search. Every field starts with the axes (batch, n_best)."""

    ids: tf.Tensor
    lengths: tf.Tensor
    ranking_scores: tf.Tensor
    log_probabilities: tf.Tensor
    truncated: tf.Tensor


def penalized(log_probabilities: tf.Tensor, lengths: tf.Tensor, length_penalty: float) -> tf.Tensor:
    """The score that ranks hypotheses: `log_probability / length^length_penalty`."""
    return log_probabilities / tf.cast(lengths, tf.float32) ** length_penalty


def gather(nest: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, indices), nest)


def keep_rows(nest: Any, keep: tf.Tensor) -> Any:
    """The rows where `keep` holds. On most steps that is all, and nothing is copied."""
    return tf.cond(tf.reduce_all(keep), lambda: nest, lambda: gather(nest, tf.where(keep)[:, 0]))


def loop(condition: Callable[..., Any], body: Callable[..., Any], start: Sequence[Any]) -> Any:
    """`tf.while_loop` in which every axis may grow or shrink, as caches and batches do."""
    invariants = tf.nest.map_structure(lambda t: tf.TensorShape([None] * t.shape.rank), start)
    return tf.while_loop(condition, body, start, shape_invariants=invariants)
