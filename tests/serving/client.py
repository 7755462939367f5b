"""Sends requests to `as_server.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

# `make test-oldest` names another, whose TensorFlow is older than the one that exports.
_PYTHON = os.environ.get("SERVER_PYTHON", sys.executable)
BAD = {
    "empty": "",
    "blank": " \t\u00a0\n",
    "invalid": "The dog\udcff\udcc3 sees a cat.",
    "long": "the dog " * 500,
    "huge": "x" * 3_000_000,
    "foreign": "猫\0🙂",
}


def serve(requests, **environment):
    """`{export: {name: (signature, inputs)}}` to `{export: {name: outputs}}`."""
    done = subprocess.run(
        [_PYTHON, Path(__file__).with_name("as_server.py")],
        input=json.dumps({str(folder): [*own.values()] for folder, own in requests.items()}),
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    replies = json.loads(done.stdout)
    return {f: dict(zip(own, replies[str(f)], strict=True)) for f, own in requests.items()}


def rows_of(reply):
    return [dict(zip(reply, row, strict=True)) for row in zip(*reply.values(), strict=True)]


def assert_same_row(served, own):
    assert served.keys() == own.keys()
    for name, expected in own.items():
        found = (
            served[name][: served["length"]]
            if name not in ("embedding", "probabilities") and isinstance(expected, list)
            else served[name]
        )
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-4)
        else:
            assert found == expected, name


def warmup_requests(folder):
    records = tf.data.TFRecordDataset(str(folder / "assets.extra" / "tf_serving_warmup_requests"))
    for record in records.as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(proto).tolist() for name, proto in request.inputs.items()}
        yield (
            request.model_spec.signature_name,
            json.loads(json.dumps(inputs, default=bytes.decode)),
        )
