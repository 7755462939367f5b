"""`generate()`: its options, and the compiled searches that a model keeps."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer_blocks.decoding.beam import beam_search
from keras_transformer_blocks.decoding.greedy import greedy_search
from keras_transformer_blocks.decoding.state import Hypotheses, SpecialIds, State, Step
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.embedding import check_ids
from keras_transformer_blocks.models.inputs import check_id_matrix


@dataclasses.dataclass(frozen=True)
class Search:
    """The options that shape a search's graph."""

    beams: int
    length_penalty: float
    n_best: int | None = None

    def __post_init__(self) -> None:
        checks.check_count("beams", self.beams)
        penalty = self.length_penalty
        if not isinstance(penalty, numbers.Real) or not 0 <= penalty < math.inf:
            raise ValueError(f"`length_penalty` must be a number of at least 0; got {penalty!r}.")
        if self.n_best is not None and checks.check_count("n_best", self.n_best) > self.beams:
            raise ValueError(f"`n_best={self.n_best}` needs at least as many `beams`.")


class Generator:
    """Runs searches over one model, and traces each kind of search once for all shapes."""

    def __init__(
        self,
        start_decoding: Callable[[tf.Tensor], tuple[Step, State]],
        special: SpecialIds,
        vocabulary_size: int,
    ) -> None:
        self._start_decoding = start_decoding
        self._special = special
        self._vocabulary_size = vocabulary_size
        self._compiled: dict[Search, Callable[..., Hypotheses]] = {}

    def __call__(
        self, source_ids: Any, max_new_tokens: Any, search: Search
    ) -> dict[str, tf.Tensor]:
        source_ids = self._as_matrix(source_ids)
        if search not in self._compiled:
            self._compiled[search] = tf.function(
                functools.partial(self._search, search),
                input_signature=[
                    tf.TensorSpec([None, None], "int32"),
                    tf.TensorSpec([None], "int32"),
                ],
                autograph=False,
            )
        limits = self._limits(source_ids, max_new_tokens)
        return self._compiled[search](source_ids, limits)._asdict()

    def _search(self, search: Search, source_ids: tf.Tensor, limits: tf.Tensor) -> Hypotheses:
        step, state = self._start_decoding(source_ids)
        arguments = (step, state, limits, self._special, search.length_penalty)
        if search.beams == 1:
            found = greedy_search(*arguments)
        else:
            found = beam_search(*arguments, search.beams, search.n_best or 1)
        return found if search.n_best else Hypotheses(*(field[:, 0] for field in found))

    def _as_matrix(self, ids: Any) -> tf.Tensor:
        if any(isinstance(leaf, str) for leaf in tf.nest.flatten(ids)):
            raise ValueError("`generate()` takes token ids. For text, use a task's `predict`.")
        if isinstance(ids, list | tuple):
            ids = tf.ragged.constant(ids, tf.int32)
        if isinstance(ids, tf.RaggedTensor):
            ids = ids.to_tensor(self._special.padding)
        ids = tf.cast(ids, tf.int32)
        check_id_matrix("source_ids", ids)
        check_ids(ids, self._vocabulary_size)
        return ids

    def _limits(self, source_ids: tf.Tensor, max_new_tokens: Any) -> tf.Tensor:
        if max_new_tokens is None:
            real = tf.cast(source_ids != self._special.padding, tf.int32)
            return default_limits(tf.reduce_sum(real, axis=1))
        if not tf.is_symbolic_tensor(max_new_tokens):
            for limit in np.ravel(max_new_tokens).tolist():
                checks.check_count("max_new_tokens", limit)
        limits = tf.cast(max_new_tokens, tf.int32)
        if limits.shape.rank and not checks.shapes_match(limits.shape, source_ids.shape[:1]):
            raise ValueError(
                f"`max_new_tokens` must be one number, or one for each of the "
                f"{source_ids.shape[0]} rows; got shape {tuple(limits.shape)}."
            )
        return tf.broadcast_to(limits, tf.shape(source_ids)[:1])


def default_limits(source_lengths: tf.Tensor) -> tf.Tensor:
    """From each row's own length, so that no row's result depends on its batch."""
    return 2 * source_lengths + 10
