"""Which device TensorFlow computes on, for the fast paths that suit only one."""

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
