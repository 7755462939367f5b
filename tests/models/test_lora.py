import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.copying import copy_model
from tests.helpers import array, assert_close, floats, randomize, small_transformer

pytestmark = [pytest.mark.any_backend, pytest.mark.slow]
INPUTS, LABELS = (np.array([[5, 6, 3]]), np.array([[2, 7, 8]])), np.array([[7, 8, 3]])


def adapted(**options):
    model = randomize(small_transformer(activation="swiglu", **options))
    model.enable_lora(2)
    return model


def loss_falls(model):
    model.compile(keras.optimizers.Adam(0.02))
    losses = model.fit(INPUTS, LABELS, epochs=15, verbose=0).history["loss"]
    return losses[-1] < losses[0] - 0.01


def test_only_the_adapters_learn():
    model = randomize(small_transformer())
    frozen, logits = {id(weight): array(weight) for weight in model.weights}, model(INPUTS)
    model.enable_lora(2)
    assert_close(model(INPUTS), logits)
    assert len(model.trainable_weights) == 2 * (6 + 10) and loss_falls(model)
    for weight in model.weights:
        assert id(weight) not in frozen or np.array_equal(array(weight), frozen[id(weight)])
    with pytest.raises(ValueError, match="already has adapters"):
        model.enable_lora(2)


@pytest.mark.only_on("tensorflow", "torch")
def test_a_projection_equals_keras_own_and_a_copy_merges_it():
    model = randomize(adapted())
    dense, x = model.encoder.blocks[0].feed_forward.intermediate_dense, floats(2, 16)
    assert_close(dense(x), keras.layers.Dense.call(dense, x))
    merged = copy_model(model)
    assert merged.count_params() == small_transformer(activation="swiglu").count_params()
    assert_close(merged(INPUTS), model(INPUTS))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.only_on("tensorflow", "torch")
def test_a_saved_model_keeps_its_adapters_and_goes_on_learning(tmp_path):
    model = adapted()
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(INPUTS, LABELS, verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    for own, original in zip(loaded.trainable_weights, model.trainable_weights, strict=True):
        assert_close(own, original)
    assert loss_falls(loaded)


@pytest.mark.only_on("tensorflow", "torch")
def test_plain_weights_loaded_under_adapters_can_be_adapted(tmp_path):
    plain, model = small_transformer(activation="swiglu"), adapted()
    plain.save_weights(tmp_path / "m.weights.h5")
    model.load_weights(tmp_path / "m.weights.h5")
    assert_close(model(INPUTS), plain(INPUTS))
    assert loss_falls(model)


@pytest.mark.only_on("tensorflow", "torch")
def test_a_classifiers_head_stays_trainable_and_its_encoder_carries_over_merged():
    model = ktb.models.SequenceClassifier(12, 16, 1, 2, 8, head_activation="tanh")
    model.enable_lora(2)
    assert len(randomize(model).trainable_weights) == 2 * 6 + 4
    bare = ktb.models.TextEncoder.from_encoder(model)
    assert_close(bare(INPUTS[0]), model.encoder(model.embedding(INPUTS[0])))
