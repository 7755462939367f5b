"""`generate()`: its options, and the compiled searches that a model keeps."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from keras_transformer_blocks.decoding.beam import beam_search
from keras_transformer_blocks.decoding.greedy import greedy_search
from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.sampling import NO_TOKEN
from keras_transformer_blocks.decoding.state import Hypotheses, SpecialIds
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.devices import has_gpu
from keras_transformer_blocks.layers.embedding import check_ids
from keras_transformer_blocks.models.inputs import check_id_matrix
from keras_transformer_blocks.models.row_options import (
    MOST_NEW_TOKENS,
    check_row_options,
    one_value_a_row,
)

if TYPE_CHECKING:
    from keras_transformer_blocks.models.generating_model import GeneratingModel

MOST_BEAMS = 256


@dataclasses.dataclass(frozen=True)
class Search:
    """The options that shape a search's graph."""

    beams: int
    length_penalty: float
    early_stopping: bool = False
    min_new_tokens: int = 0
    first_id: int | None = None
    n_best: int | None = None

    def __post_init__(self) -> None:
        checks.check_count("beams", self.beams, maximum=MOST_BEAMS)
        checks.check_count("min_new_tokens", self.min_new_tokens, 0, MOST_NEW_TOKENS)
        penalty = self.length_penalty
        if not isinstance(penalty, numbers.Real) or not 0 <= penalty < math.inf:
            raise ValueError(f"`length_penalty` must be a number of at least 0; got {penalty!r}.")
        if self.n_best is not None and checks.check_count("n_best", self.n_best) > self.beams:
            raise ValueError(f"`n_best={self.n_best}` needs at least as many `beams`.")


class Generator:
    """Runs searches over one model, and traces each kind of search once for all shapes."""

    def __init__(self, model: "GeneratingModel") -> None:
        self._model = model
        self._compiled: dict[tuple[Search, frozenset[str], bool], Callable[..., Hypotheses]] = {}

    def __call__(
        self, ids: Any, search: Search, options: Mapping[str, Any]
    ) -> dict[str, tf.Tensor]:
        ids = self._as_matrix(ids)
        check_row_options(options, search.beams)
        rows = one_value_a_row(options, ids)
        kind = (search, frozenset(rows), has_gpu())
        if kind not in self._compiled:
            specs = {name: tf.TensorSpec([None], values.dtype) for name, values in rows.items()}
            self._compiled[kind] = tf.function(
                functools.partial(self._search, search),
                input_signature=[tf.TensorSpec([None, None], "int32"), specs],
                autograph=False,
            )
        return self._compiled[kind](ids, rows)._asdict()

    def _search(self, search: Search, ids: tf.Tensor, rows: dict[str, tf.Tensor]) -> Hypotheses:
        model, options = self._model, dict(rows)
        prompts, state = model._start_decoding(ids)
        # The last column is never padding, though it may have that id, as T5's start token does.
        in_prompt = tf.pad(model._is_real(prompts[:, :-1]), [[0, 0], [0, 1]], constant_values=True)
        limits = options.pop("max_new_tokens", None)
        if limits is None:
            limits = model._default_limits(self._lengths(ids))
        if model._position_limit is not None:  # the last new token needs no position
            limits = tf.minimum(limits, model._position_limit + 1 - _count(in_prompt))
        request = Request(
            limits,
            SpecialIds(model.start_id, model.end_id, model.padding_id),
            search.length_penalty,
            tf.where(in_prompt, prompts, NO_TOKEN),
            options,
            search.early_stopping,
            search.min_new_tokens,
            search.first_id,
        )
        if search.beams == 1:
            found = greedy_search(model._new_step(), state, request)
        else:
            found = beam_search(model._new_step(), state, request, search.beams, search.n_best or 1)
        return found if search.n_best else Hypotheses(*(field[:, 0] for field in found))

    def _lengths(self, ids: tf.Tensor) -> tf.Tensor:
        return _count(self._model._is_real(ids))

    def _as_matrix(self, ids: Any) -> tf.Tensor:
        if any(isinstance(leaf, str) for leaf in tf.nest.flatten(ids)):
            raise ValueError("`generate()` takes token ids. For text, use a task's `predict`.")
        if isinstance(ids, list | tuple):
            ids = tf.ragged.constant(ids, tf.int32)
        if isinstance(ids, tf.RaggedTensor):
            ids = ids.to_tensor(self._model.padding_id)
        ids = tf.cast(ids, tf.int32)
        check_id_matrix("ids", ids)
        check_ids(ids, self._model.vocabulary_size)
        limit, lengths = self._model._position_limit, checks.known_values(self._lengths(ids))
        if limit is not None and lengths is not None and lengths.max(initial=0) > limit:
            raise ValueError(
                f"A row has {lengths.max()} tokens, but the learned position table has "
                f"`max_length={limit}`. Shorten it; a task's `predict` does so and says so."
            )
        return ids


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32), axis=1)
