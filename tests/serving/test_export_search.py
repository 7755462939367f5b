"""`export_search`, under TF Serving's conditions."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import as_numpy, assert_close, floats, pad, randomize, small_transformer
from tests.models.test_encoder_decoder import SIZE, sound_encoder
from tests.serving.client import rows_of, serve, warmup_requests

FRAMES = floats(70, 5, 8) * (np.arange(5) < np.arange(70)[:, None] % 5 + 1)[..., None]
SPEC = keras.InputSpec(shape=(None, None, 8), dtype="float32")


def request(**inputs):
    return "serving_default", {name: np.asarray(rows).tolist() for name, rows in inputs.items()}


def assert_as_generated(reply, found):
    found = as_numpy(found)
    assert reply.keys() == found.keys()
    assert np.array(reply["ids"])[..., : found["ids"].shape[-1]].tolist() == found["ids"].tolist()
    for name in found.keys() - {"ids"}:
        assert_close(np.array(reply[name]), found[name], 1e-3)


def test_the_server_gets_what_generate_gives_at_one_width_whatever_the_batch(tmp_path):
    model = randomize(ktb.models.EncoderDecoder(sound_encoder(), *SIZE), scale=1.0)
    options = {"beams": 3, "n_best": 2, "max_new_tokens": 7}
    export = ktb.serving.export_search(model, tmp_path, SPEC, **options)
    broken = np.concatenate([np.full((1, 5, 8), np.nan), FRAMES[:2]])
    requests = {
        "all": request(inputs=FRAMES),
        "one": request(inputs=FRAMES[:1, :1]),
        "broken": request(inputs=broken),
    }
    (requests["warm-up"],) = warmup_requests(export)
    replies = serve({export: requests})[export]
    assert_as_generated(replies["all"], model.generate(FRAMES, **options))
    assert {np.shape(reply["ids"])[1:] for reply in replies.values()} == {(2, 7)}
    assert replies["one"]["ids"] == replies["all"]["ids"][:1]
    assert replies["broken"]["ids"][1:] == replies["all"]["ids"][:2]
    assert all(rows_of(replies["broken"])[0]["truncated"])


@pytest.mark.slow
def test_it_serves_ids_text_dicts_samples_and_int8(tmp_path):
    ids, texts = pad([[5, 6, 3], [7, 3]]), np.array(["a b", "b"], object)
    quantized = randomize(small_transformer())
    quantized.quantize("int8")
    inputs = {"text": keras.Input((), dtype="string"), "frames": keras.Input((None, 8))}
    words = keras.layers.TextVectorization(vocabulary=["a", "b"])(inputs["text"])
    both = keras.layers.Concatenate(axis=1)(
        [keras.layers.Embedding(4, 8, mask_zero=True)(words), inputs["frames"]]
    )
    mixed = randomize(ktb.models.EncoderDecoder(keras.Model(inputs, both), *SIZE))
    specs = {"text": keras.InputSpec(shape=(None,), dtype="string"), "frames": SPEC}
    exports = [
        ktb.serving.export_search(
            quantized, tmp_path / "a", keras.InputSpec(shape=(None, None), dtype="int32"), seed=3
        ),
        ktb.serving.export_search(mixed, tmp_path / "b", specs, beams=2),
    ]
    requests = [request(inputs=ids), request(text=texts, frames=FRAMES[:2])]
    replies = serve({export: {"": each} for export, each in zip(exports, requests, strict=True)})
    assert_as_generated(
        replies[exports[0]][""], quantized.generate(ids, seed=[3, 3], max_new_tokens=64)
    )
    given = keras.tree.map_structure(
        keras.ops.convert_to_tensor, {"text": texts, "frames": FRAMES[:2]}
    )
    assert_as_generated(replies[exports[1]][""], mixed.generate(given, beams=2))


@pytest.mark.slow
def test_an_example_that_the_encoder_refuses_is_no_warm_up(tmp_path):
    encoder = keras.Sequential([keras.Input((None, 8)), keras.layers.Conv1D(4, 40)])
    with pytest.warns(UserWarning, match="no warm-up request"):
        export = ktb.serving.export_search(
            ktb.models.EncoderDecoder(encoder, *SIZE), tmp_path, SPEC
        )
    assert not (export / "assets.extra").exists()


def test_mistakes_are_named(tmp_path):
    model = small_transformer()
    for message, arguments, options in (
        ("model with a `generate", (model.encoder, tmp_path, SPEC), {}),
        ("begins with None", (model, tmp_path, keras.InputSpec(shape=(1, 5))), {}),
        ("begins with None", (model, tmp_path, (None, 5)), {}),
        ("`max_new_tokens` must be", (model, tmp_path, SPEC), {"max_new_tokens": [1, 2]}),
        ("Did you mean `beams`", (model, tmp_path, SPEC), {"beam": 2}),
        (
            r"must have shape \(batch, length\)",
            (model, tmp_path, keras.InputSpec(shape=(None, 2, 3))),
            {},
        ),
    ):
        with pytest.raises(ValueError, match=message):
            ktb.serving.export_search(*arguments, **options)
    assert not list(tmp_path.iterdir())
