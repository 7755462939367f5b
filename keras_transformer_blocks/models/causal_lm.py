"""The decoder-only transformer."""

from typing import TYPE_CHECKING, Any, ClassVar

from keras import ops

from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.stacks import Decoder
from keras_transformer_blocks.models.generating_model import GeneratingModel
from keras_transformer_blocks.models.inputs import single_side
from keras_transformer_blocks.models.presets import CAUSAL_LM_CHANGES

if TYPE_CHECKING:
    from keras_transformer_blocks.decoding.state import State

DEFAULT_NEW_TOKENS = 64


@serializable
class CausalLM(GeneratingModel):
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

    _label_smoothing = 0.0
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
            raise ValueError("`start_id` must differ from `padding_id`, which attention hides.")
        self.decoder = self._new_stack(Decoder, num_layers, "decoder", cross_attention=False)
        self._add_output(vocabulary_size, tie_embeddings, start_id, end_id)

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        return self._run_stack(self.decoder, self.embedding, single_side(inputs), training=training)

    def _slides(self) -> bool:
        """Whether the model works the same at any place in a text, however long."""
        return self.options.sliding_window is not None and self.decoder.added_positions is None

    def _default_limits(self, lengths: Tensor) -> Tensor:
        return ops.full_like(lengths, DEFAULT_NEW_TOKENS)

    def _start_decoding(self, ids: Tensor) -> "tuple[Tensor, State]":
        import tensorflow as tf

        from keras_transformer_blocks.models import cache

        real = self._is_real(ids)
        start = tf.where(tf.reduce_any(real, axis=1), self.padding_id, self.start_id)
        ids = tf.concat([start[:, None], ids], axis=1)
        # With the padding in front, every row's next token falls in the same column.
        backwards = tf.ragged.boolean_mask(ids[:, ::-1], self._is_real(ids)[:, ::-1])
        prompts = tf.pad(
            backwards.to_tensor(self.padding_id)[:, ::-1],
            [[0, 0], [1, 0]],  # so that there is always a column to cache
            constant_values=self.padding_id,
        )
        earlier = prompts[:, :-1]
        x, real = self.embedding(earlier), self._is_real(earlier)
        return prompts, cache.after_prompt(self.decoder, x, real)
