"""Requests that TF Serving replays before it takes traffic, so that no user meets a cold graph."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

# A signature's name, and the rows of each of its inputs
Request = tuple[str, Mapping[str, Sequence[str]]]


def write_warmup_requests(folder: Path, requests: Iterable[Request]) -> None:
    path = folder / "assets.extra" / "tf_serving_warmup_requests"
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for name, rows in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(list(rows), tf.string))
            writer.write(log.SerializeToString())
