import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.training.objective import Compiled
from keras_transformer_blocks.training.token_objective import TokenObjective
from tests.helpers import array, floats

pytestmark = pytest.mark.any_backend


def test_equals_keras_on_the_real_tokens():
    labels, logits = np.array([[3, 4, 1, 1], [2, 1, 1, 1]]), floats(2, 4, 6)
    real = labels != 1
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    ours = ktb.training.TokenCrossEntropy(0.2, padding_id=1)
    expected = stock(np.eye(6)[labels[real]], logits[real])
    assert array(ours(labels, logits)) == pytest.approx(array(expected))


def test_one_token_at_loss_four_and_nine_at_loss_one_report_one_point_three():
    objective = TokenObjective(Compiled(lambda labels, logits: logits[..., 0]), 6, 0)
    objective.loss_sums(None, np.array([[5, 0]]), np.full((1, 2, 1), 4.0), None, [])
    objective.loss_sums(None, np.full((1, 9), 5), np.ones((1, 9, 1)), None, [])
    assert array(objective.mean_loss.result()) == pytest.approx(1.3)
