"""The encoder-decoder transformer of "Attention Is All You Need"."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.depth import encoder_residuals
from keras_transformer_blocks.layers.stacks import Decoder, Encoder
from keras_transformer_blocks.models.base import WITH_SCORES
from keras_transformer_blocks.models.generating_model import GeneratingModel
from keras_transformer_blocks.models.inputs import Side, source_and_target
from keras_transformer_blocks.models.presets import TRANSFORMER_CHANGES

if TYPE_CHECKING:
    from keras_transformer_blocks.decoding.state import State


@serializable
class Transformer(GeneratingModel):
    """An encoder-decoder transformer, from token ids to the logits of each next target token.

    Args:
        vocabulary_size: Number of source ids and, unless they have their own, of target ids.
        hidden_dim: Width of the embeddings and of every block.
        num_layers: Number of encoder blocks and, by default, of decoder blocks.
        num_heads, intermediate_dim, **options: As in `ktb.layers.Encoder`. `position` is
            "sinusoidal" by default, and `dropout` also applies to the embeddings.
        target_vocabulary_size: Gives the target a vocabulary and an embedding of its own.
        num_decoder_layers: Number of decoder blocks.
        tie_embeddings: Use the target embedding as the output projection too.
        scale_embeddings: Multiply embeddings by `sqrt(hidden_dim)`, as the presets do.
        output_bias: Add a trained number to each token's logit.
        output_scale: Multiply the decoder's output by this, before the projection.
        padding_id, start_id, end_id: The special tokens. If the first two are equal, as in T5,
            targets are padded on the right only.
        fine_tuning_rate: Marks the weights as trained, and is the peak learning rate for them.

    Call: `(source_ids, target_ids)`, each `(batch, its own length)`, to float32 logits
    `(batch, target_length, vocabulary)`. `target_ids` begin with the start id. A dict with those
    two keys works too; for packed rows it adds `source_segment_ids`, `source_positions`,
    `target_segment_ids` and `target_positions`.

    Example:
        >>> model = ktb.models.Transformer(100, 32, num_layers=1, num_heads=4, intermediate_dim=64)
        >>> source_ids, target_ids = np.array([[5, 6, 7, 3]]), np.array([[2, 8, 9]])
        >>> model((source_ids, target_ids)).shape
        TensorShape([1, 3, 100])
        >>> model.compile()
        >>> history = model.fit((source_ids, target_ids), np.array([[8, 9, 3]]), verbose=0)
        >>> sorted(history.history)
        ['accuracy', 'loss', 'perplexity']
    """

    _input_names = ("source_ids", "target_ids")
    _preset_changes = TRANSFORMER_CHANGES

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        target_vocabulary_size: int | None = None,
        num_decoder_layers: int | None = None,
        tie_embeddings: bool = True,
        output_bias: bool = False,
        output_scale: float = 1.0,
        start_id: int = 2,
        end_id: int = 3,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.target_vocabulary_size = checks.check_optional_count(
            "target_vocabulary_size", target_vocabulary_size
        )
        self.num_decoder_layers = checks.check_optional_count(
            "num_decoder_layers", num_decoder_layers
        )
        decoder_layers, num_residuals = num_decoder_layers or num_layers, self.options.num_residuals
        if num_residuals is None and self.options.norm_placement == "deep":
            num_residuals = encoder_residuals(num_layers, decoder_layers)
        self.decoder_embedding = None
        if target_vocabulary_size is not None:
            self.decoder_embedding = self._new_embedding(
                target_vocabulary_size, "decoder_embedding"
            )
        self.encoder = self._new_stack(Encoder, num_layers, "encoder", num_residuals=num_residuals)
        self.decoder = self._new_stack(Decoder, decoder_layers, "decoder")
        self.output_scale = checks.check_positive("output_scale", output_scale)
        self._add_output(
            target_vocabulary_size or vocabulary_size, tie_embeddings, start_id, end_id, output_bias
        )

    def _scaled(self, hidden: Tensor) -> Tensor:
        return hidden if self.output_scale == 1 else hidden * self.output_scale

    def _real_targets(self, target: Side) -> Tensor:
        real = self._is_real(target.ids)
        if self.start_id != self.padding_id:
            return real
        if target.segment_ids is not None:
            return ops.not_equal(target.segment_ids, 0)
        return ops.logical_or(real, ops.equal(ops.arange(ops.shape(real)[1], dtype="int32"), 0))

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        return self._real_targets(source_and_target(inputs)[1])

    def _target_embedding(self) -> keras.Layer:
        return self.embedding if self.decoder_embedding is None else self.decoder_embedding

    def _id_inputs(self, inputs: Any) -> list[tuple[str, Tensor, int]]:
        source, target = source_and_target(inputs)
        return [
            ("source_ids", source.ids, self.vocabulary_size),
            ("target_ids", target.ids, self.output_vocabulary_size),
        ]

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        source, target = source_and_target(inputs)
        context = self._run_stack(self.encoder, self.embedding, source, training=training)
        return self._scaled(self._decode(target, source, context, training=training))

    def _scores_by_block(self, inputs: Any) -> dict[str, Sequence[Tensor]]:
        source, target = source_and_target(inputs)
        context, scores = self._run_stack(self.encoder, self.embedding, source, **WITH_SCORES)
        masked, cross = zip(*self._decode(target, source, context, **WITH_SCORES)[1], strict=True)
        return {"encoder": scores, "masked": masked, "cross": cross}

    def _decode(self, target: Side, source: Side, context: Tensor, **arguments: Any) -> Tensor:
        return self._run_stack(
            self.decoder,
            self._target_embedding(),
            target,
            self._real_targets(target),
            context=context,
            context_padding_mask=self._is_real(source.ids),
            context_segment_ids=source.segment_ids,
            **arguments,
        )

    def _default_limits(self, lengths: Tensor) -> Tensor:
        return 2 * lengths + 10

    def _start_decoding(self, ids: Tensor) -> "tuple[Tensor, State]":
        from keras_transformer_blocks.models import cache

        context = self._run_stack(self.encoder, self.embedding, Side(ids), training=False)
        starts = ops.full((ops.shape(ids)[0], 1), self.start_id, "int32")
        return starts, cache.before_target(self.decoder, context, self._is_real(ids))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "target_vocabulary_size": self.target_vocabulary_size,
            "num_decoder_layers": self.num_decoder_layers,
            "output_bias": self.output_bias,
            "output_scale": self.output_scale,
        }
