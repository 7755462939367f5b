"""Both directions first, and random tokens, in a run that repeats its pairs."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.data.batches.augmenting import in_both_directions, with_random_tokens
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.tasks.translator import regularizing
from tests.helpers import array, assert_same_weights
from tests.runs.test_checkpoints import RUN, T, break_off, new, resume


@pytest.fixture(scope="module")
def batch(pairs):
    inputs, labels = next(iter(new(T.Translator, pairs).dataset(pairs, shuffle=False)))
    return {name: array(each).astype("int32") for name, each in inputs.items()}, array(labels)


def examples_in(inputs, labels):
    """For each row, each pair's source, labels and what the decoder reads."""
    sides = ((inputs["source_ids"], "source"), (labels, "target"), (inputs["target_ids"], "target"))
    return [
        [
            [ids[row][inputs[f"{side}_segment_ids"][row] == n].tolist() for ids, side in sides]
            for n in range(1, segments.max() + 1)
        ]
        for row, segments in enumerate(inputs["source_segment_ids"])
    ]


@given(seed=st.integers(0, 1000))
def test_a_row_stays_or_has_all_its_pairs_turned(batch, seed):
    inputs, labels = in_both_directions(batch, np.random.default_rng(seed), 2, 0)
    turned = 0
    for old, found in zip(examples_in(*batch), examples_in(inputs, labels), strict=True):
        turned += found != old
        assert found in (old, [[target, source, [2, *source[:-1]]] for source, target, _ in old])
    assert 0.2 < turned / len(labels) < 0.8
    for side in ("source", "target"):
        is_real = inputs[f"{side}_segment_ids"] > 0
        assert np.array_equal(inputs[f"{side}_ids"] != 0, is_real)
        assert np.all(inputs[f"{side}_positions"][~is_real] == 0)


def test_random_tokens_leave_the_labels_and_the_special_ids(batch):
    inputs, labels = with_random_tokens(batch, np.random.default_rng(0), 0.2, range(4, 300))
    assert np.array_equal(labels, batch[1])
    for name in ("source_ids", "target_ids"):
        old, ids = batch[0][name], inputs[name]
        assert np.array_equal(ids[old < 4], old[old < 4]) and ids[old >= 4].min() >= 4
        assert np.mean((ids != old)[old >= 4]) == pytest.approx(0.2, abs=0.04)


def test_a_timed_run_expects_its_length_from_its_speed():
    plan = Plan(minutes=10)
    assert regularizing.expected_steps(plan, 7, SimpleNamespace(steps=200, seconds=100.0)) == 1200
    assert regularizing.expected_steps(plan, 7, SimpleNamespace(steps=2, seconds=0.001)) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epochs", "options", "is_long"),
    [(2, {}, False), (60, {}, True), (60, {"dropout": 0.1}, False)],
)
@pytest.mark.any_backend
@pytest.mark.thinned("jax")
def test_only_a_long_run_is_changed(pairs, monkeypatch, epochs, options, is_long):
    calls = []
    for name in ("in_both_directions", "with_random_tokens"):
        monkeypatch.setattr(regularizing, name, lambda b, *_, n=name: calls.append(n) or b)
    task = new(T.Translator, pairs[:10], **options)
    task.fit(pairs[:10], epochs=epochs, verbose=False)
    assert bool(calls) == is_long
    if is_long:  # a backend may look at the first batches twice
        assert 20 <= calls.count("in_both_directions") < 30
        assert set(calls[-30:]) == {"with_random_tokens"}


@pytest.mark.slow
@pytest.mark.xla
@pytest.mark.only_on("tensorflow", "torch")
def test_a_long_run_resumes_exactly(pairs, tmp_path):
    run = {**RUN, "epochs": 45}
    (unbroken := new(T.Translator, pairs[:10])).fit(pairs[:10], **run)
    break_off(new(T.Translator, pairs[:10]), pairs[:10], number=8, folder=tmp_path, **run)
    assert_same_weights(resume(tmp_path, pairs[:10])[0].model, unbroken.model)


@pytest.mark.slow
@pytest.mark.only_on("torch")
def test_a_run_that_is_made_longer_does_not_begin_to_turn_its_pairs(pairs, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(regularizing, "in_both_directions", lambda b, *_: calls.append(1) or b)
    new(T.Translator, pairs[:10]).fit(pairs[:10], folder=tmp_path, **RUN | {"epochs": 2})
    assert len(resume(tmp_path, pairs[:10], epochs=60)[1].epoch) == 60 and not calls
