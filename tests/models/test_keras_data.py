"""`class_weight` per token, and ragged ids, in each form of data that Keras takes."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from tests.helpers import assert_close, assert_same_weights, floats, pad, randomize

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax", "torch")]
M = ktb.models
ROWS, TAGS = [[5, 6, 7], [8, 0], [9, 4, 5], [6]], [[0, 1, 1], [1, 0], [0, -1, 2], [1]]
IDS, LABELS = pad(ROWS), pad(TAGS)
CLASS_WEIGHT = {0: 1, 1: 10}


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return IDS, LABELS


def tagger(**options):
    model = randomize(M.TokenClassifier(12, 8, 1, 2, 8, num_classes=3, **options))
    model.compile(keras.optimizers.SGD(0.5), run_eagerly=True)
    return model


@pytest.mark.parametrize("form", ["arrays", "dataset", "py_dataset", "on_batch"])
def test_class_weight_is_that_weight_for_each_token(form):
    model, expected = tagger(), tagger()
    loss = expected.train_on_batch(IDS, LABELS, np.where(LABELS == 1, 10.0, 1.0))[0]
    assert loss != pytest.approx(tagger().test_on_batch(IDS, LABELS)[0], abs=0.01)
    if form == "on_batch":
        found = model.train_on_batch(IDS, LABELS, class_weight=CLASS_WEIGHT)[0]
    else:
        forms = {"arrays": (IDS, LABELS), "py_dataset": (Batches(),)}
        data = forms.get(form) or (tf.data.Dataset.from_tensors((IDS, LABELS)),)
        found = model.fit(*data, class_weight=CLASS_WEIGHT, shuffle=False, verbose=0).history[
            "loss"
        ][0]
    assert found == pytest.approx(loss, 1e-5)
    assert_same_weights(model, expected, 1e-5)


@pytest.mark.only_on("tensorflow", "torch")
def test_class_weight_leaves_validation_alone_and_its_mistakes_are_named():
    model = tagger()
    history = model.fit(IDS, LABELS, class_weight=CLASS_WEIGHT, validation_split=0.5, verbose=0)
    plain = model.evaluate(IDS[2:], LABELS[2:], verbose=0)[0]
    assert history.history["val_loss"] == pytest.approx([plain], 1e-5)
    with pytest.raises(ValueError, match="key 3, but classes run from 0 to 2"):
        model.fit(IDS, LABELS, class_weight={3: 2})
    with pytest.raises(ValueError, match="not both"):
        model.fit(IDS, LABELS, class_weight=CLASS_WEIGHT, sample_weight=np.ones(4))
    with pytest.raises(ValueError, match="needs labels"):
        model.fit(iter([(IDS, LABELS)]), class_weight=CLASS_WEIGHT)


@pytest.mark.parametrize("kind", [M.Transformer, M.CausalLM, M.SequenceClassifier])
def test_ragged_ids_are_as_if_padded(kind):
    model = randomize(kind(12, 8, 1, 2, 8, padding_id=1))
    ragged = tf.ragged.constant(ROWS)
    forms = [ragged, ragged.to_tensor(1).numpy()]
    labels = [np.array([0, 1, 1, 0])] * 2 if kind is M.SequenceClassifier else forms
    inputs = [(each, each) if kind is M.Transformer else each for each in forms]
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    assert_close(model(inputs[0]), model(inputs[1]))
    assert_close(model.predict(inputs[0], verbose=0), model(inputs[1]))
    loss = model.evaluate(inputs[1], labels[1], verbose=0)[0]
    dataset = tf.data.Dataset.from_tensors((inputs[0], labels[0]))
    for data, validation in (
        ((inputs[0], labels[0]), dataset),
        ((dataset,), (inputs[0], labels[0])),
    ):
        history = model.fit(*data, validation_data=validation, shuffle=False, verbose=0).history
        assert history["loss"] + history["val_loss"] == pytest.approx([loss] * 2, 1e-5)


def test_layers_take_ragged_ids_and_features():
    embed, block = ktb.layers.TokenEmbedding(12, 8, padding_id=1), ktb.layers.EncoderBlock(2, 8)
    ragged = tf.ragged.constant(ROWS)
    assert_close(block(embed(ragged)), block(embed(ragged.to_tensor(1).numpy())))
    features = floats(5, 8)
    found = block(tf.RaggedTensor.from_row_lengths(features, [2, 3]))
    assert_close(found[:1, :2], block(features[None, :2]))
    with pytest.raises(ValueError, match="needs a `padding_id`"):
        ktb.layers.TokenEmbedding(12, 8, padding_id=None)(ragged)
