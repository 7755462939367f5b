"""Requests that TF Serving replays before it takes traffic, so that no user meets a cold graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf


def write_warmup_requests(
    folder: Path, requests: Mapping[str, Mapping[str, Sequence[Any]]]
) -> None:
    """`requests` has, for each signature, the rows of each of its inputs."""
    from tensorflow_serving.apis import prediction_log_pb2

    path = folder / "assets.extra" / "tf_serving_warmup_requests"
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            for name, rows in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(tf.constant(rows).numpy()))
            writer.write(log.SerializeToString())
