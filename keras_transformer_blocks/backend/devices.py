"""Which device the backend computes on, for the fast paths that suit only one."""

import contextlib
import contextvars
from collections.abc import Iterator

import keras

_for_cpu = contextvars.ContextVar("for_cpu", default=False)


def has_gpu() -> bool:
    """Or another accelerator, for the backend in use."""
    if _for_cpu.get():
        return False
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.is_available()
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


def transposes_slowly() -> bool:
    """oneDNN builds a new kernel for each shape that it transposes. A gather needs none."""
    return keras.backend.backend() == "tensorflow" and not has_gpu()


@contextlib.contextmanager
def tracing_for_cpu() -> Iterator[None]:
    """For a graph that will run elsewhere. The CPU's paths also work on a GPU."""
    token = _for_cpu.set(True)
    try:
        yield
    finally:
        _for_cpu.reset(token)
