"""The paths for a CPU and for a GPU give the same results. Both run on whichever is here."""

import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.training.fused_loss import fused_cross_entropy
from tests.helpers import assert_close, floats, run_python

pytestmark = pytest.mark.slow


def on_each_path(monkeypatch, function):
    results = []
    for gpus in ([], ["a GPU"]):
        with monkeypatch.context() as patch:
            patch.setattr(tf.config, "get_visible_devices", lambda kind, gpus=gpus: gpus)
            results.append(function())
    return results


@pytest.mark.parametrize("kind", [ktb.models.Transformer, ktb.models.CausalLM])
def test_a_search_finds_the_same(monkeypatch, kind):
    model = kind(1500, 16, 1, 4, 32, position="rotary", num_key_value_heads=2)
    on_cpu, on_gpu = on_each_path(
        monkeypatch, lambda: model.generate([[5, 6, 7], [8]], beams=2, max_new_tokens=4)
    )
    assert np.array_equal(on_cpu["ids"], on_gpu["ids"])
    assert_close(on_cpu["log_probabilities"], on_gpu["log_probabilities"])


def test_an_export_takes_the_paths_for_a_cpu(monkeypatch, tokenizer, tmp_path):
    def exported_ops():
        model = ktb.models.CausalLM(tokenizer.vocabulary_size, 8, 1, 2, 8)
        task = ktb.tasks.TextGenerator(model, tokenizer)
        task.predict(["The dog"], max_new_tokens=1)
        export = task.export(tmp_path, max_new_tokens=1, signatures=["serving_default"])
        saved = (export / "saved_model.pb").read_bytes()
        return saved.count(b"GatherV2")  # the CPU's order of the heads has more

    from_cpu, from_gpu = on_each_path(monkeypatch, exported_ops)
    assert from_cpu == from_gpu > 0


def test_the_fused_loss_has_the_same_gradient(monkeypatch):
    hidden, table = tf.constant(floats(6, 5)), tf.Variable(floats(9, 5, seed=1))

    def gradient():
        with tf.GradientTape() as tape:
            losses = fused_cross_entropy(hidden, table * 1, tf.range(6), 0.1).smoothed
        return tape.gradient(losses, table)

    assert_close(*on_each_path(monkeypatch, gradient))


def page_faults(start, **environment):
    script = f"""
import os, resource, tensorflow as tf, keras_transformer_blocks as ktb
{start}
assert os.environ.get("TF_CPU_ALLOCATOR_USE_BFC") != "1"
fill = tf.function(lambda x: tf.fill([2**26], x), jit_compile=True)
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    fill(tf.ones([]))
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    return int(run_python("-c", script, CUDA_VISIBLE_DEVICES="", **environment))


@pytest.mark.release
def test_a_new_program_gets_the_memory_pool_unless_it_declines(monkeypatch):
    monkeypatch.delenv("TF_CPU_ALLOCATOR_USE_BFC", raising=False)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN has a pool of its own
    tokenizer = "ktb.text.SentencePieceTokenizer.train(['a dog'])"
    model = "ktb.models.CausalLM(9, 2, 1, 1, 2)"
    faults_without = page_faults(f"{tokenizer}; {model}", TF_CPU_ALLOCATOR_USE_BFC="0")
    assert page_faults(tokenizer) < faults_without / 4
    assert page_faults(model) < faults_without / 4
