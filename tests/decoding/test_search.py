"""The search over a step function that is a plain table, where the right answers are known."""

import itertools

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_transformer_blocks as ktb
from keras_transformer_blocks.decoding.candidates import Candidates
from keras_transformer_blocks.decoding.request import Request, option_tensors
from keras_transformer_blocks.decoding.top_k import top_k
from tests.helpers import (
    array,
    as_numpy,
    assert_close,
    compiled,
    floats,
    log_softmax,
    outputs_of,
    randomize,
    tensorflow_only,
)

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
START, END, WORDS, SIZE = 2, 3, (1, 4, 5), 6
seeds, penalties = st.integers(0, 10_000), st.sampled_from([0.0, 0.6, 1.0, 2.0])
repetition = st.sampled_from(
    [
        {},
        {"repetition_penalty": [1.0, 9.0]},
        {"repetition_penalty": [1.0, 1.0], "no_repeat_ngram_size": [0, 1]},
    ]
)
a_few = settings(max_examples=2 if keras.backend.backend() == "jax" else 6)  # JAX compiles each


def random_tables(seed, rows):
    """For each row, the next token's logits given the two tokens before it."""
    tables = 2 * np.random.default_rng(seed).normal(size=(rows, SIZE, SIZE, SIZE)).astype("float32")
    tables[..., [0, START]] = -np.inf
    return tables


def table_step(ids, state):
    places = (state["before"] * SIZE + ids)[:, None, None]
    logits = ops.take_along_axis(ops.reshape(state["table"], (-1, SIZE**2, SIZE)), places, axis=1)
    return logits[:, 0], {**state, "before": ids}


def search(tables, **options):
    state = {"table": tables, "before": np.zeros(tables.shape[0], "int32")}
    return ktb.decoding.search(table_step, state, [START] * tables.shape[0], end_id=END, **options)


def every_output(words, limit):
    ended = [(*start, END) for n in range(limit) for start in itertools.product(words, repeat=n)]
    return [*ended, *itertools.product(words, repeat=limit)]


def log_probability(table, output):
    history = [0, START, *output]
    return sum(log_softmax(table[tuple(history[i : i + 2])])[t] for i, t in enumerate(output))


@a_few
@given(seeds, penalties, st.lists(st.integers(2, 4), min_size=1, max_size=3))
def test_a_wide_beam_finds_each_rows_best_outputs(seed, penalty, limits):
    tables = random_tables(seed, len(limits))
    found = as_numpy(
        search(tables, max_new_tokens=limits, length_penalty=penalty, beams=120, n_best=3)
    )
    for row, (table, limit) in enumerate(zip(tables, limits, strict=True)):
        scores = {
            output: log_probability(table, output) / len(output) ** penalty
            for output in every_output(WORDS, limit)
        }
        best = sorted(scores, key=scores.get, reverse=True)[:3]
        assert_close(found["ranking_scores"][row], np.array([scores[output] for output in best]))
        for rank, output in enumerate(best):
            ids = [token for token in found["ids"][row, rank].tolist() if token]
            assert_close(log_probability(table, ids), log_probability(table, output))
            assert found["lengths"][row, rank] == len(ids)
            assert found["truncated"][row, rank] == (ids[-1] != END)


@a_few
@given(seeds, penalties, st.lists(st.integers(1, 8), min_size=1, max_size=4))
def test_one_beam_takes_the_most_likely_token_each_time(seed, penalty, limits):
    tables = random_tables(seed, len(limits))
    found = search(tables, max_new_tokens=limits, length_penalty=penalty)
    for row, output in enumerate(outputs_of(found)):
        history = [0, START]
        while history[-1] != END and len(history) - 2 < limits[row]:
            history.append(tables[row, history[-2], history[-1]].argmax())
        assert output == history[2:]
        assert_close(found["log_probabilities"][row], log_probability(tables[row], output))


def test_the_length_penalty_decides_between_a_short_and_a_long_output():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[0, 0, 2, [3, 4]] = np.log([0.6, 0.4])
    table[0, 2, 4, 5] = table[0, 4, 5, 3] = 0
    found = [search(table, beams=2, max_new_tokens=9, length_penalty=each) for each in (0.0, 1.0)]
    assert list(map(outputs_of, found)) == [[[3]], [[4, 5, 3]]]


def test_a_cheap_repetition_loop_does_not_beat_finished_outputs():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[0, 0, 2, [4, 1, 5]] = np.log([0.6, 0.38, 0.02])
    table[0, 2, 4, 3] = table[0, 2, 1, 3] = table[0, :, 5, 5] = 0
    table[0, 2, 4, 1] = table[0, 2, 1, 1] = -2
    table[0, :, 1, 3] = 0
    assert outputs_of(search(table, beams=3, max_new_tokens=50)) == [[4, 3]]


@pytest.mark.parametrize("beams", [1, 3])
def test_a_first_token_and_a_shortest_length_hold(beams):
    found = search(
        random_tables(0, 20), beams=beams, max_new_tokens=6, min_new_tokens=3, first_id=5
    )
    ids = as_numpy(found)["ids"]
    assert (ids[:, 0] == 5).all() and END not in ids[:, :3] and END in ids[:, 3]


def test_early_stopping_takes_the_first_finished_outputs():
    table = np.full((1, SIZE, SIZE, SIZE), -20.0, "float32")
    table[..., 4], table[..., END] = 0.0, -1.0
    options = {"beams": 2, "max_new_tokens": 8, "length_penalty": 2.0}  # which favours long outputs
    lengths = [
        int(search(table, early_stopping=each, **options)["lengths"][0]) for each in (False, True)
    ]
    assert lengths == [8, 2]


def test_any_id_may_be_written_and_the_state_and_the_end_may_be_absent():
    def step(ids, state):
        return 9 * ops.one_hot((ids + 1) % 3, 3), state

    found = ktb.decoding.search(
        step, None, [2, 0], end_id=None, max_new_tokens=[4, 2], padding_id=-1
    )
    assert as_numpy(found)["ids"].tolist() == [[0, 1, 2, 0], [1, 2, -1, -1]]
    assert ktb.decoding.search(step, (), [], end_id=1, beams=2, n_best=2)["ids"].shape[:2] == (0, 2)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_row_with_nan_or_with_no_way_on_says_so_and_leaves_the_others_alone(beams):
    tables = random_tables(0, 3)
    tables[0, START], tables[1, START], tables[:2, 0, START, END] = np.nan, -np.inf, -np.inf
    found = as_numpy(search(tables, beams=beams, max_new_tokens=5))
    assert np.isnan(found["ranking_scores"][0]) and found["log_probabilities"][1] == -np.inf
    assert found["truncated"][:2].all()
    assert outputs_of(found)[2:] == outputs_of(search(tables[2:], beams=beams, max_new_tokens=5))


def test_it_compiles_once_for_options_that_are_tensors():
    traces = []

    @compiled
    def run(tables, length_penalty, repetition_penalty):
        traces.append(1)
        options = {"length_penalty": length_penalty, "repetition_penalty": repetition_penalty}
        return search(tables, beams=3, max_new_tokens=6, no_repeat_ngram_size=3, **options)

    tables = random_tables(1, 3)
    for values in ((0.0, 1.0), (2.0, 1.5)):
        found = run(*map(ops.convert_to_tensor, (tables, *values)))
        expected = search(
            tables,
            beams=3,
            max_new_tokens=6,
            no_repeat_ngram_size=3,
            length_penalty=values[0],
            repetition_penalty=values[1],
        )
        assert outputs_of(found) == outputs_of(expected)
    assert len(traces) == 1 or keras.backend.backend() == "torch"


class OwnModel:
    """A cache in a nest, beside a state of its own: the sum of the ids so far."""

    def __init__(self):
        self.embed, self.head = keras.layers.Embedding(4, 8), keras.layers.Dense(4)
        self.decoder = ktb.layers.Decoder(2, 2, 8, position="relative", sliding_window=3)
        self.memory, self.mask = floats(2, 3, 5), np.array([[1, 1, 1], [1, 0, 0]], bool)
        self.whole(np.array([[1]]), 0)
        for layer in (self.embed, self.head, self.decoder):
            randomize(layer, scale=1.0)

    def whole(self, ids, row):
        memory, mask = (each[[row] * len(ids)] for each in (self.memory, self.mask))
        y = self.decoder(self.embed(ids), memory, context_padding_mask=mask)
        return array(self.head(y)) * (1 + ids.cumsum(1)[..., None] / 9)

    def step(self, ids, state):
        y, cache = self.decoder.step(self.embed(ids[:, None]), state["cache"])
        total = state["sum"] + ops.cast(ids[:, None], "float32")
        return self.head(y[:, 0]) * (1 + total / 9), {"cache": cache, "sum": total}

    def search(self, room, **options):
        cache = self.decoder.new_cache(2, room, context=self.memory, context_padding_mask=self.mask)
        state = {"cache": cache, "sum": ops.zeros((2, 1))}
        return ktb.decoding.search(self.step, state, [1, 1], end_id=END, **options)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_search_through_a_cache_equals_exhaustive_search(wrap):
    model, outputs = OwnModel(), every_output((0, 1, 2), 4)
    found = as_numpy(wrap(lambda: model.search(4, beams=121, n_best=4))())
    ids = np.array([[1, *output[:-1], 0, 0, 0][:4] for output in outputs])
    for row in range(2):
        steps = zip(log_softmax(model.whole(ids, row)), outputs, strict=True)
        scores = np.array([each[range(len(output)), output].mean() for each, output in steps])
        best = np.argsort(-scores)[:4]
        assert_close(found["ranking_scores"][row], scores[best])
        assert tuple(found["ids"][row, 0, : found["lengths"][row, 0]]) == outputs[best[0]]


@tensorflow_only
def test_finished_rows_leave_the_batch():
    sizes = []

    def step(ids, state):
        sizes.append(ids.shape[0])
        return ops.zeros((ids.shape[0], 4)), state

    ktb.decoding.search(step, (), [0, 0, 0], end_id=None, beams=2, max_new_tokens=[1, 3, 2])
    assert sizes == [3, 4, 2]


def test_mistakes_are_named():
    def run(state=(), start_ids=(1, 1), result=None, end_id=3, **options):
        def step(ids, state):
            logits = ops.one_hot(ids, 4)
            return (logits, state) if result is None else result(logits, state)

        ktb.decoding.search(step, state, start_ids, end_id=end_id, **options)

    rows = np.zeros((2, 3), "float32")
    for message, mistake in {
        r"first axis.*has 2, but `state` has shape \(3, 2\)": lambda: run({"h": rows.T}),
        "first axis.*the int 0": lambda: run([rows, 0]),
        r"returned a state with a tensor of shape \(3, 2\)": lambda: run(
            rows, result=lambda y, s: (y, ops.transpose(s))
        ),
        "structure that it got": lambda: run([rows], result=lambda y, s: (y, [*s, *s])),
        "must return a pair": lambda: run(result=lambda y, s: y),
        r"logits of shape \(rows, vocabulary\)": lambda: run(result=lambda y, s: (y[:, None], s)),
        r"`start_ids` must have shape \(batch,\)": lambda: run(start_ids=[[1], [1]]),
        "`end_id=4` is outside": lambda: run(end_id=4),
        "`first_id=9` is outside": lambda: run(first_id=9),
        "Did you mean `beams`": lambda: run(num_beams=2),
        "`length_penalty` must be one number": lambda: run(length_penalty=[1.0, 2.0]),
        "room for 4 positions": lambda: OwnModel().search(4, max_new_tokens=5),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


@given(seeds, st.sampled_from([1, 12, 40]), st.sampled_from([5, 1601, 2048]), st.booleans())
def test_top_k_equals_a_stable_sort_also_at_ties(seed, k, size, mostly_impossible):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(3, size)).round(1).astype("float32") + 0.01
    if mostly_impossible:
        scores[rng.random(scores.shape) > 0.002] = -np.inf
    values, indices = map(ops.convert_to_numpy, top_k(ops.convert_to_tensor(scores), k))
    assert indices.tolist() == np.argsort(-scores, kind="stable")[:, :k].tolist()
    assert values.tolist() == (-np.sort(-scores))[:, :k].tolist()


@a_few
@given(
    seeds, st.sampled_from([1, 4]), st.sampled_from([0, 5]), st.sampled_from([1, 60]), repetition
)
def test_the_candidates_hold_the_best_of_all_log_probabilities(seed, beams, shortest, scale, rows):
    logits = scale * np.random.default_rng(seed).normal(size=(2, 1601)).astype("float32")
    logits[0, [0, 2, 3]] = logits.max() + 1  # the special ids take the first places
    options = option_tensors({**rows, "min_new_tokens": shortest}, 2)
    candidates = Candidates(
        Request(ops.full((2, 1), START, "int32"), options, (END,), (0, 2), beams, 9)
    )
    so_far = (np.arange(2), logits.argmax(1)[:, None], np.array(1))
    arguments = (
        ops.convert_to_tensor(logits),
        *(ops.convert_to_tensor(each.astype("int32")) for each in so_far),
    )
    plain = array(candidates.log_probabilities(*arguments))
    values, tokens = map(ops.convert_to_numpy, candidates(*arguments))
    assert_close(values, np.take_along_axis(plain, tokens, 1))
    assert_close(np.sort(values)[:, -2 * beams :], np.sort(plain)[:, -2 * beams :])
