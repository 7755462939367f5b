"""The devices and workers that `ktb train` uses."""

import contextlib
import os
from collections.abc import Iterator

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.memory_pool import starting_with_a_pool
from keras_transformer_blocks.backend.tensors import check_tensorflow_backend, on_tensorflow
from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import UsageError


def strategy_scope() -> contextlib.AbstractContextManager:
    """The workers in TF_CONFIG, or else all visible GPUs. PyTorch uses one."""
    if on_tensorflow():
        return _in_strategy()
    if os.environ.get("TF_CONFIG"):
        check_tensorflow_backend("The cluster in TF_CONFIG")
    if keras.backend.backend() == "jax" and len(keras.distribution.list_devices()) > 1:
        return keras.distribution.DataParallel().scope()
    return contextlib.nullcontext()


@contextlib.contextmanager
def _in_strategy() -> Iterator[None]:
    strategy = tf.distribute.get_strategy() if tf.distribute.has_strategy() else _new_strategy()
    kinds = ("Unavailable", "Aborted", "Cancelled", "DeadlineExceeded")
    try:
        with strategy.scope():
            yield
    except tuple(getattr(tf.errors, f"{kind}Error") for kind in kinds) as error:
        raise ConnectionError(
            "A worker died or cannot be reached. Start all of them again, with `--resume`."
        ) from error
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError(error.message) from error


def _new_strategy() -> "tf.distribute.Strategy":
    with starting_with_a_pool():
        if _has_cluster():
            return tf.distribute.MultiWorkerMirroredStrategy()
        devices = tf.config.list_logical_devices("GPU" if has_gpu() else "CPU")
    if len(devices) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def _has_cluster() -> bool:
    if not os.environ.get("TF_CONFIG"):
        return False
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        cluster = resolver.cluster_spec()
        if cluster:
            cluster.task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(
            f"TF_CONFIG must be JSON with a `cluster` and this process's `task` in it: {error}"
        ) from None
    if others := set(cluster.jobs) - {"chief", "worker"}:
        raise UsageError(f"TF_CONFIG may list only a chief and workers; got {sorted(others)}.")
    return sum(map(cluster.num_tasks, cluster.jobs)) > 1
