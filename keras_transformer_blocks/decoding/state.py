"""The state that passes through a step function, as a search has to keep it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of, is_traced
from keras_transformer_blocks.decoding.beam_cache import for_beams, map_parts
from keras_transformer_blocks.errors import mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.cache import Cache, ContextKV, KVBuffer

# From ids (rows,) and a state, to logits (rows, vocabulary) and the next state
Step = Callable[[Tensor, Any], tuple[Tensor, Any]]


class State(NamedTuple):
    """The tensors of a state. Keeping them apart spares the beams a copy of what they share."""

    per_row: list[Tensor]  # the keys and values in caches
    per_beam: list[Tensor]  # the rest of those caches. A row's beams lie side by side.
    own: list[Tensor]  # all else, also one for each beam


class Stepper:
    """Runs a step function on a `State`, and checks what it returns."""

    def __init__(
        self, step: Step, state: Any, beams: Tensor | int, most_steps: Tensor | int
    ) -> None:
        self._step = step
        self._nest = for_beams(state, beams, most_steps)
        self._fields = list(map(_field, keras.tree.flatten(_marked(self._nest))))
        self.start = self._split(self._nest)

    def __call__(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        sources = {name: iter(tensors) for name, tensors in state._asdict().items()}
        leaves = [None if field is None else next(sources[field]) for field in self._fields]
        result = self._step(ids, keras.tree.pack_sequence_as(self._nest, leaves))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise mistake("step", "`step(ids, state)` must return a pair, `(logits, state)`.")
        logits, rows = ops.cast(ops.convert_to_tensor(result[0]), "float32"), ids.shape[0]
        if not checks.shapes_match(logits.shape, (rows, None)):
            raise mistake(
                "step",
                f"`step` must return logits of shape (rows, vocabulary), one row for each of its "
                f"`ids`; got {tuple(logits.shape)} for {rows or 'some'} ids.",
            )
        try:
            keras.tree.assert_same_structure(self._nest, result[1])
        except (TypeError, ValueError):
            raise mistake(
                "step", "`step` must return a state of the structure that it got."
            ) from None
        following = self._split(result[1])
        for old, new in zip(state.own, following.own, strict=True):
            _check_follows(old, new, rows)
        return logits, following

    def _split(self, nest: Any) -> State:
        state = State([], [], [])
        for field, leaf in zip(self._fields, keras.tree.flatten(nest), strict=True):
            if field is not None:
                getattr(state, field).append(ops.convert_to_tensor(leaf))
        return state


def _marked(nest: Any) -> Any:
    """With the name of its field of `State` in place of each tensor that is not a step's own."""

    def all_in(field: str, nest: Any) -> Any:
        return keras.tree.map_structure(lambda _: field, nest)

    def marked(part: Any) -> Any:
        if not isinstance(part, Cache):
            return all_in("per_row", part)
        own = {"entries": _marked(part.entries), "past": all_in("per_beam", part.past)}
        return all_in("per_row", part._replace(entries=()))._replace(**own)

    return map_parts(marked, nest, Cache, KVBuffer, ContextKV)


def _field(leaf: Any) -> str | None:
    return leaf if leaf is None or isinstance(leaf, str) else "own"


def _check_follows(old: Tensor, new: Tensor, rows: int | None) -> None:
    if not len(new.shape) or not checks.shapes_match(new.shape[:1], (rows,)):
        raise mistake(
            "step",
            f"`step` got {rows or 'some'} rows, but returned a state with a tensor of shape "
            f"{tuple(new.shape)}. Each needs the rows on its first axis, for a search to reorder.",
        )
    is_alike = checks.shapes_match(old.shape[1:], new.shape[1:]) and dtype_of(old) == dtype_of(new)
    if is_traced(new) and not is_alike:
        raise mistake(
            "step",
            f"In a compiled search, a state keeps its shapes and dtypes. `step` turned "
            f"{dtype_of(old)} {tuple(old.shape)} into {dtype_of(new)} {tuple(new.shape)}.",
        )
