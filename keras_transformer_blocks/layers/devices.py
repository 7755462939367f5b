"""Which device TensorFlow computes on, for the fast paths that suit only one."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras

_for_cpu = contextvars.ContextVar("for_cpu", default=False)


def has_gpu() -> bool:
    import tensorflow as tf

    return not _for_cpu.get() and bool(tf.config.get_visible_devices("GPU"))


def replica_context() -> Any:
    """None unless this code is one of several replicas."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


@contextlib.contextmanager
def tracing_for_cpu() -> Iterator[None]:
    """For a graph that will run elsewhere. The CPU's paths also work on a GPU."""
    token = _for_cpu.set(True)
    try:
        yield
    finally:
        _for_cpu.reset(token)
