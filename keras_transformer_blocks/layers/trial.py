"""Finding out, by trying, whether a part works on each position alone.

Only such a part can go through a cache, through packed rows, or through a long input in pieces,
without knowing of it.
"""

import concurrent.futures
import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.tensors import is_float
from keras_transformer_blocks.layers.base import accepted, walk

Call = TypeVar("Call", bound=Callable[..., Any])
_LENGTH = 67  # more than the reach of a usual convolution
_TRIED = ((0, 5), (33, _LENGTH - 1), (_LENGTH - 1, 0))  # a position, and for logits a key


class Trial(NamedTuple):
    mixes_positions: bool
    has_side_effects: bool  # in training, it adds a loss or changes a variable


_trials: weakref.WeakKeyDictionary[keras.Layer, dict[Any, Trial]] = weakref.WeakKeyDictionary()


def position_wise(call: Call) -> Call:
    """Mark a `call` that needs no trial. A subclass with a `call` of its own loses the mark."""
    vars(call)["position_wise"] = True
    return call


def is_marked_position_wise(part: keras.Layer) -> bool:
    return hasattr(part.call, "position_wise")


def trial_of(part: keras.Layer, width: int, **kind: Any) -> Trial:
    """Try a built part once, on sequences of `width` features. `kind` is as in `_try`."""
    if is_marked_position_wise(part):
        return Trial(False, False)
    part = vars(part).get("__wrapped__", part)  # an export's copy behaves as its original
    trials, key = _trials.setdefault(part, {}), tuple(each for each in kind.items() if each[1])
    if key not in trials:
        # A new thread stands outside any graph that is being traced, on every backend.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            trials[key] = thread.submit(_try, part, width, **kind).result()
    return trials[key]


def _try(
    part: keras.Layer,
    width: int,
    context_width: int | None = None,
    of_logits: bool = False,  # then `width` is the number of heads
    apart_by: str | None = None,  # an argument that lets each position see only itself
) -> Trial:
    random = np.random.default_rng(0)
    shape = (2, width, _LENGTH, _LENGTH) if of_logits else (2, _LENGTH, width)
    inputs, positions = random.normal(size=shape), np.tile(np.arange(_LENGTH) % 4, (2, 1))
    contexts = [] if context_width is None else [random.normal(size=(2, 3, context_width))]
    # Not its own weights: those may start at zero, and on JAX a running `fit` holds them.
    state = [(each, _random_value(each, random)) for each in part.variables]

    def run(rows: slice, queries: slice, keys: slice, training: bool) -> tuple[np.ndarray, bool]:
        own = (rows, slice(None), queries, keys) if of_logits else (rows, queries)
        sequences = (inputs[own], *(each[rows] for each in contexts))
        at, at_keys = (positions[rows, each].astype("int32") for each in (queries, keys))
        told = {"query_positions": at, "key_positions": at_keys} if of_logits else {"positions": at}
        told |= {apart_by: _apart(apart_by, at)} if apart_by else {}
        told = accepted(part, told | {"padding_mask": None, "context_padding_mask": None})
        with keras.StatelessScope(state, collect_losses=True) as scope:
            before = list(map(scope.get_current_value, part.variables))
            y = part(*(each.astype("float32") for each in sequences), training=training, **told)
        after = zip(before, map(scope.get_current_value, part.variables), strict=True)
        has_effects = bool(scope.losses) or any(old is not new for old, new in after)
        return ops.convert_to_numpy(ops.cast(y, "float32")), has_effects

    is_coarse = has_gpu() or any(each.compute_dtype.endswith("16") for each in walk(part))
    every = slice(None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as Keras's, of a softmax over one value
        try:
            whole, _ = run(every, every, every, False)
            tolerance = (2e-2 if is_coarse else 1e-4) * np.abs(whole[np.isfinite(whole)]).max()
            for query, key in _TRIED:
                alone, _ = run(slice(1, 2), slice(query, query + 1), slice(key, key + 1), False)
                expected = whole[1, :, query, key] if of_logits else whole[1, query]
                if not np.allclose(alone.ravel(), expected, 0, tolerance, equal_nan=True):
                    return Trial(True, True)
            return Trial(False, of_logits and run(every, every, every, True)[1])
        except Exception:  # it takes one length only
            return Trial(True, True)


def _apart(argument: str, positions: np.ndarray) -> np.ndarray:
    if argument == "segment_ids":
        return np.cumsum(np.ones_like(positions), 1, "int32")
    is_own = np.eye(positions.shape[1], dtype=bool)
    return is_own if argument == "attention_mask" else np.where(is_own, 0, -1e9).astype("float32")


def _random_value(variable: keras.Variable, random: np.random.Generator) -> np.ndarray:
    """Of a size that keeps outputs near 1. A vector is positive, since it may be a variance."""
    shape = tuple(variable.shape)
    if not is_float(variable):
        return random.integers(2, size=shape)
    if len(shape) < 2:
        return random.uniform(0.5, 1.5, shape)
    return random.standard_normal(shape, "float32") / math.sqrt(math.prod(shape[:-1]))
