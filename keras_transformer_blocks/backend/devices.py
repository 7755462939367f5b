"""Which device the backend computes on, for the fast paths that suit only one."""

import contextlib
import contextvars
from collections.abc import Iterator

import keras

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of, on_tensorflow

_for_cpu = contextvars.ContextVar("for_cpu", default=False)
AMPERE = (8, 0)


def has_gpu() -> bool:
    """Or another accelerator, for the backend in use."""
    return not _for_cpu.get() and bool(_gpus())


def _gpus() -> list:
    if keras.backend.backend() == "jax":
        import jax

        return [device for device in jax.devices() if device.platform != "cpu"]
    if keras.backend.backend() == "torch":
        import torch

        return [torch.cuda.current_device()] if torch.cuda.is_available() else []
    import tensorflow as tf

    return tf.config.get_visible_devices("GPU")


def compute_capability() -> tuple[int, ...]:
    """NVIDIA's number for the oldest GPU in use, or (0, 0). A TPU counts as Ampere."""
    return min(map(_capability, _gpus()), default=(0, 0))


def _capability(gpu: Tensor) -> tuple[int, ...]:
    if keras.backend.backend() == "jax":
        number = str(getattr(gpu, "compute_capability", "")).split(".")
        known = tuple(map(int, number)) if all(map(str.isdecimal, number)) else (0, 0)
        return AMPERE if gpu.platform == "tpu" else known
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.get_device_capability(gpu)
    import tensorflow as tf

    return tf.config.experimental.get_device_details(gpu).get("compute_capability") or (0, 0)


def batch_factor() -> int:
    """How many times a CPU's batch suits this device."""
    return 4 if has_gpu() else 1


def is_out_of_memory(error: BaseException) -> bool:
    """By name, since each backend has a class of its own, or none."""
    names = ("MemoryError", "OutOfMemoryError", "ResourceExhaustedError")
    signs = ("RESOURCE_EXHAUSTED", "can't allocate memory")
    return type(error).__name__ in names or any(sign in str(error) for sign in signs)


def has_fused_attention(queries: Tensor, keys: Tensor) -> bool:
    """Whether `keras.ops.dot_product_attention` is one kernel for these, which keeps no scores.

    Both are (batch, heads, length, head_dim).
    """
    backend, width = keras.backend.backend(), queries.shape[3]
    if backend == "torch":
        return width % 8 == 0 and dtype_of(queries) != "float64"
    if backend != "jax" or dtype_of(queries) != "bfloat16" or compute_capability() < AMPERE:
        return False
    # cuDNN's limits. On a TPU, Keras would give every row the first one's mask.
    is_even = all(isinstance(n, int) and n % 2 == 0 for n in (queries.shape[2], keys.shape[2]))
    return is_even and width % 8 == 0 and width <= 128 and _gpus()[0].platform == "gpu"


def keeps_int32_on_host() -> bool:
    """TensorFlow's GPU kernels take int32 for shapes, and compute with it in the host's memory."""
    return on_tensorflow() and has_gpu()


def for_device(x: Tensor) -> Tensor:
    """`x`, in a dtype with which the device itself computes."""
    return keras.ops.cast(x, "int64") if dtype_of(x) == "int32" and keeps_int32_on_host() else x


def transposes_slowly() -> bool:
    """oneDNN builds a new kernel for each shape that it transposes. A gather needs none."""
    return on_tensorflow() and not has_gpu()


@contextlib.contextmanager
def tracing_for_cpu() -> Iterator[None]:
    """For a graph that will run elsewhere. The CPU's paths also work on a GPU."""
    token = _for_cpu.set(True)
    try:
        yield
    finally:
        _for_cpu.reset(token)
