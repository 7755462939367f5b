import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats, log_softmax, outputs_of, randomize

pytestmark = pytest.mark.any_backend
L = ktb.layers


def built(*sizes, **options):
    layer = L.MixtureOfExperts(*sizes, **options)
    layer.build((None, None, 4))
    return randomize(layer, scale=1.0)


def by_the_formula(layer, tokens):
    """The outputs and the balancing loss."""
    probabilities = np.exp(log_softmax(tokens @ layer.router.get_weights()[0]))
    outputs, picks = np.zeros_like(tokens), np.zeros(layer.num_experts)
    for token, own, output in zip(tokens, probabilities, outputs, strict=True):
        best = np.argsort(-own)[: layer.top_k]
        picks[best] += 1
        for index in best:
            w1, b1, w2, b2 = layer.experts[index].get_weights()
            gate = own[index] / (own[best].sum() if layer.top_k > 1 else 1)
            output += gate * (np.maximum(token @ w1 + b1, 0) @ w2 + b2)
    return outputs, layer.num_experts * (picks / picks.sum()) @ probabilities.mean(0)


@given(st.integers(1, 4), st.integers(1, 4), st.lists(st.integers(0, 3), min_size=1, max_size=2))
def test_real_tokens_get_the_formula_and_padding_counts_for_nothing(count, top_k, lengths):
    layer = built(count, 6, min(top_k, count), balance_weight=0.5)
    real = np.arange(3) < np.array([3, *lengths])[:, None]
    x = np.where(real[..., None], floats(len(real), 3, 4), np.nan).astype("float32")
    outputs, loss = by_the_formula(layer, x[real])
    assert_close(array(layer(x, padding_mask=real))[real], outputs)
    assert_close(sum(layer.losses), 0.5 * loss)


def test_tokens_that_all_want_one_expert_all_get_it():
    layer, token = built(4, 6, 1), floats(1, 1, 4)
    assert_close(layer(np.tile(token, (5, 20, 1))), np.tile(array(layer(token)), (5, 20, 1)))


@pytest.mark.xla
@pytest.mark.only_on("tensorflow", "jax")
@pytest.mark.filterwarnings("ignore:Model doesn't support `jit_compile")
def test_asking_for_xla_gives_the_plain_step():
    x, weights = floats(4, 3, 4), []
    for jit_compile in (False, True):
        model = keras.Sequential([keras.Input((3, 4)), built(3, 6, 1)])
        model.compile("sgd", "mse", jit_compile=jit_compile)
        model.train_on_batch(x, x)
        weights.append(np.concatenate([each.ravel() for each in model.get_weights()]))
    assert_close(*weights)


def test_a_language_model_of_experts_generates_what_it_scores():
    block = L.DecoderBlock(2, feed_forward=L.MixtureOfExperts(4, 6), cross_attention=False)
    model = ktb.models.CausalLM(12, 8, decoder=L.Decoder(blocks=[block], position="sinusoidal"))
    (output,) = outputs_of(randomize(model, scale=1.0).generate([[5, 6]], max_new_tokens=4))
    logits = array(model(np.array([[5, 6, *output[:-1]]])))[0, 1:]
    logits[:, [model.padding_id, model.start_id]] = -np.inf
    assert logits.argmax(-1).tolist() == output


def test_more_picks_than_experts_are_refused():
    with pytest.raises(ValueError, match="`top_k` may be at most `num_experts=2`; got 3"):
        L.MixtureOfExperts(2, 8, top_k=3)
