import itertools

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.decoding.options import OPTIONS
from tests.helpers import (
    array,
    as_numpy,
    assert_close,
    compiled,
    floats,
    log_softmax,
    outputs_of,
    pad,
    randomize,
    small_transformer,
    tensorflow_only,
)

pytestmark = [pytest.mark.any_backend, pytest.mark.thinned("jax")]
a_few = settings(max_examples=10 if keras.backend.backend() == "tensorflow" else 3)
sources = st.lists(st.lists(st.integers(3, 6), min_size=1, max_size=6), min_size=1, max_size=4)
VARIANTS = {
    "paper": {},
    "pre-norm": {"norm_placement": "pre", "scale_embeddings": True, "head_dim": 3, "dropout": 0.3},
    "untied": {"target_vocabulary_size": 6, "tie_embeddings": False, "num_decoder_layers": 2},
}


@pytest.fixture(
    scope="module",
    params=[
        "paper",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pre-norm", "untied")),
    ],
)
def model(request):
    return small_transformer(vocabulary_size=7, **VARIANTS[request.param])


def full_pass(model, source, outputs):
    """Log-probabilities (outputs, length, vocabulary) of each next token, without any cache."""
    targets = pad([[2, *output[:-1]] for output in outputs])
    return log_softmax(array(model((pad([source] * len(outputs)), targets))))


def total_log_probabilities(model, source, outputs):
    steps = zip(full_pass(model, source, outputs), outputs, strict=True)
    return np.array([row[np.arange(len(output)), output].sum() for row, output in steps])


@a_few
@given(sources)
def test_cached_greedy_search_equals_a_full_pass(model, rows):
    found = model.generate(rows)
    for index, (source, output) in enumerate(zip(rows, outputs_of(found), strict=True)):
        steps = full_pass(model, source, [output])[0]
        assert_close(found["log_probabilities"][index], steps[np.arange(len(output)), output].sum())
        steps[:, [0, 2]] = -np.inf
        assert steps.argmax(-1).tolist() == output
        assert bool(found["truncated"][index]) == (output[-1] != 3)
        assert output[-1] == 3 or len(output) == 2 * len(source) + 10


@a_few
@given(sources)
@pytest.mark.only_on("tensorflow", "torch")
def test_a_row_alone_equals_that_row_in_a_batch(model, rows):
    together = model.generate(pad(rows, 8), beams=3)
    for index, source in enumerate(rows):
        alone = model.generate([source], beams=3)
        assert outputs_of(alone)[0] == outputs_of(together)[index]
        assert_close(alone["ranking_scores"][0], together["ranking_scores"][index])


def test_a_wide_beam_equals_exhaustive_search(model):
    source, limit = [4, 5, 6, 3], 3
    words = [i for i in range(model.output_vocabulary_size) if i not in (0, 2, 3)]
    outputs = [[*start, 3] for n in range(limit) for start in itertools.product(words, repeat=n)]
    outputs += map(list, itertools.product(words, repeat=limit))
    totals = total_log_probabilities(model, source, outputs)
    scores = totals / np.array([len(output) for output in outputs]) ** 0.7
    best = np.argsort(-scores)[:5]

    found = model.generate([source], beams=100, n_best=5, max_new_tokens=limit, length_penalty=0.7)
    assert as_numpy(found)["ids"][0].tolist() == pad([outputs[i] for i in best]).tolist()
    assert_close(found["ranking_scores"][0], scores[best])
    assert_close(found["log_probabilities"][0], totals[best])


@pytest.mark.parametrize("beams", [1, 3])
def test_limits_hold_per_row_and_an_empty_batch_runs(beams):
    model = randomize(small_transformer(tie_embeddings=False))  # a GPU draws other first weights
    found = model.generate([[5, 3]] * 3, beams=beams, max_new_tokens=[1, 4, 2])
    assert (array(found["lengths"]) <= [1, 4, 2]).all()
    for row, limit, truncated in zip(outputs_of(found), [1, 4, 2], found["truncated"], strict=True):
        assert (len(row) == limit and row[-1] != 3) if truncated else row[-1] == 3
    assert array(found["truncated"]).any()
    assert model.generate(np.zeros((0, 4), "int32"), beams=beams)["ids"].shape[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_runs_in_mixed_precision_inside_a_compiled_function(dtype):
    model = small_transformer(dtype=dtype)
    found = compiled(lambda ids: model.generate(ids, beams=2, max_new_tokens=3))(pad([[5, 3]]))
    expected = total_log_probabilities(model, [5, 3], outputs_of(found))
    assert_close(found["log_probabilities"], expected, tolerance=0.1)


def test_sees_new_weights_and_still_exports(tmp_path):
    model = small_transformer()
    model.generate([[5, 3]])
    found = randomize(model).generate([[5, 3]])
    assert_close(
        found["log_probabilities"], total_log_probabilities(model, [5, 3], outputs_of(found))
    )
    if keras.backend.backend() == "tensorflow":
        model.export(tmp_path / "export", verbose=False)
        assert (tmp_path / "export" / "saved_model.pb").exists()


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([[5]], {"beams": 0}, "`beams` must be"),
        ([[5]], {"beams": 2, "n_best": 3}, "at least as many `beams`"),
        ([[5]], {"beams": 2, "n_best": np.array(3)}, "at least as many `beams`"),
        ([[5]], {"length_penalty": -1}, "`length_penalty` must be"),
        ([[5]], {"max_new_tokens": 0}, "`max_new_tokens` must be"),
        ([[5], [6]], {"max_new_tokens": [1, 2, 3]}, "each of the 2 rows"),
        ([[5]], {"first_choices": [[True]]}, "`first_choices` needs shape"),
        ([5, 6], {}, r"shape \(batch, length\)"),
        (["text"], {}, "takes token ids"),
        ([[50]], {}, "outside the vocabulary"),
    ],
)
def test_mistakes_are_named(ids, options, message):
    with pytest.raises(ValueError, match=message):
        small_transformer().generate(ids, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("beams", "window"), [(4, None), (4, 5), (1, 5)])
def test_long_outputs_equal_a_full_pass_after_the_cache_drops_slots(beams, window):
    options = {"position": "rotary", "num_key_value_heads": 1, "sliding_window": window}
    model, prompts = randomize(ktb.models.CausalLM(9, 16, 2, 2, 24, **options)), [[4] * 20, [5, 6]]
    found = model.generate(prompts, beams=beams, min_new_tokens=40, max_new_tokens=[25, 40])
    for prompt, output, total in zip(
        prompts, outputs_of(found), found["log_probabilities"], strict=True
    ):
        steps = log_softmax(array(model(pad([prompt + output[:-1]]))))[0, len(prompt) - 1 :]
        assert_close(total, steps[range(len(output)), output].sum())


@tensorflow_only
def test_a_sliding_window_bounds_the_cache():
    model, sizes = ktb.models.CausalLM(9, 16, 1, 2, 24, position="alibi", sliding_window=4), []

    def step(ids, cache):
        y, cache = model.decoder.step(model.embedding(ids[:, None]), cache)
        sizes.append(cache.entries[0]["self_attention"].keys.shape[2])
        return y[:, 0, :9], cache

    ktb.decoding.search(step, model.decoder.new_cache(1, 40), [5], end_id=None)
    assert len(sizes) == 40 and max(sizes) == 16


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="nothing is traced")
def test_a_new_value_of_an_option_traces_nothing(monkeypatch):
    model, traces = small_transformer(), []
    step = model.decoder.step
    monkeypatch.setattr(model.decoder, "step", lambda *a: traces.append(1) or step(*a))
    model.generate([[5, 3]])
    values = {
        "length_penalty": 0.3, "max_new_tokens": 7, "min_new_tokens": 2, "first_id": 5, "n_best": 1,
        "early_stopping": True, "temperature": 0.5, "top_k": 3, "top_p": 0.9, "seed": 4,
        "repetition_penalty": 1.2, "no_repeat_ngram_size": 2, "renormalize": True,
        "beams": 1 if keras.backend.backend() == "jax" else 3,  # there it is a shape
    }  # fmt: skip
    assert values.keys() == OPTIONS.keys()
    for name, value in values.items():
        model.generate([[5, 3]], **{name: value})
    assert len(traces) == 1


@pytest.mark.slow
@pytest.mark.parametrize("change", ["lora", "one adapter", "int8", "end_id"])
def test_no_graph_outlives_a_change_of_the_model(change):
    model = randomize(small_transformer(), scale=1.0)
    inputs = (pad([[5, 3]]), pad([[2, 6]]))
    before, _ = model.generate([[5, 3]]), model.predict(inputs, verbose=0)
    if change == "end_id":
        model.end_id = outputs_of(before)[0][0]
        assert outputs_of(model.generate([[5, 3]])) == [[model.end_id]]
        return
    if change == "int8":
        model.quantize("int8")
    elif change == "lora":
        model.enable_lora(2)
    else:
        model.decoder.blocks[0].feed_forward.output_dense.enable_lora(2)
    for weight in model.weights:
        if "lora" in weight.name:
            weight.assign(floats(*weight.shape))
    found = model.generate([[5, 3]])
    assert_close(
        found["log_probabilities"], total_log_probabilities(model, [5, 3], outputs_of(found)), 2e-3
    )
    assert abs(array(found["log_probabilities"] - before["log_probabilities"])) > 1e-4
    if (
        change != "one adapter"
    ):  # which the model cannot see, and Keras's `predict` does not look for
        assert_close(model.predict(inputs, verbose=0), model(inputs), 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ktb.models.CausalLM, ktb.models.Transformer])
def test_a_subclasss_own_call_decides(kind):
    class Biased(kind):
        bias = 0.0

        def call(self, inputs, training=None):
            return super().call(inputs, training) + self.bias * keras.ops.one_hot(9, 12)

    size, rows = {"position": "learned", "max_length": 6}, [[5, 6, 7], [8]]
    model, plain = (
        randomize(Biased(12, 16, 1, 2, 8, **size)),
        randomize(kind(12, 16, 1, 2, 8, **size)),
    )
    found, expected = (
        each.generate(rows, beams=2, no_repeat_ngram_size=2) for each in (model, plain)
    )
    assert outputs_of(found) == outputs_of(expected)
    assert_close(found["ranking_scores"], expected["ranking_scores"])
    model.bias = 100.0
    assert (
        outputs_of(compiled(lambda ids: model.generate(ids, max_new_tokens=2))(pad(rows)))
        == [[9, 9]] * 2
    )


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_a_call_that_wraps_generate_or_gives_no_logits_is_refused():
    class Wrapper(ktb.models.CausalLM):
        def call(self, ids):
            return self.generate(ids, max_new_tokens=3)["ids"]

    class Greedy(ktb.models.CausalLM):
        def call(self, ids):
            return keras.ops.argmax(super().call(ids), axis=-1)

    for kind in (Wrapper, Greedy):
        with pytest.raises(ValueError, match=f"runs the `call` of {kind.__name__}, which must"):
            kind(12, 16, 1, 2, 8).generate([[5, 6]])


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_a_block_that_a_user_changed_is_searched_as_it_is():
    model = randomize(ktb.models.CausalLM(12, 8, 2, 2, 8))
    model.decoder.blocks[1].self_attention.attention_scale = 5.0
    found = as_numpy(model.generate([[5, 6, 7]], max_new_tokens=1))
    expected = log_softmax(array(model(np.array([[5, 6, 7]])))[0, -1])[found["ids"][0, 0]]
    assert found["log_probabilities"][0] == pytest.approx(expected, abs=1e-4)
