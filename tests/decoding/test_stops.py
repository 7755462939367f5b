import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_transformer_blocks as ktb
from keras_transformer_blocks.decoding.stops import automaton_for
from tests.helpers import as_numpy, outputs_of

TEXTS = st.text("abc", max_size=3).map(str.encode)


@given(st.lists(TEXTS.filter(len), max_size=3), st.lists(TEXTS, max_size=6), st.integers(0, 2))
def test_the_automaton_stops_once_the_text_has_a_stop_string(stops, pieces, skipped):
    kinds, following = automaton_for(tuple(stops), (*pieces, b"x"), 2)
    state = skipped
    for count, kind in enumerate(kinds, 1):
        state, text = following[kind, state], b"".join(pieces[:count])[skipped:]
        assert (state == following.shape[1] - 1) == any(stop in text for stop in stops)


@pytest.mark.any_backend
@pytest.mark.parametrize("beams", [1, 2])
def test_any_of_several_end_ids_ends_an_output(beams):
    def step(ids, state):  # each token is followed by the next number
        return 9.0 * ops.one_hot(ids + 1, 9), state

    found = ktb.decoding.search(step, (), [0, 3], end_id=[6, 3], beams=beams)
    assert outputs_of(found) == [[1, 2, 3], [4, 5, 6]] and not as_numpy(found)["truncated"].any()
    late = ktb.decoding.search(step, (), [2], end_id=[6, 3], beams=beams, min_new_tokens=1)
    assert not np.isin(outputs_of(late)[0][0], [3, 6])
