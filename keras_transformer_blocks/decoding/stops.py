"""Steps that end a search early: at a stop string, or when whoever listens to it has had enough.

A search sees only ids. So the stop strings become an automaton that takes one token at a time.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_transformer_blocks.backend.compiling import ask_host
from keras_transformer_blocks.backend.loops import gather
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.decoding.state import Step
from keras_transformer_blocks.decoding.top_k import IMPOSSIBLE

Listener = Callable[[int], bool]  # gets each token, and says whether to stop
_listeners: dict[int, Listener] = {}
_tickets = itertools.count()


class Automaton(NamedTuple):
    """State 0 has seen nothing, state `n` first passes over `n` bytes, and the last has stopped."""

    kinds: Any  # (vocabulary,): tokens that act alike have one kind
    following: Any  # (kinds, states)


@functools.lru_cache(maxsize=8)
def automaton_for(stops: tuple[bytes, ...], pieces: tuple[bytes, ...], skip: int) -> Automaton:
    """For tokens that spell these `pieces`, with states that pass over up to `skip` bytes."""
    begun = sorted({stop[:size] for stop in stops for size in range(1, len(stop))})
    states = {b"": 0} | {text: state for state, text in enumerate(begun, skip + 1)}
    stopped = skip + len(states)

    def state_of(text: bytes) -> int:
        endings = (text[start:] for start in range(len(text) + 1))
        return stopped if text.endswith(stops) else next(states[e] for e in endings if e in states)

    by_byte = np.zeros((256, stopped + 1), "int32")
    by_byte[:, 1 : skip + 1], by_byte[:, stopped] = np.arange(skip), stopped
    for byte, text in itertools.product(used := set(b"".join(stops)), states):
        by_byte[byte, states[text]] = state_of(text + bytes([byte]))

    @functools.cache
    def after(piece: bytes) -> bytes:
        reached = np.arange(stopped + 1, dtype="int32")
        for byte in piece:
            reached = by_byte[byte, reached]
        return reached.tobytes()

    # All other bytes act alike, which leaves few distinct pieces.
    alike = bytes(byte if byte in used else 0xFF for byte in range(256))
    kinds: dict[bytes, int] = {}
    of_tokens = [kinds.setdefault(after(piece.translate(alike)), len(kinds)) for piece in pieces]
    following = np.frombuffer(b"".join(kinds), "int32").reshape(len(kinds), -1)
    return Automaton(np.array(of_tokens, "int32"), following)


def until_stop(
    step: Step, state: Any, automaton: Automaton, first_states: Tensor, end_id: int
) -> tuple[Step, Any]:
    """A step, and its state, that writes the end token right after a stop string."""
    count, following = ops.shape(automaton.following)[1], ops.reshape(automaton.following, (-1,))

    def stopping(ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        inner, old, is_output = state
        new = ops.where(
            is_output, gather(following, gather(automaton.kinds, ids) * count + old), old
        )
        logits, inner = step(ids, inner)
        has_stopped = ops.equal(new, count - 1)[:, None]
        return _ended(logits, has_stopped, end_id), (inner, new, ops.ones_like(is_output))

    return stopping, (state, first_states, first_states < 0)  # the first ids are the prompts'


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[int]:
    """A number for it, which a search that was compiled once can take as a tensor."""
    _listeners[ticket := next(_tickets)] = listener
    try:
        yield ticket
    finally:
        del _listeners[ticket]


def told_to(ticket: Tensor, step: Step, end_id: int) -> Step:
    """A step of one row that tells a listener each token that it reads, from the prompt's last."""

    def telling(ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        has_enough = ask_host(lambda own, ids: _listeners[int(own)](int(ids[0])), ticket, ids)
        logits, state = step(ids, state)
        return _ended(logits, has_enough, end_id), state

    return telling


def _ended(logits: Tensor, where: Tensor, end_id: int) -> Tensor:
    is_end = ops.equal(ops.arange(ops.shape(logits)[1], dtype="int32"), end_id)
    return ops.where(where, ops.where(is_end, 0.0, IMPOSSIBLE), logits)
