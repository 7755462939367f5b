"""Which device TensorFlow computes on, for the fast paths that suit only one."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

_for_cpu = contextvars.ContextVar("for_cpu", default=False)


def has_gpu() -> bool:
    import tensorflow as tf

    return not _for_cpu.get() and bool(tf.config.get_visible_devices("GPU"))


def reuse_cpu_memory() -> None:
    """Have TensorFlow keep a pool of memory. It reads this once, before its first op.

    Otherwise each step gets its large buffers from the system anew, and faults in every page.
    """
    if not has_gpu():
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "1")
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))  # its own limit is 64 GB


@contextlib.contextmanager
def tracing_for_cpu() -> Iterator[None]:
    """For a graph that will run elsewhere. The CPU's paths also work on a GPU."""
    token = _for_cpu.set(True)
    try:
        yield
    finally:
        _for_cpu.reset(token)
