"""Any Keras encoder in front of a transformer decoder."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.decoding.options import takes_search_options
from keras_transformer_blocks.layers.base import serializable
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models import generation
from keras_transformer_blocks.models.backbones import AnythingToTokens
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import is_built
from keras_transformer_blocks.models.heads import VocabularyHead, output_bias_layer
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
            raise ValueError(f"`encoder` must be a Keras layer or model; got {encoder!r}.")
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        # The encoder casts its inputs to its own precision, which may be higher.
        super().__init__(*size, **{"autocast": False, **options})
        self.encoder = encoder
        self.decoder = self._new_stack(Decoder, num_layers, "decoder")
        self._add_output(vocabulary_size, tie_embeddings, start_id, end_id)
        self.output_bias = output_bias
        self.head_bias = output_bias_layer(output_bias, vocabulary_size)
        outputs = getattr(encoder, "outputs", None) or []
        if len(outputs) == 1 and len(outputs[0].shape) == 3 and outputs[0].shape[2]:
            self._built_stack(self.decoder, outputs[0].shape[2])

    def _backbone(self) -> AnythingToTokens:
        target = TokenStack(self.embedding, self.decoder, self.padding_id, self.start_id)
        return AnythingToTokens(target, self.start_id, self.encoder)

    def _head(self) -> VocabularyHead:
        table = (self.embedding if self.head is None else self.head).embeddings
        return VocabularyHead(table, self.head_bias)

    def _new_objective(self, compiled: Compiled) -> Objective:
        return self._vocabulary_objective(compiled, label_smoothing=0.1)

    @takes_search_options
    def generate(self, inputs: Any, **options: Any) -> dict[str, Tensor]:
        """Write a target for each row of the encoder's `inputs`, as `Transformer.generate` does.

        `max_new_tokens` is by default 64.
        """
        if not is_built(self):
            rows = ops.shape(keras.tree.flatten(inputs)[0])[0]
            self((inputs, ops.full((rows, 1), self.start_id, "int32")), training=False)
        return generation.generate(self, inputs, **options)

    def get_config(self) -> dict[str, Any]:
        shapes = (self.decoder.get_build_config() or {}).get("shapes_dict", {})
        return {
            **super().get_config(),
            **generation.output_config(self),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "output_bias": self.output_bias,
            "context_dim": shapes["context_shape"][-1] if shapes else None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "EncoderDecoder":
        own = {**config, "encoder": keras.saving.deserialize_keras_object(config["encoder"])}
        context_dim, lora_rank = own.pop("context_dim"), own.pop("lora_rank", None)
        model = cls(**own)
        if context_dim is not None and not model.built:
            model._built_stack(model.decoder, context_dim)
        if lora_rank is not None:
            if not model.encoder.built:  # Keras would do that later, and leave it unfrozen
                model.encoder.build_from_config(config["encoder"].get("build_config"))
            model.enable_lora(lora_rank)
        return model

    def get_build_config(self) -> None:
        """The encoder has its own, and the decoder needs only the config's `context_dim`."""
