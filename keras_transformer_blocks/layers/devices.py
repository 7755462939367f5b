"""Which device TensorFlow computes on, for the fast paths that suit only one."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any

import keras

_for_cpu = contextvars.ContextVar("for_cpu", default=False)
# The pool's own limit is 64 GB.
_POOL = {"TF_CPU_ALLOCATOR_USE_BFC": "1", "TF_CPU_BFC_MEM_LIMIT_IN_MB": str(2**24)}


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


def reuse_cpu_memory() -> None:
    """Start TensorFlow with a pool of memory, unless it has started or the user chose.

    Otherwise each step gets its large buffers from the system anew, and faults in every page.
    """
    import tensorflow as tf

    with starting_with_a_pool():
        tf.config.list_logical_devices()


@contextlib.contextmanager
def starting_with_a_pool() -> Iterator[None]:
    settings = {} if has_gpu() else {k: v for k, v in _POOL.items() if k not in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:  # child processes would inherit them
            os.environ.pop(name, None)


@contextlib.contextmanager
def tracing_for_cpu() -> Iterator[None]:
    """For a graph that will run elsewhere. The CPU's paths also work on a GPU."""
    token = _for_cpu.set(True)
    try:
        yield
    finally:
        _for_cpu.reset(token)
