"""A tokenizer as a Keras layer.

Loading a `.keras` file needs this class registered, so the package imports this file at once. It
therefore imports TensorFlow and the tokenizers only when a layer is made.
"""

import base64
from typing import Any

import keras

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of, on_tensorflow
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Shape, serializable


@serializable
class Tokenize(keras.layers.Layer):
    """Turns texts into the ids that a model reads: special tokens included, padded on the right.

    The tokenizer is saved with the layer, and is exported with it. It runs as TensorFlow ops, so
    this layer needs Keras's TensorFlow backend.

    Args:
        tokenizer: A `SentencePieceTokenizer`, or the `tokenizer` of any task.
        max_length: Cut a text to this many ids, its special tokens included. By default none is.
        pad_to_max_length: Pad every batch to `max_length`, not only to its longest row.

    Call: strings `(batch,)` or `(batch, 1)` to int32 `(batch, length)`. As in the tasks, white
    space around a text is left out. The next layer needs the tokenizer's `padding_id`.

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog runs", "a cat runs"])
        >>> ids = ktb.text.Tokenize(tokenizer, max_length=3)(["a dog runs and runs", ""])
        >>> ids.shape, ids[1].numpy().tolist() == [tokenizer.end_id, 0, 0]
        (TensorShape([2, 3]), True)
    """

    def __init__(
        self,
        tokenizer: Any,
        max_length: int | None = None,
        *,
        pad_to_max_length: bool = False,
        **kwargs: Any,
    ) -> None:
        _check_backend()
        from keras_transformer_blocks.text.tokenizer import Tokenizer

        super().__init__(**kwargs)
        if not isinstance(tokenizer, Tokenizer):
            kind = type(tokenizer).__name__
            raise invalid("tokenizer", f"must be one such as a task's `tokenizer`; got {kind}.")
        if pad_to_max_length and max_length is None:
            raise invalid("pad_to_max_length", "needs a `max_length`.")
        self.tokenizer, self.pad_to_max_length = tokenizer, pad_to_max_length
        shortest = tokenizer.frame_size + 1
        self.max_length = checks.check_optional_count("max_length", max_length, shortest)
        self.supports_jit = False  # XLA has no strings
        self.built = True

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        from keras_transformer_blocks.text.strings import as_strings

        if isinstance(inputs, keras.KerasTensor) or keras.ops.is_tensor(inputs):
            if dtype_of(inputs) != "string":
                raise UsageError(
                    f"Tokenize takes strings; got {dtype_of(inputs)}. Begin the model with "
                    '`keras.Input((), dtype="string")`.'
                )
        else:
            inputs = as_strings(inputs)
        if tuple(inputs.shape)[1:] not in ((), (1,)) or not len(inputs.shape):
            raise invalid("inputs", f"must be texts of shape (batch,); got {tuple(inputs.shape)}.")
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        from keras_transformer_blocks.text.framing import tokenize_sentences

        texts = keras.ops.reshape(inputs, (-1,))
        ids, _ = tokenize_sentences(self.tokenizer, texts, self.max_length)
        return ids.to_tensor(self.tokenizer.padding_id, shape=self.compute_output_shape((None,)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.max_length if self.pad_to_max_length else None

    def compute_output_spec(self, inputs: Any) -> Any:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "int32")

    def get_config(self) -> dict[str, Any]:
        data = base64.b64encode(self.tokenizer.to_bytes()).decode()
        return {
            **super().get_config(),
            "tokenizer": {"format": self.tokenizer.file_suffix, "base64": data},
            "max_length": self.max_length,
            "pad_to_max_length": self.pad_to_max_length,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Tokenize":
        _check_backend()
        from keras_transformer_blocks.text.imported import ImportedTokenizer
        from keras_transformer_blocks.text.trained import SentencePieceTokenizer

        kinds: Any = {
            kind.file_suffix: kind for kind in (ImportedTokenizer, SentencePieceTokenizer)
        }
        stored = config["tokenizer"]
        tokenizer = kinds[stored["format"]].from_bytes(base64.b64decode(stored["base64"]))
        return cls(**config | {"tokenizer": tokenizer})


def _check_backend() -> None:
    if not on_tensorflow():
        raise UsageError(
            f"Tokenize needs Keras's TensorFlow backend: {keras.backend.backend()} has no strings. "
            "Set KERAS_BACKEND=tensorflow, or train on ids and add this layer for the export."
        )
