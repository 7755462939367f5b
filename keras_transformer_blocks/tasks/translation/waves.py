"""The order in which sentences are translated.

Without context, batches have sentences of like length. With it, each has the next sentence of many
documents. A sentence that came out badly joins a later batch, for another attempt.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.devices import batch_factor
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.tasks.translation.context import Previous
from keras_transformer_blocks.tasks.translation.results import Results

_MOST_BYTES = 32_768  # sentences times the longest, which bounds a batch's memory


class Attempt(NamedTuple):
    results: Results
    merit: tf.Tensor  # of a sentence's attempts, the highest stands
    strayed: tf.Tensor  # from its sentence into the context
    lacked_term: tf.Tensor


# From the sentences' indices, any context, and whether to give the model the terms' translations
Translate = Callable[[tf.Tensor, "Previous | None", tf.Tensor], Attempt]


class _State(NamedTuple):
    results: Results
    merit: tf.Tensor
    is_done: tf.Tensor
    is_alone: tf.Tensor
    is_switched: tf.Tensor


def in_waves(
    translate: Translate,
    start: Results,
    sources: tf.Tensor,
    documents: tf.Tensor,
    context: int,
    at_once: int,
) -> Results:
    """An empty source keeps its result from `start`, and is no context."""
    wanted = tf.cast(tf.where(sources != "")[:, 0], tf.int32)
    sizes = tf.strings.length(tf.gather(sources, wanted))
    order = tf.argsort(sizes, stable=True)
    earlier = tf.range(tf.size(wanted))[:, None] + tf.range(-context, 0)
    own = tf.gather(documents, wanted)
    has_earlier = (earlier >= 0) & (tf.gather(own, tf.maximum(earlier, 0)) == own[:, None])
    earlier = tf.gather(wanted, tf.maximum(earlier, 0))

    def wave(state: _State) -> list[_State]:
        waits = tf.reduce_any(has_earlier & ~tf.gather(state.is_done, earlier), axis=1)
        ready = order[tf.gather(~waits & ~tf.gather(state.is_done, wanted), order)][:at_once]
        counts = tf.range(tf.size(ready))
        ready = ready[counts * tf.gather(sizes, ready) <= _MOST_BYTES * batch_factor()]
        batch, previous = tf.gather(wanted, ready), None
        old = tf.nest.map_structure(lambda each: tf.gather(each, batch), state)
        if context:
            is_used = tf.gather(has_earlier, ready) & ~old.is_alone[:, None]
            sides = (
                tf.gather(each, tf.gather(earlier, ready))
                for each in (sources, state.results.plain)
            )
            previous = Previous(*(tf.where(is_used, each, "") for each in sides))
        new = _after(old, translate(batch, previous, old.is_switched))
        return [tf.nest.map_structure(lambda *both: _updated(batch, *both), state, new)]

    never = tf.zeros_like(sources, tf.bool)
    state = _State(start, tf.fill(tf.shape(sources), float("-inf")), sources == "", never, never)
    shapes = tf.nest.map_structure(lambda each: tf.TensorShape([None, *each.shape[1:]]), state)
    (state,) = tf.while_loop(
        lambda state: ~tf.reduce_all(state.is_done), wave, [state], [shapes], parallel_iterations=1
    )
    return state.results


def _after(old: _State, attempt: Attempt) -> _State:
    is_better = attempt.merit > old.merit

    def better(new: tf.Tensor, kept: tf.Tensor) -> Any:
        return tf.where(is_better if new.shape.rank == 1 else is_better[:, None], new, kept)

    goes_alone = attempt.strayed & ~old.is_alone
    switches = attempt.lacked_term & ~old.is_switched & ~goes_alone
    return _State(
        tf.nest.map_structure(better, attempt.results, old.results),
        better(attempt.merit, old.merit),
        ~(goes_alone | switches),
        old.is_alone | goes_alone,
        old.is_switched | switches,
    )


def _updated(indices: tf.Tensor, whole: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(whole, indices[:, None], part)
