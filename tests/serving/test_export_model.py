"""`export_model`, under TF Serving's conditions."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import assert_close, floats, randomize
from tests.serving.client import BAD, serve, warmup_requests

L = ktb.layers
TEXTS = [
    "the dog sees a cat",
    "a cat",
    *(BAD[name] for name in ("empty", "long", "huge", "foreign")),
]


def text_classifier(tokenizer, max_length=16, padding_id=0, width=8):
    layers = [
        keras.Input((), dtype="string"),
        ktb.text.Tokenize(tokenizer, max_length),
        L.TokenEmbedding(tokenizer.vocabulary_size, width, padding_id=padding_id),
        L.LearnedPositionalEncoding(64),
        L.EncoderBlock(2, feed_forward=L.MixtureOfExperts(4, width)),
        L.Pooling("attention"),
        keras.layers.Dense(2, "softmax"),
    ]
    return randomize(keras.Sequential(layers))


def image_model():
    layers = [L.PatchEmbedding(2, 8, "learned"), L.LearnedTokens(1), L.EncoderBlock(2, 8)]
    return randomize(keras.Sequential([keras.Input((4, 4, 3)), *layers, L.Pooling("first")]))


def test_each_row_gets_the_answer_that_it_gets_alone(tokenizer, tmp_path):
    cases = {
        "text": (text_classifier(tokenizer), np.array(TEXTS, object), None),
        "images": (image_model(), floats(5, 4, 4, 3), None),
        "int8": (text_classifier(tokenizer, width=32), np.array(TEXTS, object), "int8"),
    }
    requests = {}
    for name, (model, rows, quantize) in cases.items():
        export = ktb.serving.export_model(model, tmp_path / name, quantize=quantize)
        clients = [{"inputs": [row]} for row in rows.tolist()]
        (warmup,) = warmup_requests(export)
        requests[export] = {"batched": ("serving_default", clients), "warm-up": warmup}
    replies = serve(requests, TF_ENABLE_ONEDNN_OPTS="1").values()
    for (model, rows, quantize), reply in zip(cases.values(), replies, strict=True):
        for index, served in enumerate(reply["batched"]):
            alone = model(keras.ops.convert_to_tensor(rows[index : index + 1]))
            assert_close(np.array(served["outputs"]), alone, 0.1 if quantize else 1e-4)


def test_rows_of_any_length_are_served_if_the_model_masks_by_their_lengths(tmp_path):
    class Masked(keras.Model):
        def __init__(self, masks):
            super().__init__()
            self.pool, self.masks = L.Pooling(), masks

        def call(self, inputs):
            steps = keras.ops.arange(keras.ops.shape(inputs["series"])[1])
            real = steps < inputs["length"][:, None] if self.masks else None
            return {"mean": self.pool(inputs["series"], padding_mask=real)}

    specs = {
        "series": keras.InputSpec(shape=(None, None, 2)),
        "length": keras.InputSpec(shape=(None,), dtype="int32"),
    }
    assert ktb.serving.export_model(Masked(True), tmp_path, specs).name == "1"
    assert ktb.serving.export_model(Masked(True), tmp_path, specs).name == "2"
    with pytest.raises(ValueError, match=r"Padding `series` changes a row.*fixed size"):
        ktb.serving.export_model(Masked(False), tmp_path, specs)


def test_a_model_that_batching_would_change_is_refused(tokenizer, tmp_path):
    centered = keras.layers.Lambda(lambda x: x - keras.ops.mean(x, 0))
    ids, numbers = keras.Input((None,), dtype="int32", name="ids"), keras.Input((2,))
    pooled = L.Pooling()(L.TokenEmbedding(9, 2)(ids))
    cases = {
        "Padding `ids` changes a row": keras.Model([ids, numbers], pooled + numbers),
        "variable-length axis.*fixed size": keras.Sequential([keras.Input((None, 3)), L.Pooling()]),
        "changes with the other rows": keras.Sequential([keras.Input((3,)), centered]),
        "the mask must reach every layer": text_classifier(tokenizer, padding_id=None),
        "a `max_length` of at most 64": text_classifier(tokenizer, max_length=None),
        "has no `keras.Input`": keras.Sequential([L.Pooling()]),
    }
    for message, model in cases.items():
        with pytest.raises(ValueError, match=message):
            ktb.serving.export_model(model, tmp_path)
    assert not list(tmp_path.iterdir())
