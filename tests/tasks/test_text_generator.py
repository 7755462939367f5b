import gc

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.models.copying import copy_model
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.tasks.text_generator import task as text_generator
from tests.helpers import array, log_softmax
from tests.serving.client import assert_same_row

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
    assert (fits["text"], fits["truncated"], fits["reason"]) == (
        " two three four\n",
        True,
        "length",
    )
    assert (cut["text"], cut["truncated"], cut["reason"]) == (" seven\none two", True, "input")
    (ended,) = bounded.predict_details(["one"], max_new_tokens=50)
    assert (ended["text"], ended["reason"]) == (" two three four\nfive six seven", "length")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_that_never_ends_writes_64_tokens_and_no_warning(task):
    (row,) = task.predict_details(["one"])
    assert (task.learned_from, row["truncated"], row["reason"]) == ("stream", True, "length")
    assert task.predict(["one"]) == task.predict(["one"], max_new_tokens=64) == [row["text"]]


def test_a_model_that_has_learned_to_end_goes_on_and_a_cut_is_reported(task, monkeypatch):
    monkeypatch.setattr(text_generator, "_LONGEST_OUTPUT", 80)
    ending = ktb.tasks.TextGenerator(
        task.model, task.tokenizer, max_length=8, learned_from="documents"
    )
    with pytest.warns(UserWarning, match="met its limit"):
        assert ending.predict(["one"]) == task.predict(["one"], max_new_tokens=80)


@pytest.mark.parametrize("options", [{}, {"beams": 2}, {"top_p": 0.5, "seed": 1}])
def test_a_prompt_may_end_inside_a_token(task, options):
    prompts = ["one two" + " three"[:size] for size in range(6)]
    rows = task.predict_details(prompts, max_new_tokens=3, **options)
    for prompt, row in zip(prompts, rows, strict=True):
        assert prompt + row["text"] == "one two three four\n"
        assert_same_row(row, *task.predict_details([prompt], max_new_tokens=3, **options))


def test_a_begun_word_is_finished_even_if_it_repeats(task):
    prompt = "one two three four\none two thr"
    assert task.predict([prompt], max_new_tokens=1, no_repeat_ngram_size=2) == ["ee"]


def test_an_output_never_ends_in_part_of_a_character(task, monkeypatch):
    ids = [task.tokenizer.piece_bytes.all.index(bytes([byte])) for byte in "猫🙂".encode()]
    rows = tf.ragged.constant([ids[:size] for size in range(1, 8)])
    found = {"ids": rows, "log_probabilities": tf.zeros(7), "truncated": tf.ones(7, tf.bool)}
    monkeypatch.setattr(bridge, "generate", lambda *_, **__: found)
    assert task.predict([""] * 7) == ["", "", "猫", "猫", "猫", "猫", "猫🙂"]


def test_the_default_length_holds_the_pairs_up_to_a_cap(task):
    def length_for(examples):
        given = (task._checked_examples(examples), task.tokenizer, range(128, 9999), None)
        return task._arguments_for(*given).settings["max_length"]

    lengths = [length_for([("one", " two" * count)]) for count in (9, 200, 2000, 3000)]
    assert lengths == [128, 256, 2048, 128] and length_for(TEXT * 9) == 128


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


def test_a_new_translator_keeps_long_pairs_up_to_a_cap(tokenizer):
    pairs = [("dog", "dog " * 300), ("dog " * 3000, "dog")]
    start = ktb.tasks.Translator(
        ktb.models.Transformer(tokenizer.vocabulary_size, 8, 1, 2, 8), tokenizer
    )
    lengths = [type(start).from_task(start, own).max_length for own in (pairs, pairs[1:])]
    assert lengths == [512, 256]


def test_a_new_task_keeps_long_pairs(task):
    kind, pairs = ktb.tasks.TextGenerator, [("one", " two" * 200)]
    for new in kind.from_examples(pairs, hidden_dim=16, num_layers=1), kind.from_task(task, pairs):
        assert (new.max_length, new.model.options.sliding_window) == (256, 256)
        assert new.learned_from == "completions"


def test_a_small_text_gets_strong_weight_decay(task):
    assert task.model.optimizer.weight_decay == 0.6


def test_a_seeded_sample_does_not_depend_on_its_batch(task):
    options = {"temperature": 9, "seed": 4, "max_new_tokens": 6}
    assert task.predict(["five", "one"], **options)[1:] == task.predict(["one"], **options)


@pytest.mark.slow
def test_a_task_that_has_predicted_leaves_no_graph_behind(task):
    def graphs_after_a_round():
        model = ktb.models.CausalLM(task.tokenizer.vocabulary_size, 8, 1, 2, 8, activation="swiglu")
        ktb.tasks.TextGenerator(model, task.tokenizer).predict(["one"], max_new_tokens=2)
        del model
        for _ in range(3):  # a graph's finalizers free further ones
            gc.collect()
        return sum(type(each).__name__ == "FuncGraph" for each in gc.get_objects())

    assert graphs_after_a_round() >= graphs_after_a_round()
