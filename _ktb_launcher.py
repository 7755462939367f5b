"""The `ktb` command's entry point.

It lies outside the package because importing the package starts Keras. Before that, flags are
parsed, and the backend and TensorFlow's start-up noise are settled.
"""

import contextlib
import gc
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator

_BACKENDS = ("tensorflow", "jax", "torch")


@contextlib.contextmanager
def _quiet_unless_it_fails() -> Iterator[None]:
    """TensorFlow's C++ code writes to the file descriptor, whatever its log level."""
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(screen, held.read())
            raise
        finally:
            os.dup2(screen, 2)
            os.close(screen)


def _choose_backend() -> str:
    """The one in KERAS_BACKEND, or else the first that is installed. An export is TensorFlow's."""
    asked = None if sys.argv[1] == "export" else os.environ.get("KERAS_BACKEND")
    installed = [name for name in _BACKENDS if importlib.util.find_spec(name)]
    if not installed:
        raise SystemExit("ktb: error: Keras needs a backend. Install tensorflow, jax or torch.")
    if asked in _BACKENDS and asked not in installed:
        print(
            f"ktb: warning: {asked} is not installed, so {installed[0]} is used.", file=sys.stderr
        )
    return asked if asked in installed else installed[0]


def _start_backend() -> None:
    os.environ["KERAS_BACKEND"] = backend = _choose_backend()
    # Whoever sets a log level wants to see the log, for example to learn why no GPU was found.
    wants_log = "TF_CPP_MIN_LOG_LEVEL" in os.environ and os.environ["TF_CPP_MIN_LOG_LEVEL"] < "3"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Or the first command would take all of a GPU's memory, and leave none for a second.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.disable()  # the imports make millions of objects, and no garbage
    with contextlib.nullcontext() if wants_log else _quiet_unless_it_fails():
        from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
        from keras_transformer_blocks.backend.text_ops import HAS_TEXT_OPS, tf

        if backend == "tensorflow" and sys.argv[1] in ("train", "demo"):
            if not os.environ.get("TF_CONFIG"):  # a cluster has to start TensorFlow itself
                reuse_cpu_memory()
        elif HAS_TEXT_OPS:
            tf.config.list_logical_devices()
    gc.freeze()
    gc.enable()
    if HAS_TEXT_OPS and not wants_log:
        tf.get_logger().setLevel("ERROR")


def main() -> None:
    # The package without its `__init__`, which imports Keras so that a library's user can load any
    # `.keras` file. A command imports what it needs.
    if (spec := importlib.util.find_spec("keras_transformer_blocks")) is not None:
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    from keras_transformer_blocks.cli.main import run

    sys.exit(run(sys.argv[1:], _start_backend))


if __name__ == "__main__":
    main()
