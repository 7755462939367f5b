import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.copying import copy_model
from tests.helpers import array, log_softmax

pytestmark = pytest.mark.slow
TEXT = "one two three four\nfive six seven\n" * 40


@pytest.fixture(scope="module")
def task():
    tokenizer = ktb.text.SentencePieceTokenizer.train([TEXT], 400)
    model = ktb.models.CausalLM(
        tokenizer.vocabulary_size, 32, 1, 2, 32, position="rotary", sliding_window=8
    )
    task = ktb.tasks.TextGenerator(model, tokenizer, max_length=8)
    task.fit(TEXT, epochs=30, batch_tokens=64, optimizer="adamw", seed=0, verbose=False)
    return task


def test_it_continues_the_stream_with_its_spaces_and_line_breaks(task):
    continuations = task.predict(["one two", "five six seven\n"], max_new_tokens=4)
    assert continuations == [" three four\nfive", "one two three four"]
    (far,) = task.predict([""], max_new_tokens=40)
    assert len(far) > 100 and f"\n{far}" in TEXT


def test_a_long_prompt_keeps_its_end_and_is_reported(task):
    with pytest.warns(UserWarning, match=r"\(line 1\).*context of 8 tokens"):
        continuations = task.predict([TEXT * 999 + "one", "one"], max_new_tokens=2)
    assert continuations == [" two three"] * 2


def test_without_a_window_prompt_and_continuation_share_the_context(task):
    bounded = ktb.tasks.TextGenerator(
        copy_model(task.model, sliding_window=None), task.tokenizer, max_length=8
    )
    fits, cut = bounded.predict_details(["one", "one two three four\nfive six"], max_new_tokens=4)
    assert (fits["text"], fits["truncated"]) == (" two three four\n", False)
    assert (cut["text"], cut["truncated"]) == (" seven\none two", True)
    (ended,) = bounded.predict_details(["one"], max_new_tokens=50)
    assert (ended["text"], ended["truncated"]) == (" two three four\nfive six seven", True)


def test_nats_per_char_is_the_full_passes_loss_over_the_characters(task):
    text = "five two é\n"
    ids = np.array(task.tokenizer.tokenize("\n" + text))[1:]
    steps = log_softmax(array(task.model(ids[None, :-1])))[0]
    expected = -steps[range(len(steps)), ids[1:]].sum() / 11
    assert task.evaluate(text)["nats_per_char"] == pytest.approx(expected, rel=1e-4)
    assert task.evaluate([TEXT, ""])["nats_per_char"] < 0.05


def test_training_on_with_a_longer_context_widens_the_window(task):
    longer = ktb.tasks.TextGenerator.from_task(task, TEXT, max_length=32)
    assert (longer.model.options.sliding_window, task.model.options.sliding_window) == (32, 8)


def test_a_small_text_gets_strong_weight_decay(task):
    assert task.model.optimizer.weight_decay == 0.6


def test_a_seeded_sample_does_not_depend_on_its_batch(task):
    options = {"temperature": 9, "seed": 4, "max_new_tokens": 6}
    assert task.predict(["five", "one"], **options)[1:] == task.predict(["one"], **options)
