"""The decoder-only transformer."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer_blocks.decoding.request import NO_TOKEN
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models.fitting import USUAL, Pass
from keras_transformer_blocks.models.generation import GeneratingModel, padded_in_front
from keras_transformer_blocks.models.inputs import Side, single_side
from keras_transformer_blocks.models.presets import CAUSAL_LM_CHANGES


@serializable
class CausalLM(GeneratingModel):
    """A decoder-only language model, from token ids to the logits of each next token.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, tie_embeddings,
            decoder, start_id, end_id, **options: As in `Transformer`. `generate()` continues an
            empty prompt from `start_id`, and adds no start id to any other.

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
    _label_smoothing = 0.0

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        decoder: keras.Layer | None = None,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(size, {"decoder": decoder}, **options)
        if self.start_id == self.padding_id:
            raise invalid("start_id", "must differ from `padding_id`, which attention hides.")
        self.decoder = self._stack("decoder", decoder, Decoder, cross_attention=False)
        self._build_stack("decoder")
        self._add_output(vocabulary_size)

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        side = self._side(inputs)
        vectors = self.embedding(side.ids, checked_=bool(how.longest))
        features = self._read(self.decoder, vectors, side, training, how)
        return features if how.features_only else self._logits(features)

    def _side(self, inputs: Any) -> Side:
        return single_side(inputs, self.padding_id)

    def _prompts(self, source: Tensor) -> Tensor:
        real = ops.not_equal(source, self.padding_id)
        start = ops.where(ops.any(real, axis=1, keepdims=True), NO_TOKEN, self.start_id)
        return padded_in_front(ops.concatenate([start, ops.where(real, source, NO_TOKEN)], axis=1))

    def _context(self, source: Tensor, how: Pass) -> dict[str, Tensor]:
        return {}

    def _call_inputs(self, inputs: Any, ids: Tensor) -> Tensor:
        return ids
