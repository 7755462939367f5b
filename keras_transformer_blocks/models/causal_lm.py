"""The decoder-only transformer."""

from typing import Any, ClassVar

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.base import serializable
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models import generation
from keras_transformer_blocks.models.backbones import DecoderOnly
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.heads import VocabularyHead
from keras_transformer_blocks.models.presets import CAUSAL_LM_CHANGES
from keras_transformer_blocks.models.token_stack import TokenStack
from keras_transformer_blocks.training.objective import Compiled, Objective


@serializable
class CausalLM(BaseModel):
    """A decoder-only language model, from token ids to the logits of each next token.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, tie_embeddings,
            start_id, end_id, **options: As in `Transformer`. `generate()` continues an empty
            prompt from `start_id`, and adds no start id to any other.

    Call: ids `(batch, length)`, padded on either side, to float32 logits `(batch, length,
    vocabulary_size)`. Packed rows are a dict of `ids`, `segment_ids` and `positions`. The labels
    for `fit()` are the ids one step ahead; the default loss has no label smoothing.

    Example:
        >>> model = ktb.models.CausalLM(100, 32, 1, 4, 64, position="rotary")
        >>> model(np.array([[5, 6, 7]])).shape
        TensorShape([1, 3, 100])
        >>> model.generate([[5, 6, 7], [8]], top_p=0.9, seed=1)["lengths"].shape
        TensorShape([2])
    """

    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = CAUSAL_LM_CHANGES

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        tie_embeddings: bool = True,
        start_id: int = 2,
        end_id: int = 3,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        if start_id == self.padding_id:
            raise invalid("start_id", "must differ from `padding_id`, which attention hides.")
        decoder = self._new_stack(Decoder, num_layers, "decoder", cross_attention=False)
        self.decoder = self._built_stack(decoder)
        self._add_output(vocabulary_size, tie_embeddings, start_id, end_id)

    def _compose_backbone(self) -> DecoderOnly:
        return DecoderOnly(TokenStack(self.embedding, self.decoder, self.padding_id), self.start_id)

    def _compose_head(self) -> VocabularyHead:
        return VocabularyHead((self.embedding if self.head is None else self.head).embeddings)

    def _new_objective(self, compiled: Compiled) -> Objective:
        return self._vocabulary_objective(compiled, label_smoothing=0.0)

    generate = generation.generate

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **generation.output_config(self)}
