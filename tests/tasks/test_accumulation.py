"""Several batches for one update, against one batch of their size."""

import keras
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import assert_same_weights, randomize

pytestmark = pytest.mark.slow
SMALL = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "intermediate_dim": 16, "dropout": 0.0}
T = ktb.tasks


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(T.Translator, marks=pytest.mark.xla),
        T.TextTagger,
        T.TextClassifier,
    ],
)
def test_accumulated_batches_equal_one_large_batch(pairs, kind):
    examples = {
        T.Translator: pairs[:70],
        T.TextTagger: [(s.split(), [len(w) % 2 for w in s.split()]) for s, _ in pairs[:70]],
        T.TextClassifier: [(s[:12], "dog" in s) for s, _ in pairs[:70]],
    }[kind]
    models, losses = [], []
    for options in ({"batch_tokens": 288}, {"batch_tokens": 96, "accumulate": 3}):
        keras.utils.set_random_seed(0)
        task = kind.from_examples(examples, **SMALL)
        models.append(randomize(task.model))
        history = task.fit(examples, epochs=2, seed=0, verbose=False, **options)
        losses.append(history.history["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert_same_weights(*models, 1e-4)
