"""The order of translating, with a made-up translator whose right result a plain loop gives."""

import functools
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_transformer_blocks.translation.batches import Attempt, in_batches
from keras_transformer_blocks.translation.results import Results
from keras_transformer_blocks.translation.waves import in_waves

BATCHES = []


def attempt(source, before, is_switched, rarity):
    """The text, whether it strayed, and whether it lacks a term. One in `rarity` reads `before`."""
    own = zlib.crc32(source)
    seen = zlib.crc32(b"|".join(before)) if before and own % int(rarity) == 0 else 0
    text = b"%s:%d:%d" % (source, seen, is_switched)
    return text, seen % 11 == 1, own % 13 == 0 and not is_switched


def one_by_one(sources, documents, context, rarity):
    outputs, earlier = [], {}
    for source, document in zip(sources, documents, strict=True):
        if not source:
            outputs.append(b"as it was")
            continue
        done = earlier.setdefault(document, [])
        before, is_switched, tries = done[max(len(done) - context, 0) :], False, []
        while True:
            text, strayed, lacked = attempt(source, before, is_switched, rarity)
            tries.append((-2 * strayed - lacked, text))
            if not (strayed or lacked):
                break
            before, is_switched = ([], is_switched) if strayed else (before, True)
        done.append(max(tries, key=lambda each: each[0])[1])
        outputs.append(done[-1])
    return outputs


@functools.cache
def traced(context):
    def attempts(sources, before, switched, rarity):
        BATCHES.append(len(sources))
        rows = zip(sources, before, switched, strict=True)
        found = [attempt(s, list(filter(None, b)), w, rarity) for s, b, w in rows]
        texts, *flags = zip(*found, strict=True)
        return np.array(texts, object), *map(np.array, flags)

    @tf.function(reduce_retracing=True)
    def run(sources, documents, at_once, rarity):
        def translate(batch, previous, switched):
            own = tf.gather(sources, batch)
            before = tf.zeros_like(own)[:, None] if previous is None else previous.targets
            kinds = [tf.string, tf.bool, tf.bool]
            found = tf.numpy_function(attempts, [own, before, switched, rarity], kinds)
            texts, strayed, lacked = (tf.ensure_shape(each, [None]) for each in found)
            merit = -2 * tf.cast(strayed, "float32") - tf.cast(lacked, "float32")
            results = Results(texts[:, None], merit[:, None], texts, merit, tf.zeros_like(batch))
            return Attempt(results, merit, strayed, lacked)

        kept = tf.fill(tf.shape(sources), "as it was")
        start = Results.unchanged(kept, 1, tf.zeros_like(documents))
        if not context:
            return in_batches(translate, start, sources, at_once).texts[:, 0]
        return in_waves(translate, start, sources, documents, context, at_once).texts[:, 0]

    return run


def both_ways(sizes, context, at_once, rarity):
    documents = np.repeat(np.arange(len(sizes), dtype="int32"), sizes)
    sources = [b"%d" % n**3 if n % 17 != 5 else b"" for n in range(sum(sizes))]
    BATCHES.clear()
    given = (tf.constant(sources, tf.string), *map(tf.constant, (documents, at_once, rarity)))
    return traced(context)(*given).numpy().tolist(), one_by_one(sources, documents, context, rarity)


@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 70), max_size=4),
    st.sampled_from([0, 1, 3]),
    st.integers(1, 32),
    st.sampled_from([1, 2, 5]),
)
@example([], 1, 4, 1)
def test_the_result_is_that_of_going_through_each_document_in_order(
    sizes, context, at_once, rarity
):
    found, wanted = both_ways(sizes, context, at_once, rarity)
    assert found == wanted
    assert max(BATCHES, default=0) <= at_once


def test_one_long_document_fills_batches_with_little_done_twice():
    both_ways([400], 0, 32, 4)
    without_context = sum(BATCHES)
    both_ways([400], 1, 32, 4)
    assert len(BATCHES) < 40
    assert sum(BATCHES) < 1.3 * without_context


@pytest.mark.parametrize("context", [1, 3])
def test_the_work_is_bounded_where_each_sentence_changes_the_next(context):
    both_ways([400], 0, 32, 1)
    without_context = sum(BATCHES)
    found, wanted = both_ways([400], context, 32, 1)
    assert found == wanted
    assert sum(BATCHES) < 3.5 * without_context
