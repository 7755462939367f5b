"""What holds for every combination of options."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, note, settings

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, log_softmax, pad, randomize
from tests.options import POSITIONS, draw_options, randoms

M = ktb.models
pytestmark = [pytest.mark.parametrize("position", POSITIONS), pytest.mark.slow]
a_few = settings(max_examples=3)


def draw_model(rng, kind, position, **changes):
    options = {**draw_options(rng, position), **changes}
    note(f"{kind.__name__} {options}")
    return randomize(kind(12, **options))


def draw_rows(rng, count=3):
    return [rng.choices(range(4, 12), k=rng.randint(1, 6)) for _ in range(count)]


def call(model, sources, rows, layout=pad, **arguments):
    is_pair = isinstance(model, M.Transformer)
    return array(model((layout(sources), layout(rows)) if is_pair else layout(rows), **arguments))


def pad_left(rows):
    return pad([row[::-1] for row in rows], 8)[:, ::-1].copy()


def packed(rows, prefix=""):
    fields = {
        "ids": [token for row in rows for token in row],
        "segment_ids": [number for number, row in enumerate(rows, 1) for _ in row],
        "positions": [index for row in rows for index in range(len(row))],
    }
    return {prefix + name: pad([values], 19) for name, values in fields.items()}


@a_few
@given(randoms)
def test_padded_equals_unpadded_and_packed_equals_separate(position, rng):
    kind = rng.choice([M.Transformer, M.CausalLM, M.MaskedLM, M.TokenClassifier])
    model, sources, rows = draw_model(rng, kind, position), draw_rows(rng), draw_rows(rng)
    pairs = zip(sources, rows, strict=True)
    alone = np.concatenate([call(model, [source], [row])[0] for source, row in pairs])
    for layout in (pad, pad_left):
        assert_close(call(model, sources, rows, layout)[layout(rows) != 0], alone)
    both = {**packed(sources, "source_"), **packed(rows, "target_")}
    together = model(both if kind is M.Transformer else packed(rows))
    assert_close(array(together)[0, : len(alone)], alone)


@a_few
@given(randoms)
def test_no_position_sees_the_future_also_with_dropout(position, rng):
    kind = rng.choice([M.Transformer, M.CausalLM])
    model = draw_model(rng, kind, position, dropout=0.2, attention_dropout=0.2)
    seeds = [(variable, variable.numpy()) for variable in model.non_trainable_variables]
    first, known = rng.choices(range(4, 11), k=7), rng.randint(1, 6)
    second = [*first[:known], *(token + 1 for token in first[known:])]
    for training in (False, True):
        outputs = []
        for row in (first, second):
            for variable, value in seeds:
                variable.assign(value)
            outputs.append(call(model, [[5, 6]], [row], training=training)[0])
        assert_close(outputs[0][:known], outputs[1][:known], tolerance=1e-6)
        assert not np.array_equal(outputs[0][known:], outputs[1][known:])


@pytest.fixture
def without_tracing():
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@a_few
@given(randoms)
def test_cached_equals_uncached(without_tracing, position, rng):
    kind, beams = rng.choice([M.Transformer, M.CausalLM]), rng.choice([1, 2])
    model, rows = draw_model(rng, kind, position), draw_rows(rng)
    found = model.generate(rows, beams=beams, max_new_tokens=[5, 2, 4])
    for index, row in enumerate(rows):
        output = found["ids"][index, : found["lengths"][index]].numpy().tolist()
        before = [2] if kind is M.Transformer else row
        steps = log_softmax(call(model, [row], [before + output[:-1]])[0, len(before) - 1 :])
        assert_close(found["log_probabilities"][index], steps[range(len(output)), output].sum())
        steps[:, [0, 2]] = -np.inf
        assert beams > 1 or steps.argmax(-1).tolist() == output
