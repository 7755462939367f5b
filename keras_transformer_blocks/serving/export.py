"""Writing a new numbered version into a folder that TF Serving watches."""

import inspect
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import keras
import tensorflow as tf

from keras_transformer_blocks.serving.graph_check import check_servable
from keras_transformer_blocks.serving.warmup import Request, write_warmup_requests

# Each argument is a string tensor (batch,), and names an input of the signature.
Signature = Callable[..., Mapping[str, tf.Tensor]]


def export_version(
    directory: Path,
    signatures: Mapping[str, Signature],
    model: keras.Model,
    tokenizers: Sequence[tf.Module],
    warmup: Iterable[Request],
) -> Path:
    """Write the next version under `directory`, whole or not at all, and return its folder."""
    if (directory / "saved_model.pb").exists():
        raise ValueError(
            f"{directory} is itself one version. Export to {directory.parent} instead."
        )
    root = tf.Module()
    # The bare variables: tracking the model would also store its optimizer.
    root.weights = [weight.value for weight in model.weights]
    root.tokenizers = list(tokenizers)
    functions = {name: _trace(signature) for name, signature in signatures.items()}

    directory.mkdir(parents=True, exist_ok=True)
    # The server polls for numbered folders, so a version gets its number only when complete.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".unfinished-") as staging:
        draft = Path(staging, "model")
        tf.saved_model.save(root, str(draft), functions)
        check_servable(draft)
        write_warmup_requests(draft, warmup)
        return draft.rename(directory / str(_latest_version(directory) + 1))


def _trace(signature: Signature) -> tf.types.experimental.ConcreteFunction:
    names = inspect.signature(signature).parameters
    specs = [tf.TensorSpec([None], tf.string, name=name) for name in names]
    return tf.function(signature, autograph=False).get_concrete_function(*specs)


def _latest_version(directory: Path) -> int:
    names = (entry.name for entry in directory.iterdir())
    return max((int(name) for name in names if name.isascii() and name.isdigit()), default=0)
