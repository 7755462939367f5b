"""Sampling and the rules against repetition, beside plain Python versions."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.decoding import sampling
from tests.helpers import assert_close, floats

PROBABILITIES = np.array([0.15, 0.5, 0.0, 0.05, 0.3], "float32")
DRAWS = 20_000
histories = st.lists(st.lists(st.integers(1, 4), max_size=9), min_size=1, max_size=4)


def left_padded(rows):
    return tf.constant([[sampling.NO_TOKEN] * (10 - len(row)) + row for row in rows])


def draw(step=0, **changes):
    options = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, **changes}
    rows = {name: tf.fill([DRAWS], value) for name, value in options.items()}
    log_probabilities = tf.math.log(tf.tile(PROBABILITIES[None], [DRAWS, 1]))
    return sampling.sample(log_probabilities, {**rows, "seed": tf.range(DRAWS)}, step).numpy()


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


@given(histories, st.lists(st.integers(0, 4), min_size=4, max_size=4))
def test_exactly_the_repeated_ngrams_are_blocked(rows, sizes):
    sizes = sizes[: len(rows)]
    result = sampling.block_ngrams(
        tf.zeros([len(rows), 5]), left_padded(rows), tf.constant(sizes), 0
    )
    for row, size, found in zip(rows, sizes, result.numpy(), strict=True):
        seen = [row[start : start + size] for start in range(len(row) - size + 1)]
        blocked = [size > 0 and [*row, token][-size:] in seen for token in range(5)]
        assert np.isinf(found).tolist() == blocked


@given(histories)
def test_the_penalty_lowers_each_seen_token_once(rows):
    logits, penalties = floats(len(rows), 5), 1 + np.arange(len(rows), dtype="float32")
    result = sampling.penalize_repetition(logits, left_padded(rows), penalties)
    for row, own, penalty in zip(rows, logits, penalties, strict=True):
        for token in set(row):
            own[token] = min(own[token] / penalty, own[token] * penalty)
    assert_close(result, logits)
