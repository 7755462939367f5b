"""The batch and the learning rate that a run gets on several devices."""

import json
import warnings
import zipfile

import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.runs import plan
from tests.helpers import ROOT, run_python
from tests.processes import write_pairs

TRAIN = """
import sys, keras
from keras_transformer_blocks.cli.main import run
from keras_transformer_blocks.runs import plan
plan._FEWEST_STEPS = 1  # so that a small corpus allows a larger batch
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    devices = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[1])
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
sys.exit(run(sys.argv[2:]))
"""


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "jax")
def test_two_devices_get_twice_the_batch_and_one_resumes_with_it(pairs, tmp_path):
    corpus, out = write_pairs(tmp_path / "pairs.tsv", pairs[:1000]), tmp_path / "run"
    small = "--hidden-dim 16 --num-layers 1 --num-heads 2 --intermediate-dim 16 --optimizer adamw"

    def trained(devices, epochs):
        line = f"train generate --columns 1 2 {small} --resume --epochs {epochs}".split()
        flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
        run_python("-c", TRAIN, devices, *line, "--train", corpus, "--out", out, cwd=ROOT, **flags)
        return json.loads(zipfile.Path(out / "checkpoint.zip", "checkpoint.json").read_bytes())

    first, resumed = trained(devices=2, epochs=1), trained(devices=1, epochs=2)
    assert first["plan"]["batch_tokens"] == 2 * 2048
    assert resumed["plan"] == {**first["plan"], "epochs": 2}
    assert resumed["position"]["steps"] == 2 * first["position"]["steps"]


@pytest.mark.parametrize(
    ("gpus", "batches", "choices", "factor", "rate_factor", "warns"),
    [
        (1, 10**6, {}, 4, 2, False),
        (8, 10**6, {}, 32, 2, False),
        (8, 500, {}, 10, 2, False),
        (8, 200, {}, 4, 2, True),
        (1, 10, {}, 1, 1, False),
        (8, 10, {"batch_tokens": 4096}, 2, 1, False),
    ],
)
def test_the_batch_grows_with_the_gpus_and_the_rate_only_as_on_one(
    monkeypatch, gpus, batches, choices, factor, rate_factor, warns
):
    model, usual = ktb.models.CausalLM(12, 512, 1, 2, 8), plan.Plan()
    monkeypatch.setattr(plan, "has_gpu", lambda: True)
    monkeypatch.setattr(plan, "batch_factor", lambda: 4)
    monkeypatch.setattr(plan, "devices_of", lambda _: gpus)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = usual.completed(choices, model, batches * usual.batch_tokens)
    assert found.batch_tokens == factor * usual.batch_tokens
    assert found.learning_rate == pytest.approx(rate_factor * usual.usual_rate(model))
    assert ["one alone may be faster" in str(each.message) for each in said] == [True] * warns
