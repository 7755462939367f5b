"""The fast paths of `fit()` on TensorFlow, against the plain ones."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.backend import tensorflow_step
from tests.helpers import assert_close, pad, randomize, small_transformer

pytestmark = pytest.mark.slow
INPUTS = (pad([[5, 6, 3], [7, 3]]), pad([[2, 4, 5, 6], [2, 8]]))
LABELS = pad([[4, 5, 6, 3], [8, 3]])


@pytest.mark.parametrize("options", [{}, {"target_vocabulary_size": 9, "tie_embeddings": False}])
@pytest.mark.xla
def test_the_fused_xla_step_equals_the_plain_step(options):
    fast, plain = (randomize(small_transformer(**options)) for _ in range(2))
    fast.compile(keras.optimizers.SGD(0.5))
    plain.compile(keras.optimizers.SGD(0.5), metrics=["accuracy", "perplexity"], jit_compile=False)
    logs = [
        m.fit(INPUTS, LABELS, epochs=3, shuffle=False, verbose=0).history for m in (fast, plain)
    ]
    for name in ("loss", "accuracy", "perplexity"):
        assert logs[0][name] == pytest.approx(logs[1][name], rel=1e-4)
    for ours, expected in zip(fast.get_weights(), plain.get_weights(), strict=True):
        assert_close(ours, expected)


@pytest.mark.xla
def test_varying_lengths_compile_one_shape_with_xla(monkeypatch):
    compiled = []
    original = tensorflow_step.with_xla_if_fixed

    def record(step, data):
        chosen = original(step, data)
        compiled.append(chosen is not step)
        return chosen

    monkeypatch.setattr(tensorflow_step, "with_xla_if_fixed", record)
    ids = tf.data.Dataset.range(2, 14).map(lambda length: tf.fill([2, length], 5))
    model = small_transformer()
    model.compile()
    model.fit(ids.map(lambda x: ((x, x), x)), epochs=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 24
    assert compiled == [True, False] and not model.jit_compile


def losses_with(**arguments):
    model = randomize(small_transformer())
    model.compile("sgd", **arguments)
    history = model.fit(INPUTS, LABELS, batch_size=1, shuffle=False, epochs=2, verbose=0)
    return history.history["loss"]


@pytest.fixture(scope="module")
def plain_losses():
    return losses_with(jit_compile=False)


@pytest.mark.parametrize(
    "arguments", [{"run_eagerly": True}, {"steps_per_execution": 2}, {"jit_compile": True}]
)
def test_keras_execution_options_give_the_same_loss(plain_losses, arguments):
    assert losses_with(**arguments) == pytest.approx(plain_losses, rel=1e-4)


def test_an_id_outside_the_vocabulary_stops_training_before_any_update():
    model = small_transformer()
    model.compile()
    before = model.get_weights()
    with pytest.raises(tf.errors.InvalidArgumentError, match="`labels` holds an id outside"):
        model.fit(INPUTS, np.where(LABELS == 0, -100, LABELS), verbose=0)
    assert all((a == b).all() for a, b in zip(before, model.get_weights(), strict=True))


def test_a_train_step_written_as_in_the_keras_guide_works():
    class Custom(ktb.models.Transformer):
        def train_step(self, data):
            inputs, labels = data
            logits = self(inputs, training=True)
            loss = self.compute_loss(y=labels, y_pred=logits)
            for metric in self.metrics:
                metric.update_state(*([loss] if metric.name == "loss" else [labels, logits]))
            return self.get_metrics_result()

    model = Custom(12, 16, 1, 2, 16)
    model.compile()
    fitted = {name: v[0] for name, v in model.fit(INPUTS, LABELS, verbose=0).history.items()}
    assert fitted == pytest.approx(
        model.evaluate(INPUTS, LABELS, verbose=0, return_dict=True), 1e-4
    )


def test_xla_is_left_out_where_keras_would_leave_it_out():
    model = ktb.models.CausalLM(12, 8, 1, 2, 8)
    model.compile()
    assert model._gains_by_xla() and not model.jit_compile
    model.decoder.blocks[0].supports_jit = False
    assert not model._gains_by_xla()
