"""The export in a real `tensorflow_model_server` on loopback, where one is on PATH."""

import json
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

pytestmark = pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH"
)
TEXTS = ["The dog sees a cat.", "", "dog " * 500]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rest(port, suffix="", body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = None if body is None else json.dumps(body).encode()
    with opener.open(f"http://127.0.0.1:{port}/v1/models/en-de{suffix}", data, 60) as reply:
        return json.load(reply)


def is_available(port):
    try:
        return rest(port)["model_version_status"][0]["state"] == "AVAILABLE"
    except (urllib.error.URLError, ConnectionError):
        return False


@pytest.fixture(scope="module")
def ports(translator, tmp_path_factory):
    directory = tmp_path_factory.mktemp("serving")
    translator.export(directory)
    grpc_port, rest_port = free_port(), free_port()
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", "--enable_batching"]
    model = ["--model_name=en-de", f"--model_base_path={directory}"]
    server = subprocess.Popen(["tensorflow_model_server", *flags, *model])
    try:
        deadline = time.monotonic() + 120
        while not is_available(rest_port):
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.5)
        yield grpc_port, rest_port
    finally:
        server.kill()
        server.wait()


def test_rest(translator, ports):
    rows = rest(ports[1], ":predict", {"instances": TEXTS})["predictions"]
    for served, own in zip(rows, translator.predict_details(TEXTS), strict=True):
        assert served == pytest.approx(own, abs=1e-3)
    pair = {"source": TEXTS[0], "target": rows[0]["text"]}
    reply = rest(ports[1], ":predict", {"signature_name": "score", "instances": [pair]})
    assert reply["predictions"][0]["score"] == pytest.approx(rows[0]["score"], abs=1e-3)


def test_grpc(translator, ports):
    request = predict_pb2.PredictRequest()
    request.model_spec.name = "en-de"
    request.inputs["text"].CopyFrom(tf.make_tensor_proto(TEXTS))
    with grpc.insecure_channel(f"127.0.0.1:{ports[0]}", [("grpc.enable_http_proxy", 0)]) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
    served = [text.decode() for text in reply.outputs["text"].string_val]
    assert served == [row["text"] for row in translator.predict_details(TEXTS)]
