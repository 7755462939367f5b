"""The encoder-decoder transformer of "Attention Is All You Need"."""

from typing import Any

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import serializable
from keras_transformer_blocks.layers.depth import encoder_residuals
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.stacks import Decoder, Encoder
from keras_transformer_blocks.models import generation
from keras_transformer_blocks.models.backbones import TokensToTokens
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.heads import VocabularyHead
from keras_transformer_blocks.models.presets import TRANSFORMER_CHANGES
from keras_transformer_blocks.models.token_stack import TokenStack
from keras_transformer_blocks.training.objective import Compiled, Objective


@serializable
class Transformer(BaseModel):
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
        encoder = self._new_stack(Encoder, num_layers, "encoder", num_residuals=num_residuals)
        self.encoder = self._built_stack(encoder)
        decoder = self._new_stack(Decoder, decoder_layers, "decoder")
        self.decoder = self._built_stack(decoder, self.hidden_dim)
        self.output_scale = checks.check_positive("output_scale", output_scale)
        self._add_output(
            target_vocabulary_size or vocabulary_size, tie_embeddings, start_id, end_id, output_bias
        )

    def _target_embedding(self) -> TokenEmbedding:
        return self.embedding if self.decoder_embedding is None else self.decoder_embedding

    def _compose_backbone(self) -> TokensToTokens:
        target = TokenStack(self._target_embedding(), self.decoder, self.padding_id, self.start_id)
        return TokensToTokens(
            target, self.start_id, TokenStack(self.embedding, self.encoder, self.padding_id)
        )

    def _compose_head(self) -> VocabularyHead:
        table = (self._target_embedding() if self.head is None else self.head).embeddings
        return VocabularyHead(table, self.head_bias, self.output_scale)

    def _new_objective(self, compiled: Compiled) -> Objective:
        return self._vocabulary_objective(compiled, label_smoothing=0.1)

    generate = generation.generate

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **generation.output_config(self),
            "target_vocabulary_size": self.target_vocabulary_size,
            "num_decoder_layers": self.num_decoder_layers,
            "output_bias": self.output_bias,
            "output_scale": self.output_scale,
        }
