"""Translating sentences in batches of like length, each on its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.devices import batch_factor
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.translation.context import Previous
from keras_transformer_blocks.translation.results import Results

_MOST_BYTES = 32_768  # sentences times the longest, which bounds a batch's memory
_DONE = 2  # as a sentence's count of attempts


class Attempt(NamedTuple):
    results: Results
    merit: tf.Tensor  # of a sentence's attempts, the highest stands
    strayed: tf.Tensor  # from its sentence into the context
    lacked: tf.Tensor  # a term or a stand-in


# From the sentences' indices, any context, and whether to give the model the other source
Translate = Callable[[tf.Tensor, "Previous | None", tf.Tensor], Attempt]


def in_batches(translate: Translate, start: Results, sources: tf.Tensor, at_once: int) -> Results:
    """An empty source keeps its `start`. One that lacks a term or a stand-in gets a second turn."""
    sizes = tf.strings.length(sources)
    order = tf.argsort(sizes, stable=True)

    def step(tries: tf.Tensor, best: Any) -> list[Any]:
        batch = shortest(order, sizes, tries == tf.reduce_min(tries), at_once)
        is_second = tf.gather(tries, batch) > 0
        new, old = translate(batch, None, is_second), rows_at(batch, best)
        better = rows_where(new.merit > old[1], tuple(new[:2]), old)
        counts = tf.where(new.lacked & ~is_second, 1, _DONE)
        return with_rows(batch, [tries, best], [counts, better])

    state = [tf.where(sizes > 0, 0, _DONE), (start, tf.fill(tf.shape(sizes), float("-inf")))]
    _, (results, _) = loop(lambda tries, _: tf.reduce_any(tries < _DONE), step, state)
    return results


def shortest(order: tf.Tensor, sizes: tf.Tensor, is_due: tf.Tensor, at_once: int) -> tf.Tensor:
    """The indices of the next batch. `order` has all sentences', by their `sizes` in bytes."""
    batch = order[tf.gather(is_due, order)][:at_once]
    return batch[tf.range(tf.size(batch)) * tf.gather(sizes, batch) <= _MOST_BYTES * batch_factor()]


def loop(goes_on: Callable[..., tf.Tensor], step: Callable[..., Any], state: list[Any]) -> Any:
    """`tf.while_loop`, over nests whose tensors have a row for each sentence."""
    shapes = tf.nest.map_structure(lambda each: tf.TensorShape([None, *each.shape[1:]]), state)
    return tf.while_loop(goes_on, step, state, shapes, parallel_iterations=1)


def rows_at(indices: tf.Tensor, nest: Any) -> Any:
    return tf.nest.map_structure(lambda each: tf.gather(each, indices), nest)


def rows_where(flags: tf.Tensor, *nests: Any) -> Any:
    def chosen(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(flags if one.shape.rank == 1 else flags[:, None], one, other)

    return tf.nest.map_structure(chosen, *nests)


def with_rows(indices: tf.Tensor, *nests: Any) -> Any:
    """The first nest, with the rows of the second at those indices."""
    return tf.nest.map_structure(
        lambda whole, part: tf.tensor_scatter_nd_update(whole, indices[:, None], part), *nests
    )
