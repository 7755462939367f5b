"""The adversary's shift, against the formula for a linear model."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer_blocks.tasks.text_classifier.adversary import worst_shift
from tests.helpers import array
from tests.runs.test_checkpoints import RUN, T, new

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
VECTORS, DIRECTION = (np.random.default_rng(0).normal(size=s) for s in ((6, 3, 4), (4, 1)))
REAL = np.arange(3) < np.array([3, 1, 2, 3, 2, 1])[:, None]
OUTPUTS = (VECTORS * REAL[..., None]).sum(axis=1) @ DIRECTION


def shift_for(labels):
    vectors, direction, labels = (ops.array(x, "float32") for x in (VECTORS, DIRECTION, labels))
    real = ops.array(REAL)

    def outputs(shift):
        return ops.matmul(ops.sum(ops.where(real[..., None], vectors + shift, 0), 1), direction)

    loss = keras.losses.MeanSquaredError()
    return array(worst_shift(outputs, lambda each: loss(labels, each), vectors, real, 0.1))


def test_each_row_is_shifted_the_worst_way_by_a_share_of_its_norm():
    labels = OUTPUTS + np.array([0.5, -0.5, 0.1, -0.2, 0.3, 0.4])[:, None]
    saved = 1 - np.mean((labels - OUTPUTS) ** 2) / np.mean((labels - OUTPUTS.mean()) ** 2)
    way = np.sign(OUTPUTS - labels)[..., None] * REAL[..., None] * DIRECTION[:, 0]
    norms = (
        np.linalg.norm(x, axis=(1, 2), keepdims=True) for x in (VECTORS * REAL[..., None], way)
    )
    np.testing.assert_allclose(shift_for(labels), 0.1 * saved * np.divide(*norms) * way, atol=1e-5)


@pytest.mark.parametrize("labels", [-OUTPUTS, OUTPUTS.mean() + 0 * OUTPUTS + 1])
def test_a_model_that_does_no_better_than_guessing_is_left_alone(labels):
    assert not shift_for(labels).any()


@pytest.mark.slow
@pytest.mark.parametrize("label", [str, float, lambda has: ["dog", "any"][: 1 + has]])
@pytest.mark.thinned("tensorflow", "jax", "torch")
def test_a_new_classifier_learns_against_it_unless_it_was_given_dropout(pairs, label):
    examples, sizes = [(text, label("dog" in text)) for text, _ in pairs[:200]], []
    for options in ({"dropout": 0.1}, {}):
        task = new(T.TextClassifier, examples, **options)
        watch = keras.callbacks.LambdaCallback(
            on_train_begin=lambda _, model=task.model: sizes.append(model._compiled.step.forward)
        )
        history = task.fit(examples, examples, callbacks=[watch], **RUN | {"epochs": 12}).history
    assert sizes[0] is None and sizes[1].args[1] > 0 and task.model._compiled.step.forward is None
    assert history["val_loss"][-1] < history["val_loss"][0] / 3
    assert history["val_loss"][-1] < history["loss"][-1]  # which is of the shifted texts
