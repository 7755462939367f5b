import contextlib
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared holds the real data")
tensorflow_only = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend"
)


def array(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(array(actual), array(expected), atol=tolerance, rtol=tolerance)


def as_numpy(found):
    return {name: keras.ops.convert_to_numpy(values) for name, values in found.items()}


def outputs_of(found):
    found = as_numpy(found)
    return [ids[:n].tolist() for ids, n in zip(found["ids"], found["lengths"], strict=True)]


def compiled(function, xla=False):
    """As a user of this backend would compile it. PyTorch runs it as it is."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=xla)
    return function


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def randomize(layer, scale=0.3):
    """Biases start at 0 and gains at 1, which would hide a wrong use of them."""
    layer.set_weights([scale * floats(*w.shape, seed=i) for i, w in enumerate(layer.weights)])
    return layer


def small_transformer(vocabulary_size=12, **options):
    size = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "intermediate_dim": 24}
    return ktb.models.Transformer(vocabulary_size, **{**size, **options})


def pad(rows, length=None):
    length = length or max(map(len, rows))
    return np.array([[*row, *[0] * (length - len(row))] for row in rows], "int32")


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def assert_same_weights(one, other, tolerance=0.0):
    for first, second in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=tolerance, rtol=tolerance)


@contextlib.contextmanager
def largest_file(size):
    """Writes fail past this size, as they do on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def architectures():
    """The code of each section of that page, by its title."""
    titles = re.findall(r"^## (.*)", (ROOT / "docs/architectures.md").read_text("utf-8"), re.M)
    return dict(zip(titles, python_blocks("docs/architectures.md")[1:], strict=True))


def built_architecture(title):
    """The names that its code defines."""
    names = {}
    exec(python_blocks("docs/architectures.md")[0] + architectures()[title], names)
    return names


def run_python(*arguments, cwd=None, **environment):
    """Run a new interpreter, and return its standard output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
