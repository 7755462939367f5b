"""Starting TensorFlow so that it reuses its memory on a CPU."""

import contextlib
import os
from collections.abc import Iterator

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.tensors import on_tensorflow

# The pool's own limit is 64 GB.
_POOL = {"TF_CPU_ALLOCATOR_USE_BFC": "1", "TF_CPU_BFC_MEM_LIMIT_IN_MB": str(2**24)}


def reuse_cpu_memory() -> None:
    """Start TensorFlow with a pool of memory, unless it has started or the user chose.

    Otherwise each step gets its large buffers from the system anew, and faults in every page.
    """
    if not on_tensorflow():
        return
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
