"""Tasks on whichever backend Keras has."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.runs import callbacks, plan
from keras_transformer_blocks.tasks.translator import regularizing
from tests.helpers import array, assert_close, assert_same_weights
from tests.runs.test_checkpoints import RUN, SMALL, T, break_off, new, resume

pytestmark = [
    pytest.mark.any_backend,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.thinned("jax"),
]
KINDS = [
    T.Translator,
    T.TextGenerator,
    T.TextClassifier,
    T.TextTagger,
    T.MaskFiller,
    T.TextEmbedder,
]


def examples_for(kind, pairs):
    texts = [source for source, _ in pairs]
    return {
        T.TextGenerator: texts,
        T.MaskFiller: texts,
        T.TextClassifier: [(text, "dog" in text) for text in texts],
        T.TextTagger: [(t.split(), ["B-x" if "o" in w else "O" for w in t.split()]) for t in texts],
    }.get(kind, pairs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thinned("tensorflow", "jax")
def test_a_task_learns_and_no_row_changes_another(kind, pairs, tmp_path):
    examples = examples_for(kind, pairs[:60])
    task = new(kind, examples)
    losses = task.fit(examples[:50], examples[50:], folder=tmp_path, **RUN).history["loss"]
    assert losses[-1] < losses[0]
    options = {"max_new_tokens": 5} if kind in KINDS[:2] else {}
    texts = ["The [MASK] sees a cat.", "", "Today two dogs have seen the small horse."]
    together = (loaded := ktb.load(tmp_path)).predict_details(texts, **options)
    assert kind is not T.TextGenerator or loaded.learned_from == "documents"
    for name, value in task.predict_details(texts[:1], **options)[0].items():
        is_float = np.asarray(value).dtype.kind == "f"
        assert together[0][name] == (
            pytest.approx(np.array(value), abs=1e-4) if is_float else value
        )
    assert all(np.isfinite(v) for v in task.evaluate(examples[:2]).values() if type(v) is float)


def test_a_score_is_the_models_log_probability(pairs):
    task = new(T.Translator, pairs[:50])
    source, target = ([*ids, 3] for ids in task.tokenizer.encode(pairs[0]))
    logits = task.model((np.array([source]), np.array([[2, *target[:-1]]])))
    expected = array(keras.ops.log_softmax(logits))[0, np.arange(len(target)), target].sum()
    assert task.score(pairs[:3])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", [T.Translator, T.TextClassifier])
@pytest.mark.only_on("jax", "torch")
def test_accumulating_takes_the_step_of_one_large_batch(kind, pairs):
    examples, run = examples_for(kind, pairs[:24]), {**RUN, "epochs": 2, "optimizer": "adamw"}
    whole, parts = (new(kind, examples, dropout=0.0, use_bias=False) for _ in range(2))
    whole.fit(examples, **{**run, "batch_tokens": 4096})
    parts.fit(examples, **{**run, "batch_tokens": 2048}, accumulate=2)
    assert_close(whole.model.embedding.embeddings, parts.model.embedding.embeddings, 1e-3)


@pytest.mark.parametrize("case", ["rising dropout", "lora"])
@pytest.mark.thinned("tensorflow", "jax", "torch")
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(pairs, tmp_path, case):
    def make():
        task = new(T.Translator, pairs[:60])
        return task.from_task(task, pairs[:60], lora_rank=2) if case == "lora" else task

    run = {**RUN, "accumulate": 2, "batch_tokens": 128}
    (unbroken := make()).fit(pairs[:60], **run)
    break_off(make(), pairs[:60], number=5, folder=tmp_path, **run)
    assert_same_weights(resume(tmp_path, pairs[:60])[0].model, unbroken.model)
    assert not np.array_equal(*(array(t.model.trainable_weights[-1]) for t in (make(), unbroken)))


def test_dropout_rises_inside_the_step(pairs, monkeypatch):
    monkeypatch.setattr(regularizing, "augmented", lambda trainer, _: trainer.batches)
    task = new(T.Translator, pairs[:20])
    # Too slow to learn, so only dropout changes the loss, and the first step has none.
    run = {"epochs": 30, "learning_rate": 1e-12, "optimizer": "adamw", "verbose": False}
    losses = task.fit(pairs[:20], **run).history["loss"]
    plain = task.model.evaluate(task.dataset(pairs[:20]), verbose=0)[0]
    assert losses[0] == pytest.approx(plain, abs=3e-3)
    assert np.abs(np.array(losses[-10:]) - plain).mean() > 0.01


def test_a_gpu_gets_larger_batches_and_few_of_its_steps_wait(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(callbacks, "has_gpu", lambda: True)
    monkeypatch.setattr(plan, "batch_factor", lambda: 4)
    monkeypatch.setattr(plan, "_FEWEST_STEPS", 1)
    task = new(T.TextGenerator, texts := [source for source, _ in pairs], max_length=16)
    task.fit(texts, epochs=8, folder=tmp_path, verbose=False)
    record = json.loads(zipfile.Path(tmp_path / "checkpoint.zip", "checkpoint.json").read_bytes())
    steps = record["position"]["steps"]
    assert record["plan"]["batch_tokens"] == 4 * 2048
    assert (
        steps
        == int(task.model.optimizer.iterations.numpy())
        == 8 * record["position"]["steps_per_pass"]
    )
    assert len(task.history) < steps


def test_a_callback_can_predict_after_a_step(pairs):
    examples, seen = examples_for(T.TextClassifier, pairs[:20]), []
    task = new(T.TextClassifier, examples, max_length=8)
    hook = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.extend(task.predict(["a"]))
    )
    task.fit(examples, epochs=2, callbacks=[hook], verbose=False)
    assert len(seen) == 2 and {*seen} <= {*task.labels}


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 GB."),
        tf.errors.ResourceExhaustedError(None, None, "OOM when allocating a tensor"),
    ],
)
def test_running_out_of_memory_names_the_flags(pairs, error):
    def fail(*_):
        raise error

    task = T.Translator.from_examples(pairs[:20], **SMALL)
    with pytest.raises(MemoryError, match="--batch-tokens 1024 --accumulate 2"):
        task.fit(pairs[:20], callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=fail)])


def test_an_overflow_in_float16_names_the_precision(pairs):
    task = new(T.TextGenerator, "a dog runs\n" * 50, dtype="mixed_float16")
    task.model.embedding.embeddings.assign(array(task.model.embedding.embeddings) * 1e6)
    with pytest.raises(FloatingPointError, match=r"overflow in float16.*--precision bfloat16"):
        task.fit("a dog runs\n" * 50, **RUN)
