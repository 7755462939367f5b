"""The defaults that `fit` fits to the task, the model and the corpus."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks.translator import regularizing
from tests.helpers import array

pytestmark = pytest.mark.slow
SMALL = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "intermediate_dim": 16}


def new_translator(pairs, **options):
    return ktb.tasks.Translator.from_examples(pairs, **{**SMALL, **options})


def compiled_optimizer(task, examples, monkeypatch, **arguments):
    monkeypatch.setattr(task.model, "fit", lambda *args, **kwargs: None)
    task.fit(examples, epochs=1, verbose=False, **arguments)
    return task.model.optimizer


def dropped_shares(task, pairs, epochs):
    """What the encoder's input dropout and a decoder's residual dropout do after each epoch."""
    layers = (
        task.model.encoder.dropout_layer,
        task.model.decoder.blocks[0].cross_attention_norm.sublayer_dropout,
    )
    shares = []

    def measure(epoch, logs):
        ones = np.ones((400, 500), "float32")
        first, second = ((array(layer(ones, training=True)) == 0).mean() for layer in layers)
        assert first == pytest.approx(second, abs=0.006)
        shares.append(first)

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=measure)]
    task.fit(pairs, epochs=epochs, optimizer="adamw", callbacks=callbacks, verbose=False)
    measure(None, None)
    return shares[:-1], shares[-1]


def test_muon_is_the_default_only_for_a_new_and_narrow_translator(pairs, monkeypatch):
    few = pairs[:50]
    narrow = new_translator(few)
    muon = compiled_optimizer(narrow, few, monkeypatch)
    assert isinstance(muon, keras.optimizers.Muon)
    assert float(muon.learning_rate) == pytest.approx(0.008)
    others = [
        (new_translator(few, hidden_dim=160), {}),
        (ktb.tasks.Translator.from_task(narrow, few), {}),
        (ktb.tasks.TextEmbedder.from_examples(few, **SMALL), {}),
        (narrow, {"optimizer": "adamw"}),
    ]
    for task, arguments in others:
        optimizer = compiled_optimizer(task, few, monkeypatch, **arguments)
        assert isinstance(optimizer, keras.optimizers.AdamW)


def test_an_older_muon_is_never_used(pairs, monkeypatch):
    monkeypatch.setattr(keras.optimizers, "Muon", lambda learning_rate: None)
    task = new_translator(pairs[:50])
    assert isinstance(compiled_optimizer(task, pairs[:50], monkeypatch), keras.optimizers.AdamW)
    with pytest.raises(ValueError, match=r"Keras 3\.13"):
        task.fit(pairs[:50], optimizer="muon")


def test_weights_of_a_small_corpus_decay_faster(pairs, monkeypatch):
    task = new_translator(pairs)
    small, large = (
        compiled_optimizer(task, examples, monkeypatch, batch_tokens=64).weight_decay
        for examples in (pairs[:100], pairs)
    )
    assert small > 4 * large


@pytest.mark.release
def test_dropout_rises_with_the_root_of_the_passes_and_goes_on_in_a_later_fit(pairs):
    task = new_translator(pairs[:100])
    shares, afterwards = dropped_shares(task, pairs[:100], 9)
    assert shares[8] == pytest.approx(3 * shares[0], rel=0.1) and shares[0] > 0.01
    assert afterwards == pytest.approx(0.1, abs=0.005)  # the preset's
    later, _ = dropped_shares(task, pairs[:100], 150)
    assert later[0] > shares[-1] and later[-1] == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize(("options", "rate"), [({"dropout": 0.2}, 0.2), ({"hidden_dim": 160}, 0.1)])
@pytest.mark.eager
def test_a_given_dropout_stays_and_so_does_a_wide_presets(pairs, options, rate):
    shares, _ = dropped_shares(new_translator(pairs[:20], **options), pairs[:20], 2)
    assert shares == pytest.approx([rate, rate], abs=0.005)


@pytest.mark.xla
@pytest.mark.parametrize("options", [{"recompute": True}, {"dtype": "mixed_float16"}])
def test_a_compiled_step_follows_the_rising_rate(pairs, options, monkeypatch):
    monkeypatch.setattr(regularizing, "augmented", lambda trainer, _: trainer.batches)
    task = new_translator(pairs[:20], **options)
    # Too slow to learn, so only dropout changes the loss, and the first step has none.
    losses = task.fit(pairs[:20], epochs=30, learning_rate=1e-12, verbose=False).history["loss"]
    plain = task.model.evaluate(task.dataset(pairs[:20]), verbose=0)[0]
    assert losses[0] == pytest.approx(plain, abs=3e-3)
    assert np.abs(np.array(losses[-10:]) - plain).mean() > 0.01
