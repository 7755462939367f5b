"""Stacks whose blocks differ: global ones among local ones, and two kinds of position."""

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, randomize

pytestmark = pytest.mark.any_backend
MIXED = {"position": "rotary", "sliding_window": 2, "global_every": 2}
MIXED |= {"global_max_wavelength": 50.0, "norm_placement": "pre", "normalize_first": False}


def test_only_the_global_blocks_see_past_the_window():
    encoder = ktb.layers.Encoder.from_config(ktb.layers.Encoder(3, 2, 8, **MIXED).get_config())
    _, scores = encoder(floats(1, 6, 8), return_attention_scores=True)
    assert [int(np.count_nonzero(array(each)[0, 0, 0])) for each in scores] == [6, 2, 6]
    wavelengths = [block.self_attention.position.max_wavelength for block in encoder.blocks]
    assert wavelengths == [50, 10_000, 50]


@pytest.mark.only_on("tensorflow", "torch")
def test_a_search_keeps_what_the_global_blocks_see():
    model = randomize(ktb.models.CausalLM(12, 8, 2, 2, 8, **MIXED))
    found = model.generate([[5, 6, 7]], min_new_tokens=24, max_new_tokens=24)
    ids = np.array([[5, 6, 7, *array(found["ids"])[0].astype(int)]])
    logits = array(model(ids))[0, 2:-1]
    chances = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    assert_close(found["log_probabilities"], [chances[np.arange(24), ids[0, 3:]].sum()], 1e-3)


@pytest.mark.parametrize(
    ("options", "argument"),
    [
        ({"global_every": 2}, "global_every"),
        ({**MIXED, "position": "alibi"}, "global_max_wavelength"),
        ({"normalize_first": False}, "normalize_first"),
        ({"position": "rotary", "attention_position": "alibi"}, "attention_position"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, argument):
    with pytest.raises(ValueError, match=argument):
        ktb.layers.Encoder(2, 2, 8, **options)


def test_one_block_takes_no_option_of_a_stack():
    with pytest.raises(ValueError, match="is for a stack"):
        ktb.layers.EncoderBlock(2, 8, sliding_window=2, global_every=2)
