"""TensorFlow, whose ops handle text beside a model of any backend. It may be absent."""

import contextlib
import importlib
from typing import Any

from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.errors import MissingPackageError

_CLASSES = ("DType", "Module", "RaggedTensor", "Tensor", "TensorSpec")  # named during an import


class _Absent:
    """In place of a package, so that all which does not use it still runs."""

    def __getattr__(self, name: str) -> Any:
        if name in _CLASSES:
            return object
        if name.startswith("__"):
            raise AttributeError(name)
        raise _missing()


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return _Absent()


tf, tensorflow_text = map(_imported, ("tensorflow", "tensorflow_text"))
HAS_TEXT_OPS = not any(isinstance(each, _Absent) for each in (tf, tensorflow_text))

if HAS_TEXT_OPS and not on_tensorflow():
    with contextlib.suppress(RuntimeError):  # it has started already
        tf.config.set_visible_devices([], "GPU")  # or it would take all of the model's memory


def check_text_ops() -> None:
    if not HAS_TEXT_OPS:
        raise _missing()


def _missing() -> MissingPackageError:
    return MissingPackageError(
        "This needs TensorFlow's text ops. Run `pip install tensorflow tensorflow-text`, or use "
        "the run folder on a machine that has them."
    )
