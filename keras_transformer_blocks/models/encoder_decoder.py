"""Any Keras encoder in front of a transformer decoder."""

import json
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of
from keras_transformer_blocks.decoding.options import takes_search_options
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.base import carried_mask, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.parts import as_part
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models.base import id_spec
from keras_transformer_blocks.models.fitting import USUAL, Pass, is_built
from keras_transformer_blocks.models.generation import GeneratingModel
from keras_transformer_blocks.models.inputs import Side, inputs_and_target


@serializable
class EncoderDecoder(GeneratingModel):
    """Your own encoder, of sound, images or anything else, and a decoder that writes tokens.

    Args:
        encoder: A Keras layer or model that gives `(batch, length, features)`, of any length and
            width. If its output carries a mask, the decoder uses it. Positions are its own affair.
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, tie_embeddings,
            decoder, output_bias, start_id, end_id, **options: As in `Transformer`.

    Call: `(inputs, target_ids)` to float32 logits `(batch, target_length, vocabulary_size)`.
    `inputs` go to the encoder, and `target_ids` begin with the start id. Unless the encoder has a
    `keras.Input`, the model gets its weights at its first call.

    Example:
        >>> encoder = keras.Sequential([keras.Input((None, 8)), keras.layers.Conv1D(16, 3)])
        >>> model = ktb.models.EncoderDecoder(encoder, 30, 16, 1, num_heads=2, intermediate_dim=32)
        >>> frames = np.ones((1, 20, 8), "float32")
        >>> model((frames, np.array([[2, 8, 9]]))).shape
        TensorShape([1, 3, 30])
        >>> model.generate(frames, beams=4, max_new_tokens=5)["lengths"].shape
        TensorShape([1])
    """

    def __init__(
        self,
        encoder: keras.Layer,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        decoder: keras.Layer | None = None,
        output_bias: bool = False,
        _first_inputs: str | None = None,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        # The encoder casts its inputs to its own precision, which may be higher.
        super().__init__(size, {"decoder": decoder}, **{"autocast": False, **options})
        self.encoder = encoder = as_part("encoder", encoder)
        self.decoder = self._stack("decoder", decoder, Decoder)
        self._add_output(vocabulary_size, output_bias)
        self._first_inputs = _first_inputs  # from which a loaded model is built
        outputs = getattr(encoder, "outputs", None) or []
        if _first_inputs is not None:
            # Keras would build the encoder later, and one without a `build` never.
            outputs = [encoder(keras.saving.deserialize_keras_object(json.loads(_first_inputs)))]
        if len(outputs) == 1 and len(outputs[0].shape) == 3 and outputs[0].shape[2]:
            self._build_stack("decoder", outputs[0].shape[2])
            is_sequential = isinstance(encoder, keras.Sequential)
            self._first_inputs = _first_inputs or _described(
                encoder.inputs[0] if is_sequential else encoder.input
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_built(self):
            given = args[0] if args else kwargs.get("inputs")
            self._first_inputs = _described(inputs_and_target(given, self.padding_id, -1)[0])
        return super().__call__(*args, **kwargs)

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        inputs, target = inputs_and_target(inputs, self.padding_id, self.start_id)
        context, vectors = self._encoded(inputs, training), self.embedding(target.ids)
        features = self._read(self.decoder, vectors, target, training, how, **context)
        return features if how.features_only else self._logits(features)

    def _encoded(self, inputs: Any, training: bool | None) -> dict[str, Tensor]:
        context = self.encoder(inputs, training=training)
        if len(getattr(context, "shape", ())) != 3:
            found = keras.tree.map_structure(lambda t: tuple(getattr(t, "shape", ())), context)
            raise UsageError(
                f"The encoder must give one tensor, (batch, length, features); got {found}. "
                "`keras.layers.Reshape((-1, features))` makes that of a vector or a feature map."
            )
        mask = carried_mask(context)
        mask = ops.ones(ops.shape(context)[:2], "bool") if mask is None else ops.cast(mask, "bool")
        return {"context": context, "context_padding_mask": mask}

    def _source(self, inputs: Any) -> dict[str, Tensor]:
        # Outside the compiled search, which is traced for any length. An encoder may need one.
        return self._encoded(inputs, training=False)

    def _context(self, source: dict[str, Tensor], how: Pass) -> dict[str, Tensor]:
        return dict(source)

    def _side(self, inputs: Any) -> Side:
        return inputs_and_target(inputs, self.padding_id, self.start_id)[1]

    def _suits_xla(self) -> bool:
        return False  # the encoder may hold any op

    def _padded(self, inputs: Any) -> Any:
        """The encoder knows best how to pad its own inputs."""
        if isinstance(inputs, tuple | list) and len(inputs) == 2:
            return inputs[0], super()._padded(inputs[1])
        return inputs

    def _input_specs(self) -> Any:
        tensors = getattr(self.encoder, "inputs", None) or []
        if len(tensors) != 1:
            raise UsageError(
                "The encoder does not say what its input is. Give `input_signature=[(inputs, "
                "target_ids)]`, each a `keras.InputSpec` with a shape and a dtype."
            )
        spec = keras.InputSpec(shape=tensors[0].shape, dtype=tensors[0].dtype, name="inputs")
        return spec, id_spec("target_ids")

    def enable_lora(self, rank: int) -> None:
        super().enable_lora(rank)
        self.encoder.trainable = False  # which also stops a batch norm's statistics

    @takes_search_options
    def generate(self, inputs: Any, **options: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Generate a target for each row of the encoder's `inputs`, as a `Transformer` does.

        `max_new_tokens` is by default 64.
        """
        inputs = _as_arrays(inputs)
        if not is_built(self):
            rows = ops.shape(keras.tree.flatten(inputs)[0])[0]
            self((inputs, ops.full((rows, 1), self.start_id, "int32")), training=False)
        return super().generate(inputs, **options)

    def _arguments(self) -> dict[str, Any]:
        own = serialized(self, "encoder", "output_bias") | {"first_inputs": self._first_inputs}
        return super()._arguments() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "EncoderDecoder":
        return super().from_config(
            {f"_{n}" if n == "first_inputs" else n: v for n, v in config.items()}
        )

    def get_build_config(self) -> None:
        """The constructor builds it. Keras's record of a call has no dtypes."""


def _described(inputs: Any) -> str:
    """The shapes and dtypes, as JSON."""
    return json.dumps(keras.saving.serialize_keras_object(keras.tree.map_structure(_spec, inputs)))


def _spec(tensor: Tensor) -> keras.KerasTensor:
    if not hasattr(tensor, "shape"):
        raise UsageError(f"The encoder's inputs must be arrays or tensors; got {tensor!r}.")
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    is_text = isinstance(tensor, np.ndarray) and tensor.dtype.kind in "OSU"
    return keras.KerasTensor(shape, "string" if is_text else dtype_of(tensor))


def _as_arrays(inputs: Any) -> Any:
    """Nested lists of numbers are one input. A list of arrays stays several."""
    if not isinstance(inputs, list) or any(hasattr(x, "shape") for x in keras.tree.flatten(inputs)):
        return inputs
    try:
        return np.array(inputs)
    except ValueError:
        raise UsageError(
            "The rows of `inputs` have different lengths. Pad them as your encoder expects, for "
            'example with `keras.utils.pad_sequences(rows, padding="post")`.'
        ) from None
