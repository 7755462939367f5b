"""A model takes its stacks, and with a user's parts inside it still trains, saves and searches."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.copying import copy_model
from tests.helpers import array, assert_close, log_softmax, outputs_of, pad, randomize
from tests.parts import Experts, RunningSum, SoftCap, SteppingSum, Wrapped

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
L, M = ktb.layers, ktb.models
IDS, LABELS, PROMPTS = pad([[5, 6, 7, 8], [9, 4]]), pad([[6, 7, 8, 3], [4, 3]]), [[5, 6, 7], [8]]


def language_model(width=8, **options):
    attention = L.MaskedSelfAttention(2, position="rotary", qk_norm="rms", logit_modifier=SoftCap())
    own = {"self_attention": attention, "feed_forward": Experts(width), "norm_placement": "pre"}
    block = L.DecoderBlock(cross_attention=False, **own, **options)
    return M.CausalLM(12, width, decoder=L.Decoder(blocks=[block]))


def assert_scores_as_a_full_call(model, **options):
    """Each output has the probability that a call on it alone, without padding, gives it."""
    found = model.generate(PROMPTS, max_new_tokens=4, min_new_tokens=3, **options)
    for row, output, total in zip(
        PROMPTS, outputs_of(found), found["log_probabilities"], strict=True
    ):
        is_pair = isinstance(model, M.Transformer)
        inputs = (pad([row]), pad([[2, *output[:-1]]])) if is_pair else pad([row + output[:-1]])
        steps = log_softmax(array(model(inputs)))[0, -len(output) :]
        assert_close(total, steps[range(len(output)), output].sum())


def test_it_trains_with_the_auxiliary_loss_and_reloads(tmp_path):
    model = language_model(recompute=True)
    router = model.decoder.blocks[0].feed_forward.router
    plain, before = model(IDS), array(router.kernel)
    expected = float(array(ktb.training.TokenCrossEntropy(0)(LABELS, plain) + sum(model.losses)))
    model.compile(keras.optimizers.SGD(0.1))
    assert model.fit(IDS, LABELS, verbose=0).history["loss"] == pytest.approx([expected], rel=1e-4)
    assert (array(router.kernel) != before).any()
    model.save(tmp_path / "model.keras")
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    for copy in (keras.saving.load_model(tmp_path / "model.keras"), clone):
        assert_close(copy(IDS), model(IDS))


def decoder_of(*blocks):
    return M.CausalLM(12, 8, decoder=L.Decoder(blocks=list(blocks), position="sinusoidal"))


MODELS = {
    "cached": language_model,
    "own caches": lambda: decoder_of(SteppingSum(), Wrapped(L.MaskedSelfAttention(2))),
    "own stack": lambda: M.CausalLM(
        12, 8, decoder=Wrapped(L.MaskedSelfAttention(2, position="alibi"))
    ),
    "no cache": lambda: decoder_of(
        L.DecoderBlock(2, feed_forward=RunningSum(), cross_attention=False)
    ),
    "translator without a cache": lambda: M.Transformer(
        12, 8, 1, 2, 8, decoder=L.Decoder(blocks=[L.DecoderBlock(2, feed_forward=RunningSum())])
    ),
}


@pytest.mark.parametrize("case", MODELS)
def test_generate_equals_a_full_call(case):
    assert_scores_as_a_full_call(randomize(MODELS[case](), scale=0.6), beams=2)


def test_a_given_stack_is_used_as_it_is():
    encoder = keras.layers.Dense(8)
    model = M.TextEncoder(12, 8, encoder=encoder)
    assert model.encoder is encoder
    assert_close(model(IDS[:1]), encoder(array(model.embedding(IDS[:1]))))
    classifier = M.SequenceClassifier.from_encoder(model)
    assert classifier.encoder is not encoder
    assert_close(classifier.encoder.kernel, encoder.kernel)


def test_mistakes_are_named():
    decoder = L.Decoder(1, 2, 8, cross_attention=False)
    for message, mistake in {
        "`dropout` would not be used": lambda: M.CausalLM(12, 8, decoder=decoder, dropout=0.1),
        "`position` would not": lambda: M.CausalLM(12, 8, decoder=decoder, position="sinusoidal"),
        "`num_layers` would not": lambda: M.CausalLM(12, 8, 1, decoder=decoder),
        "`num_layers` must be": lambda: M.CausalLM(12, 8),
        "must take a `context`": lambda: M.Transformer(12, 8, 1, 2, 8, decoder=decoder),
        "may not take a context": lambda: M.CausalLM(12, 8, decoder=L.Decoder(1, 2, 8)),
        "must keep the shape": lambda: M.MaskedLM(12, 8, encoder=keras.layers.Dense(4)),
        "cannot be replaced": lambda: setattr(language_model(), "decoder", decoder),
    }.items():
        with pytest.raises(ValueError, match=message):
            mistake()


def test_adapters_go_on_a_users_dense_layers_and_still_learn_after_a_reload(tmp_path):
    model = randomize(language_model())
    model.enable_lora(2)
    assert len(model.trainable_weights) == 2 * (4 + 2)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(keras.optimizers.SGD(0.5))
    model.fit(IDS, LABELS, verbose=0)
    assert array(model.decoder.blocks[0].feed_forward.experts.lora_kernel_b).any()
    assert_close(copy_model(model)(IDS), model(IDS))


def test_a_frozen_stack_stays_frozen_with_the_optimizers_state(tmp_path, recwarn):
    model = M.SequenceClassifier(12, 8, 1, 2, 8)
    model.encoder.trainable = model.embedding.trainable = False
    model.compile()
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    for copy in (
        keras.saving.load_model(tmp_path / "model.keras"),
        keras.models.clone_model(model),
    ):
        assert [each.path.split("/")[-2] for each in copy.trainable_weights] == ["head"] * 2
    assert not [each for each in recwarn if "optimizer" in str(each.message)]


def test_a_model_has_an_output_shape():
    encoder, ids = M.TextEncoder(12, 8, 1, 2, 8, pooling="max"), np.stack([IDS, IDS[::-1]])
    x = keras.Input((2, 4), dtype="int32")
    model = keras.Model(x, keras.layers.TimeDistributed(encoder)(x))
    assert model.output_shape == (None, 2, 8)
    assert_close(model(ids)[0], encoder(IDS))
    assert_close(encoder(IDS[:, :0]), np.zeros((2, 8)))


def test_an_id_past_32_bits_is_outside_the_vocabulary():
    model, ids = M.CausalLM(12, 8, 1, 2, 8), np.array([[2**32 + 5, 6]])
    for use in (model, model.embedding, model.generate, lambda ids: model.generate(ids.tolist())):
        with pytest.raises(ValueError, match="outside the vocabulary"):
            use(ids)
    if keras.backend.backend() != "torch":  # which raises
        assert np.isnan(model.predict(ids, verbose=0)).all()


@pytest.mark.parametrize(
    ("options", "labels", "metrics", "expected"),
    [
        (
            {"problem": "multi_label"},
            [[1, 1, 0]],
            lambda: [
                "accuracy",
                keras.metrics.Recall(),
                "precision",
                keras.metrics.Recall(0.56, name="strict"),
                keras.metrics.BinaryAccuracy("own", threshold=0.0),
                "binary_crossentropy",
            ],
            [1, 1, 1, 0.5, 1, np.log1p(np.exp([-0.2, -0.3, -2])).mean()],
        ),
        (
            {},
            [1],
            lambda: [
                "accuracy",
                "ce",
                "sparse_categorical_crossentropy",
                keras.metrics.Recall(0.4, class_id=1),
            ],
            [1, *[-log_softmax(np.array([0.2, 0.3, -2]))[1]] * 2, 1],
        ),
    ],
)
def test_metrics_that_read_probabilities_get_them(options, labels, metrics, expected, tmp_path):
    model, given = M.SequenceClassifier(12, 8, 1, 2, 8, num_classes=3, **options), metrics()
    model.head.set_weights([np.zeros((8, 3)), np.array([0.2, 0.3, -2])])
    model.compile(metrics=given)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    logs = model.evaluate(IDS[:1], np.array(labels), verbose=0, return_dict=True)
    assert [logs[getattr(each, "name", each)] for each in given] == pytest.approx(
        expected, abs=1e-5
    )


def test_a_users_own_metric_still_gets_the_logits():
    class OnLogits(keras.metrics.Recall):
        def update_state(self, labels, logits, sample_weight=None):
            super().update_state(labels, keras.ops.sigmoid(logits), sample_weight)

    model = M.SequenceClassifier(12, 8, 1, 2, 8, problem="multi_label")
    model.head.set_weights([np.zeros((8, 2)), np.array([0.2, -2])])
    model.compile(metrics=[OnLogits()])
    assert model.evaluate(IDS[:1], np.ones((1, 2)), verbose=0)[1] == 0.5
