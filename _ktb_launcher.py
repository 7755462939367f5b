"""The `ktb` command's entry point.

It lies outside the package because importing the package starts TensorFlow, and the backend and
TensorFlow's start-up noise have to be settled before that.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator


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


def main() -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Whoever sets a log level wants to see the log, for example to learn why no GPU was found.
    wants_log = "TF_CPP_MIN_LOG_LEVEL" in os.environ and os.environ["TF_CPP_MIN_LOG_LEVEL"] < "3"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with contextlib.nullcontext() if wants_log else _quiet_unless_it_fails():
        import tensorflow as tf

        from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
        from keras_transformer_blocks.cli.main import run

        if sys.argv[1:2] not in (["train"], ["demo"]):
            tf.config.list_logical_devices()
        elif not os.environ.get("TF_CONFIG"):  # a cluster has to start TensorFlow itself
            reuse_cpu_memory()
    if not wants_log:
        tf.get_logger().setLevel("ERROR")
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
