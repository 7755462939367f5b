"""Any Keras encoder in front of a transformer decoder."""

import json
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, dtype_of
from keras_transformer_blocks.decoding.options import takes_search_options
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.base import serializable
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models import generation
from keras_transformer_blocks.models.backbones import AnythingToTokens
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import is_built
from keras_transformer_blocks.models.heads import VocabularyHead
from keras_transformer_blocks.models.inputs import inputs_and_target
from keras_transformer_blocks.models.token_stack import TokenStack
from keras_transformer_blocks.training.objective import Compiled, Objective


@serializable
class EncoderDecoder(BaseModel):
    """Your own encoder, of sound, images or anything else, and a decoder that writes tokens.

    Args:
        encoder: A Keras layer or model that gives `(batch, length, features)`, of any length and
            width. If its output carries a mask, the decoder uses it. Positions are its own affair.
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, tie_embeddings,
            output_bias, start_id, end_id, **options: As in `Transformer`, for the decoder.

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
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        tie_embeddings: bool = True,
        output_bias: bool = False,
        start_id: int = 2,
        end_id: int = 3,
        **options: Any,
    ) -> None:
        if not isinstance(encoder, keras.Layer):
            raise invalid("encoder", f"must be a Keras layer or model; got {encoder!r}.")
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        # The encoder casts its inputs to its own precision, which may be higher.
        super().__init__(*size, **{"autocast": False, **options})
        self.encoder = encoder
        self.decoder = self._new_stack(Decoder, num_layers, "decoder")
        self._add_output(vocabulary_size, tie_embeddings, start_id, end_id, output_bias)
        self._first_inputs: str | None = None  # from which `from_config` builds the model
        outputs = getattr(encoder, "outputs", None) or []
        if len(outputs) == 1 and len(outputs[0].shape) == 3 and outputs[0].shape[2]:
            self._built_stack(self.decoder, outputs[0].shape[2])
            is_sequential = isinstance(encoder, keras.Sequential)
            self._first_inputs = _described(encoder.inputs[0] if is_sequential else encoder.input)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_built(self):
            inputs, _ = inputs_and_target(args[0] if args else kwargs.get("inputs"))
            self._first_inputs = _described(inputs)
        return super().__call__(*args, **kwargs)

    def enable_lora(self, rank: int) -> None:
        super().enable_lora(rank)
        self.encoder.trainable = False  # which also stops a batch norm's statistics

    def _compose_backbone(self) -> AnythingToTokens:
        target = TokenStack(self.embedding, self.decoder, self.padding_id, self.start_id)
        return AnythingToTokens(target, self.start_id, self.encoder)

    def _compose_head(self) -> VocabularyHead:
        table = (self.embedding if self.head is None else self.head).embeddings
        return VocabularyHead(table, self.head_bias)

    def _new_objective(self, compiled: Compiled) -> Objective:
        return self._vocabulary_objective(compiled, label_smoothing=0.1)

    @takes_search_options
    def generate(self, inputs: Any, **options: Any) -> dict[str, Tensor]:
        """Write a target for each row of the encoder's `inputs`, as `Transformer.generate` does.

        `max_new_tokens` is by default 64.
        """
        inputs = _as_arrays(inputs)
        if not is_built(self):
            rows = ops.shape(keras.tree.flatten(inputs)[0])[0]
            self((inputs, ops.full((rows, 1), self.start_id, "int32")), training=False)
        return generation.generate(self, inputs, **options)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **generation.output_config(self),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "output_bias": self.output_bias,
            "first_inputs": self._first_inputs,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "EncoderDecoder":
        own = {**config, "encoder": keras.saving.deserialize_keras_object(config["encoder"])}
        first_inputs, lora_rank = own.pop("first_inputs"), own.pop("lora_rank", None)
        model = cls(**own)
        model._first_inputs = first_inputs
        if first_inputs is not None:
            # Keras would build the encoder later, and one without a `build` never.
            context = model.encoder(keras.saving.deserialize_keras_object(json.loads(first_inputs)))
            if not is_built(model):
                model._built_stack(model.decoder, context.shape[-1])
        if lora_rank is not None:
            model.enable_lora(lora_rank)
        return model

    def get_build_config(self) -> None:
        """`from_config` builds it. Keras's record of a call has no dtypes."""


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
