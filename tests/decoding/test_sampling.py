"""Sampling and the rules against repetition, beside plain Python versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_transformer_blocks.decoding import processors
from keras_transformer_blocks.decoding.request import NO_TOKEN
from tests.helpers import array, assert_close, floats

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
PROBABILITIES = np.array([0.15, 0.5, 0.0, 0.05, 0.3], "float32")
DRAWS = 20_000
histories = st.lists(st.lists(st.integers(1, 4), max_size=9), min_size=4, max_size=4)


def left_padded(rows):
    return ops.array([[NO_TOKEN] * (10 - len(row)) + row for row in rows], "int32")


def draw(step=0, probabilities=PROBABILITIES, **changes):
    options = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, **changes}
    rows = {name: ops.convert_to_tensor([value] * DRAWS) for name, value in options.items()}
    rows["seed"], log_probabilities = ops.arange(DRAWS), ops.log(np.tile(probabilities, [DRAWS, 1]))
    return ops.convert_to_numpy(
        processors.sample(log_probabilities, rows, ops.array(step, "int32"))
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, PROBABILITIES),
        ({"temperature": 0.5}, PROBABILITIES**2),
        ({"temperature": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 0.5, 0, 0, 0.3]),
        ({"top_k": 99}, PROBABILITIES),
        ({"top_p": 0.81}, [0.15, 0.5, 0, 0, 0.3]),
        ({"top_p": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(options, weights):
    shares, expected = np.bincount(draw(**options), minlength=5) / DRAWS, np.array(weights)
    assert_close(shares, expected / expected.sum(), tolerance=0.01)
    assert not shares[expected == 0].any()


def test_the_steps_draw_independently():
    assert (draw(0) == draw(1)).mean() == pytest.approx((PROBABILITIES**2).sum(), abs=0.015)


def test_a_draw_survives_the_rounding_that_swaps_two_tokens_in_rank():
    one, other = (np.array([0.3 + e, 0.4, 0.3 - e], "float32") for e in (1e-7, -1e-7))
    assert (draw(probabilities=one) != draw(probabilities=other)).sum() <= 1


@given(histories, st.lists(st.integers(0, 4), min_size=4, max_size=4))
def test_exactly_the_repeated_ngrams_are_blocked(rows, sizes):
    history = ops.pad(left_padded(rows), [(0, 0), (0, 3)], constant_values=NO_TOKEN)
    result = processors.block_ngrams(ops.zeros([4, 5]), history, 10, ops.array(sizes, "int32"), [0])
    for row, size, found in zip(rows, sizes, array(result), strict=True):
        seen = [row[start : start + size] for start in range(len(row) - size + 1)]
        blocked = [size > 0 and [*row, token][-size:] in seen for token in range(5)]
        assert np.isinf(found).tolist() == blocked


@given(histories)
def test_the_penalty_lowers_each_seen_token_once(rows):
    logits, penalties = floats(len(rows), 5), 1 + np.arange(len(rows), dtype="float32")
    result = processors.penalize_repetition(
        ops.array(logits.copy()), left_padded(rows), ops.array(penalties)
    )
    for row, own, penalty in zip(rows, logits, penalties, strict=True):
        for token in set(row):
            own[token] = min(own[token] / penalty, own[token] * penalty)
    assert_close(result, logits)
