"""The searches over a step function that is a plain table, where the right answers are known."""

import dataclasses
import itertools

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.decoding.beam import beam_search
from keras_transformer_blocks.decoding.greedy import greedy_search
from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import SpecialIds, State
from keras_transformer_blocks.decoding.top_k import top_k
from tests.helpers import assert_close, log_softmax

SPECIAL, WORDS, SIZE = SpecialIds(start=2, end=3, padding=0), (1, 4, 5), 6
seeds, penalties = st.integers(0, 10_000), st.sampled_from([0.0, 0.6, 1.0, 2.0])
repetition = st.sampled_from(
    [
        {},
        {"repetition_penalty": [1.0, 1.0], "no_repeat_ngram_size": [0, 0]},
        {"repetition_penalty": [1.0, 9.0]},
        {"repetition_penalty": [1.0, 1.0], "no_repeat_ngram_size": [0, 1]},
    ]
)


def random_tables(seed, rows):
    """For each row, the next token's logits given the two tokens before it."""
    return 2 * np.random.default_rng(seed).normal(size=(rows, SIZE, SIZE, SIZE)).astype("float32")


def table_model(tables):
    def step(tokens, state):
        beams = tf.shape(tokens)[0] // tf.shape(state.per_row)[0]
        own_tables = tf.repeat(state.per_row, beams, axis=0)
        logits = tf.gather_nd(own_tables, tf.stack([state.per_beam, tokens], 1), batch_dims=1)
        return logits, State(state.per_row, tokens)

    return step, State(tf.constant(tables), tf.zeros(len(tables), tf.int32))


def request(limits, penalty):
    return Request(tf.constant(limits), SPECIAL, penalty, tf.fill([len(limits), 1], SPECIAL.start))


def log_probability(table, output):
    history = [0, SPECIAL.start, *output]
    return sum(log_softmax(table[tuple(history[i : i + 2])])[t] for i, t in enumerate(output))


@given(seeds, penalties, st.lists(st.integers(2, 4), min_size=1, max_size=3))
def test_a_wide_beam_finds_each_rows_best_outputs(seed, penalty, limits):
    tables = random_tables(seed, len(limits))
    found = beam_search(*table_model(tables), request(limits, penalty), 120, 3)
    for row, (table, limit) in enumerate(zip(tables, limits, strict=True)):
        outputs = [
            (*start, 3) for n in range(limit) for start in itertools.product(WORDS, repeat=n)
        ]
        outputs += itertools.product(WORDS, repeat=limit)
        scores = {
            output: log_probability(table, output) / len(output) ** penalty for output in outputs
        }
        best = sorted(outputs, key=scores.get, reverse=True)[:3]
        assert_close(found.ranking_scores[row], np.array([scores[output] for output in best]))
        for rank, output in enumerate(best):
            ids = [token for token in found.ids[row, rank].numpy().tolist() if token]
            assert_close(log_probability(table, ids), log_probability(table, output))
            assert found.lengths[row, rank] == len(ids)
            assert bool(found.truncated[row, rank]) == (ids[-1] != 3)


@given(seeds, penalties, st.lists(st.integers(1, 8), min_size=1, max_size=4))
def test_one_beam_equals_greedy(seed, penalty, limits):
    arguments = (*table_model(random_tables(seed, len(limits))), request(limits, penalty))
    for greedy, beam in zip(greedy_search(*arguments), beam_search(*arguments, 1, 1), strict=True):
        assert_close(greedy, beam)


def test_the_length_penalty_decides_between_a_short_and_a_long_output():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[0, 0, 2, [3, 4]] = np.log([0.6, 0.4])
    table[0, 2, 4, 5] = table[0, 4, 5, 3] = 0
    outputs = [
        beam_search(*table_model(table), request([9], penalty), 2, 1).ids[0, 0]
        for penalty in (0.0, 1.0)
    ]
    assert [output.numpy().tolist() for output in outputs] == [[3], [4, 5, 3]]


def test_a_cheap_repetition_loop_does_not_beat_finished_outputs():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[0, 0, 2, [4, 1, 5]] = np.log([0.6, 0.38, 0.02])
    table[0, 2, 4, 3] = table[0, 2, 1, 3] = table[0, :, 5, 5] = 0
    table[0, 2, 4, 1] = table[0, 2, 1, 1] = -2
    table[0, :, 1, 3] = 0
    found = beam_search(*table_model(table), request([50], 1.0), 3, 1)
    assert found.ids[0, 0].numpy().tolist() == [4, 3]


@given(seeds, st.sampled_from([1, 3]))
def test_a_first_token_and_a_shortest_length_hold(seed, beams):
    asked = dataclasses.replace(request([6, 6], 1.0), min_new_tokens=3, first_id=5)
    model = table_model(random_tables(seed, 2))
    found = greedy_search(*model, asked) if beams == 1 else beam_search(*model, asked, beams, 1)
    ids = found.ids.numpy()[:, 0]
    assert (ids[:, 0] == 5).all() and SPECIAL.end not in ids[:, :3]


def test_early_stopping_takes_the_first_finished_outputs():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[..., 4], table[..., SPECIAL.end] = 0.0, -1.0
    patient = request([8], 2.0)  # which favours long outputs
    hasty = dataclasses.replace(patient, early_stopping=True)
    lengths = [
        int(beam_search(*table_model(table), r, 2, 1).lengths[0, 0]) for r in (patient, hasty)
    ]
    assert lengths == [8, 2]


@given(seeds, st.integers(1, 12), st.sampled_from([5, 128, 1601, 2048]), st.booleans())
def test_top_k_equals_a_stable_sort_also_at_ties(seed, k, size, mostly_impossible):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(3, size)).round(1).astype("float32")
    if mostly_impossible:
        scores[rng.random(scores.shape) > 0.002] = -np.inf
    values, indices = top_k(tf.constant(scores), k)
    assert indices.numpy().tolist() == np.argsort(-scores, kind="stable")[:, :k].tolist()
    assert values.numpy().tolist() == (-np.sort(-scores))[:, :k].tolist()


@given(seeds, st.integers(1, 8), st.sampled_from([0, 5]), st.sampled_from([1, 60]), repetition)
def test_the_candidates_hold_the_best_of_all_log_probabilities(seed, count, shortest, scale, rows):
    logits = scale * np.random.default_rng(seed).normal(size=(2, 1601)).astype("float32")
    logits[0, [0, 2, 3]] = logits.max() + 1  # the special ids take the first places
    options = {name: tf.constant(values) for name, values in rows.items()}
    asked = dataclasses.replace(request([9, 9], 1.0), min_new_tokens=shortest, options=options)
    arguments = (tf.constant(logits), tf.range(2), tf.constant(logits.argmax(1)[:, None], tf.int32))
    plain = asked.log_probabilities(*arguments).numpy()
    values, tokens = (each.numpy() for each in asked.candidates(*arguments, count))
    assert_close(values, np.take_along_axis(plain, tokens, 1))
    assert_close(np.sort(values)[:, -count:], np.sort(plain)[:, -count:])
