"""Exports in a real `tensorflow_model_server`, which must be on PATH."""

import random
import re
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import grpc
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import keras_transformer_blocks as ktb
from tests.helpers import ROOT
from tests.serving.client import BAD, warmup_requests
from tests.serving.model_server import running
from tests.serving.test_every_task import CASES, new_tasks

pytestmark = [pytest.mark.slow, pytest.mark.release]
TEXTS = ["The dog sees a cat.", "", "dog " * 500]
MIXED = [*TEXTS, "a", "a [MASK] b [MASK]", "The king sings. I know.", BAD["blank"], BAD["foreign"]]
TINY_PARTS = """
max_batch_size { value: 100 }
enable_large_batch_splitting { value: true }
max_execution_batch_size { value: 3 }
allowed_batch_sizes: [2, 3, 100]
batch_timeout_micros { value: 5000 }
max_enqueued_batches { value: 1000 }
"""


def batching(folder, parameters):
    (folder / "batching.txt").write_text(parameters)
    return "--enable_batching", f"--batching_parameters_file={folder / 'batching.txt'}"


@pytest.fixture(scope="module")
def server(translator, tmp_path_factory):
    """With the batching file of the docs."""
    folder = tmp_path_factory.mktemp("serving")
    (parameters,) = re.findall(r"(?s)```text\n(.*?)```", (ROOT / "docs/serving.md").read_text())
    translator.export(folder / "model")
    with running(folder / "model", *batching(folder, parameters)) as own:
        yield own


def test_rest(translator, server):
    rows = server.predict(TEXTS)
    for served, own in zip(rows, translator.predict_details(TEXTS), strict=True):
        assert served == pytest.approx(own, abs=1e-3)
    (scored,) = server.predict([{"source": TEXTS[0], "target": rows[0]["text"]}], "score")
    assert scored["score"] == pytest.approx(rows[0]["score"], abs=1e-3)
    assert {row["text"] for row in server.predict(TEXTS[:1] * 1500)} == {rows[0]["text"]}


def test_grpc(translator, server):
    request = predict_pb2.PredictRequest()
    request.model_spec.name = "model"
    request.inputs["text"].CopyFrom(tf.make_tensor_proto(TEXTS))
    address = f"127.0.0.1:{server.grpc_port}"
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
    served = [text.decode() for text in reply.outputs["text"].string_val]
    assert served == [row["text"] for row in translator.predict_details(TEXTS)]


@pytest.fixture(scope="module")
def tasks(tokenizer):
    return dict(new_tasks(tokenizer))


@pytest.mark.parametrize("case", CASES)
def test_eight_clients_with_mixed_rows_get_what_they_get_alone(tasks, case, tmp_path):
    export, rng = tasks[case].export(tmp_path / "model"), random.Random(0)
    with running(export.parent, *batching(tmp_path, TINY_PARTS)) as server:
        for signature, example in warmup_requests(export):
            rows = [
                {
                    name: text if isinstance(values[0], str) else values[index % 2]
                    for name, values in example.items()
                }
                for index, text in enumerate(MIXED)
            ]
            alone = [server.predict([row], signature)[0] for row in rows]
            requests = [rng.choices(range(len(rows)), k=rng.randint(1, 7)) for _ in range(32)]
            with ThreadPoolExecutor(8) as clients:
                sent = [[rows[index] for index in request] for request in requests]
                replies = list(clients.map(server.predict, sent, [signature] * len(sent)))
            for request, reply in zip(requests, replies, strict=True):
                for index, row in zip(request, reply, strict=True):
                    assert_same(row, alone[index])


def assert_same(row, expected):
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(row[name], value, atol=1e-3, rtol=1e-4)
        else:
            assert row[name] == value


def test_a_request_of_another_size_is_refused_with_the_right_one(tmp_path):
    model = keras.Sequential([keras.Input((4, 2)), ktb.layers.Pooling()])
    with running(ktb.serving.export_model(model, tmp_path).parent) as server:
        assert server.predict([[[1, 2]] * 4]) == [[1, 2]]
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            server.predict([[[1, 2]] * 3])
        assert "expected shape [?,4,2]" in refusal.value.read().decode()


def test_int8_serves_with_onednn_and_names_the_variable_without(translator, tmp_path):
    folder = translator.export(tmp_path / "model", quantize="int8").parent
    with running(folder) as server:
        assert server.predict(TEXTS[:1])[0]["text"] == translator.predict(TEXTS[:1])[0]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            server.predict(["a"] * 10_001)
    with (
        (tmp_path / "log").open("w") as log,
        pytest.raises(RuntimeError, match="did not start"),
        running(folder, log=log, TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="0"),
    ):
        pass
    assert "needs_TF_ENABLE_ONEDNN_OPTS_set_to_1" in (tmp_path / "log").read_text()
