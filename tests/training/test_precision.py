import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([], "float32"),
        ([(6, 1)], "float32"),
        ([None], "float32"),
        ([(7, 5)], "mixed_float16"),
        ([(9, 0), (7, 0)], "mixed_float16"),
        ([(8, 0)], "mixed_bfloat16"),
    ],
)
def test_precision_follows_the_oldest_gpu(monkeypatch, gpus, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu}
    )
    assert ktb.training.preferred_dtype() == expected
