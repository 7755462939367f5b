import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import (
    array,
    assert_close,
    floats,
    log_softmax,
    outputs_of,
    pad,
    randomize,
    small_transformer,
)

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax", "torch")]
SIZE = (12, 16, 1, 2, 24)


@keras.saving.register_keras_serializable(package="tests")
class Patches(keras.layers.Layer):
    """Images to a sequence. It has no `keras.Input` and no `build`, and takes one size only."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.conv, self.norm = (
            keras.layers.Conv2D(6, 2, strides=2),
            keras.layers.BatchNormalization(),
        )

    def call(self, images):
        patches = self.norm(self.conv(images))
        return keras.ops.reshape(patches, (-1, patches.shape[1] * patches.shape[2], 6))


def sound_encoder():
    layers = [
        keras.layers.Masking(),
        keras.layers.Dense(10),
        ktb.layers.Encoder(1, 2, 8, position="sinusoidal"),
    ]
    return keras.Sequential([keras.Input((None, 8)), *layers])


@pytest.mark.only_on("tensorflow", "torch")
def test_with_a_transformers_encoder_it_is_that_transformer():
    whole = randomize(small_transformer(tie_embeddings=False, output_bias=True))
    encoder = keras.Sequential(
        [keras.Input((None,), dtype="int32"), whole.embedding, whole.encoder]
    )
    model = ktb.models.EncoderDecoder(encoder, *SIZE, tie_embeddings=False, output_bias=True)
    for name in ("embedding", "decoder", "head", "head_bias"):
        getattr(model, name).set_weights(getattr(whole, name).get_weights())
    inputs, labels = (pad([[5, 6, 3], [7]]), pad([[2, 8], [2]])), pad([[8, 3], [3]])
    assert_close(model(inputs), whole(inputs))
    assert_close(model.attention_scores(inputs)["cross"], whole.attention_scores(inputs)["cross"])
    model.compile(), whole.compile()
    assert model.evaluate(inputs, labels, verbose=0) == pytest.approx(
        whole.evaluate(inputs, labels, verbose=0), 1e-4
    )
    found, expected = (
        each.generate(inputs[0], beams=3, max_new_tokens=6) for each in (model, whole)
    )
    assert outputs_of(found) == outputs_of(expected)
    assert_close(found["ranking_scores"], expected["ranking_scores"])


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_it_learns_to_spell_out_padded_frames_and_reloads(tmp_path):
    rng = np.random.default_rng(0)
    words = [rng.integers(4, 12, rng.integers(1, 4)).tolist() for _ in range(256)]
    frames = np.eye(12, dtype="float32")[pad(words)][..., 4:]
    inputs, labels = (frames, pad([[2, *w] for w in words])), pad([[*w, 3] for w in words])
    model = ktb.models.EncoderDecoder(sound_encoder(), 12, 32, 1, 2, 32, norm_placement="pre")
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(inputs, labels, epochs=40, batch_size=64, verbose=0)
    model.save(tmp_path / "m.keras")
    found = outputs_of(keras.saving.load_model(tmp_path / "m.keras").generate(frames, beams=2))
    assert np.mean([row == [*word, 3] for row, word in zip(found, words, strict=True)]) > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("first", ["fit", "generate"])
def test_an_encoder_without_an_input_builds_at_first_use(first, tmp_path):
    model = ktb.models.EncoderDecoder(Patches(), *SIZE)
    inputs, labels = (floats(2, 4, 4, 3), pad([[2, 8], [2]])), pad([[8, 3], [3]])
    if first == "generate":
        model.generate(inputs[0], max_new_tokens=1)
        model.enable_lora(2)
    model.compile()
    model.fit(inputs, labels, verbose=0)
    before = model.get_weights()
    model.fit(inputs, labels, verbose=0)
    changed = {
        w.path for w, old in zip(model.weights, before, strict=True) if (array(w) != old).any()
    }
    for weight in (model.encoder.conv.kernel, model.encoder.norm.moving_mean):
        assert (weight.path in changed) == (first == "fit") and changed
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert int(array(loaded.optimizer.iterations)) == 2
    found = loaded.generate(inputs[0].tolist(), max_new_tokens=1)
    steps = log_softmax(array(model(inputs)))[[0, 1], 0, np.ravel(outputs_of(found))]
    assert_close(found["log_probabilities"], steps)


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.block = keras.layers.Dense(6), ktb.layers.EncoderBlock(2, 8)

    def call(self, frames):
        return self.block(self.dense(frames))


ENCODERS = {
    "sequential": sound_encoder,
    "sequential without an input": lambda: keras.Sequential([keras.layers.Dense(6)]),
    "functional": lambda: keras.Model(x := keras.Input((None, 8)), Subclassed()(x)),
    "functional of a list": lambda: keras.Model([x := keras.Input((None, 8))], Subclassed()(x)),
    "subclassed": Subclassed,
    "stock layer": lambda: keras.layers.GRU(6, return_sequences=True),
    "our layer": lambda: ktb.layers.Encoder(1, 2, 8),
}


@pytest.mark.filterwarnings("error:Skipping variable")
@pytest.mark.parametrize("has_adapters", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.thinned("tensorflow", "jax")
def test_each_kind_of_encoder_reloads_whole(kind, has_adapters, tmp_path):
    model, inputs = (
        ktb.models.EncoderDecoder(ENCODERS[kind](), *SIZE),
        (floats(1, 3, 8), pad([[2]])),
    )
    model(inputs)
    if has_adapters:
        model.enable_lora(2)
    randomize(model).compile()
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    assert_close(loaded(inputs), model(inputs))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="must be a Keras layer"):
        ktb.models.EncoderDecoder(*SIZE, 5)
    model = ktb.models.EncoderDecoder(keras.layers.GlobalAveragePooling1D(), *SIZE)
    with pytest.raises(ValueError, match=r"one tensor, \(batch, length, features\); got \(2, 8\)"):
        model.generate(floats(2, 3, 8))
    with pytest.raises(ValueError, match="different lengths"):
        model.generate([[5, 6], [7]])
    with pytest.raises(ValueError, match="takes a pair"):
        model(floats(2, 3, 8))
    with pytest.raises(ValueError, match="no weights yet"):
        model.enable_lora(2)
