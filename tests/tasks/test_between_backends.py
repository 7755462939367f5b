"""Commands on JAX and PyTorch, and runs that move between backends. Each has a new process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from tests.helpers import ROOT, SHARED, needs_shared, run_python

pytestmark = pytest.mark.slow
SMALL = "--hidden-dim 16 --num-layers 1 --num-heads 2 --intermediate-dim 16 --seed 1"
TRAIN = f"train translate --train pairs.tsv {SMALL} --batch-tokens 512 --dropout 0"
# An entry of None makes a module look as if it were not installed.
WITHOUT = "import sys; sys.modules.update(dict.fromkeys({}))\n"
NO_TENSORFLOW = ["tensorflow", "tensorflow_text", "tensorflow_serving"]


@pytest.fixture(autouse=True)
def corpus(tmp_path, pairs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs[:100]), "utf-8")


def command(line, backend, without=(), text=None, **environment):
    script = WITHOUT.format(list(without)) + "import _ktb_launcher; _ktb_launcher.main()"
    environment = {**os.environ, "KERAS_BACKEND": backend, "PYTHONPATH": str(ROOT), **environment}
    arguments = [sys.executable, "-c", script, *line.split()]
    return subprocess.run(arguments, env=environment, input=text, capture_output=True, text=True)


def ok(*arguments, **options):
    done = command(*arguments, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def losses(folder):
    return [each["val_loss"] for each in ktb.load(folder).history if "val_loss" in each]


def test_a_run_goes_from_backend_to_backend_and_is_exported(capsys):
    going_on = f"{TRAIN} --out run --resume --epochs"
    assert "with jax" in ok(f"{TRAIN} --out run --epochs 1", "jax").stderr
    assert "Resuming after" in ok(f"{going_on} 2", "torch").stderr
    assert run(f"{going_on} 3".split()) == 0 and "Resuming after" in capsys.readouterr().err
    assert "Resuming after" in ok(f"{going_on} 4", "jax").stderr
    assert len(losses("run")) == 4 and losses("run") == sorted(losses("run"), reverse=True)

    text, options = "The dog sees a cat.", "--max-new-tokens 5"
    row = json.loads(ok(f"predict run --json {options}", "torch", text=text).stdout)
    export = "export('out', max_new_tokens=5, signatures=['serving_default'])"
    script = f"import keras_transformer_blocks as k; k.load('run').{export}"
    run_python("-c", script, KERAS_BACKEND="jax", PYTHONPATH=str(ROOT))
    model = tf.saved_model.load("out/1")
    served = model.signatures["serving_default"](text=tf.constant([text]))
    assert served["text"].numpy()[0].decode() == row["text"]
    assert served["score"].numpy()[0] == pytest.approx(row["score"], abs=1e-3)


@pytest.mark.release
def test_jax_shares_a_batch_among_its_devices():
    two = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    ok(f"{TRAIN} --out one --epochs 2", "jax")
    assert "on 2 CPUs" in ok(f"{TRAIN} --out two --epochs 2", "jax", **two).stderr
    np.testing.assert_allclose(losses("two"), losses("one"), rtol=1e-3)
    ok(f"train embed --train pairs.tsv {SMALL} --out pooled --epochs 1", "jax", **two)


@pytest.mark.parametrize(
    ("backend", "task"), [("jax", "translate"), ("torch", "generate --columns 1 2")]
)
def test_without_tensorflow_a_run_trains_and_generates(backend, task):
    line = f"train {task} --train pairs.tsv {SMALL} --out run --epochs 1 --precision bfloat16"
    assert "mixed_bfloat16" in ok(line, backend, NO_TENSORFLOW).stderr
    script = """
import keras_transformer_blocks as ktb
task = ktb.load("run")
found = task.model.generate(task.tokenizer.encode(["The dog"]), max_new_tokens=3)
print(ascii(task.tokenizer.decode(found["ids"])))
"""
    absent = WITHOUT.format([*NO_TENSORFLOW, "chardet"])  # as `benchmarks.gpu` runs
    printed = run_python("-c", absent + script, KERAS_BACKEND=backend, PYTHONPATH=str(ROOT))
    here = ktb.load("run")
    found = here.model.generate(here.tokenizer.tokenize(["The dog"]), max_new_tokens=3)
    assert printed.strip() == ascii([here.tokenizer.detokenize(found["ids"]).numpy()[0].decode()])
    done = command("export run out", backend, NO_TENSORFLOW)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "TensorFlow" in done.stderr


@pytest.mark.release
@needs_shared
def test_the_gpu_benchmark_runs_on_a_cpu():
    printed = run_python(
        "-m", "benchmarks.gpu", SHARED / "data/multi30k", cwd=ROOT, KERAS_BACKEND="torch"
    )
    assert "agrees True" in printed and printed.count("times PyTorch") == 2 and "BLEU" in printed
