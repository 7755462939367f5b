import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, outputs_of, randomize, small_transformer

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
PROMPTS = [[5, 6, 7, 8], [9], []]


@pytest.fixture(scope="module")
def model():
    return randomize(ktb.models.CausalLM(30, 16, 1, 2, 16, position="rotary"))


def test_an_empty_prompt_is_the_start_id_and_padding_may_be_anywhere(model):
    found = model.generate(np.array([[0, 0, 0], [2, 0, 0], [5, 6, 0], [0, 5, 6]]))
    rows, scores = outputs_of(found), found["log_probabilities"]
    assert rows[0] == rows[1] and rows[2] == rows[3]
    assert_close(scores[::2], scores[1::2])
    assert outputs_of(model.generate([[]])) == rows[:1]


def test_a_seed_fixes_each_rows_sample_whatever_its_batch(model):
    def sample(prompts, seed):
        return outputs_of(model.generate(prompts, seed=seed, top_p=0.9, max_new_tokens=9))

    together = sample(PROMPTS, 7)
    assert together == [sample([prompt], 7 + row)[0] for row, prompt in enumerate(PROMPTS)]
    assert together == sample(PROMPTS, [7, 8, 9]) != sample(PROMPTS, 20)
    assert sample(PROMPTS, None) != sample(PROMPTS, None)


@pytest.mark.parametrize("beams", [1, 3])
def test_blocking_counts_the_prompt_and_holds_per_row(model, beams):
    found = model.generate(
        [[5, 6]] * 2, beams=beams, no_repeat_ngram_size=[1, 0], max_new_tokens=20
    )
    blocked, free = ([5, 6, *row] for row in outputs_of(found))
    assert len(set(blocked)) == len(blocked) and len(set(free)) < len(free)


@pytest.mark.only_on("tensorflow", "torch")
def test_the_transformer_samples_and_takes_the_penalty_too():
    model = small_transformer(vocabulary_size=30)
    options = {"temperature": [0, 0, 1.5], "repetition_penalty": [1, 100, 1], "seed": 0}
    greedy, penalized, sampled = outputs_of(model.generate([[5, 3]] * 3, **options))
    assert [greedy] == outputs_of(model.generate([[5, 3]]))
    assert len(set(greedy)) < len(greedy) and len(set(penalized)) == len(penalized)
    assert sampled != greedy


def test_a_learned_table_ends_the_output_and_refuses_a_longer_prompt():
    model = ktb.models.CausalLM(30, 16, 1, 2, 16, position="learned", max_length=5)
    found = model.generate([[5, 6], [5, 6, 7, 8, 9]])
    assert array(found["lengths"]).tolist() == [4, 1] and array(found["truncated"]).all()
    assert np.isfinite(array(found["log_probabilities"])).all()
    with pytest.raises(ValueError, match=r"6 tokens.*`max_length=5`"):
        model.generate([[5] * 6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "`temperature` must be"),
        ({"top_p": 1.5}, "`top_p` must be"),
        ({"top_k": 1.5}, "`top_k` must be a whole number"),
        ({"seed": 1, "beams": 2}, "needs `beams=1`"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(PROMPTS, **options)


@pytest.mark.only_on("tensorflow", "torch")
def test_a_window_counts_tokens_and_not_padding():
    model = randomize(ktb.models.CausalLM(12, 16, 2, 2, 16, sliding_window=3))
    gapped, plain = np.array([[0, 5, 6, 0, 0, 0, 7, 8]]), np.array([[5, 6, 7, 8]])
    assert_close(array(model(gapped))[gapped != 0], model(plain)[0])
    assert outputs_of(model.generate(gapped)) == outputs_of(model.generate(plain))
