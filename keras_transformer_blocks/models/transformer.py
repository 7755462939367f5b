"""The encoder-decoder transformer of "Attention Is All You Need"."""

from typing import Any

import keras

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.depth import encoder_residuals
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.stacks import Decoder, Encoder
from keras_transformer_blocks.models.base import IdInput, id_spec
from keras_transformer_blocks.models.fitting import USUAL, Pass
from keras_transformer_blocks.models.generation import GeneratingModel
from keras_transformer_blocks.models.inputs import Side, side_of, source_and_target
from keras_transformer_blocks.models.presets import TRANSFORMER_CHANGES


@serializable
class Transformer(GeneratingModel):
    """An encoder-decoder transformer, from token ids to the logits of each next target token.

    Args:
        vocabulary_size: Number of source ids and, unless they have their own, of target ids.
        hidden_dim: Width of the embeddings and of every block.
        num_layers: Number of encoder blocks and, by default, of decoder blocks.
        num_heads, intermediate_dim, **options: As in `ktb.layers.Encoder`. `position` is
            "sinusoidal" by default, and `dropout` also applies to the embeddings.
        encoder, decoder: A stack, or any Keras layer that keeps its input's shape, in place of the
            one that the sizes and options would make. The model adds no positions to it.
        target_vocabulary_size: Gives the target a vocabulary and an embedding of its own.
        num_decoder_layers: Number of decoder blocks.
        tie_embeddings: Use the target embedding as the output projection too.
        scale_embeddings: Multiply embeddings by `sqrt(hidden_dim)`, as the presets do.
        output_bias: Add a trained number to each token's logit.
        output_scale: Multiply the decoder's output by this, before the projection.
        padding_id, start_id, end_id: The special tokens; `end_id` may be a list. If the first two
            are equal, as in T5, targets are padded on the right only.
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
    _stack_names = ("encoder", "decoder")
    _new_tokens_by_default = (2, 10)

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        encoder: keras.Layer | None = None,
        decoder: keras.Layer | None = None,
        target_vocabulary_size: int | None = None,
        num_decoder_layers: int | None = None,
        output_bias: bool = False,
        output_scale: float = 1.0,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(size, {"encoder": encoder, "decoder": decoder}, **options)
        self.target_vocabulary_size = checks.check_optional_count(
            "target_vocabulary_size", target_vocabulary_size
        )
        self.num_decoder_layers = checks.check_optional_count(
            "num_decoder_layers", num_decoder_layers
        )
        if decoder is not None and num_decoder_layers is not None:
            raise invalid("num_decoder_layers", "would not be used, because `decoder` is given.")
        decoder_layers, num_residuals = num_decoder_layers or num_layers, self.options.num_residuals
        if num_residuals is None and self.options.norm_placement == "deep" and num_layers:
            num_residuals = encoder_residuals(num_layers, decoder_layers or num_layers)
        self.decoder_embedding = None
        if target_vocabulary_size is not None:
            self.decoder_embedding = self._new_embedding(
                target_vocabulary_size, "decoder_embedding"
            )
        self.encoder = self._stack("encoder", encoder, Encoder, num_residuals=num_residuals)
        self._build_stack("encoder")
        self.decoder = self._stack("decoder", decoder, Decoder, num_layers=decoder_layers)
        self._build_stack("decoder", self.hidden_dim)
        self.output_scale = checks.check_positive("output_scale", output_scale)
        self._add_output(target_vocabulary_size or vocabulary_size, output_bias)

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        source, target = source_and_target(inputs, self.padding_id, self.start_id)
        context = self._encoded(source, training, how)
        vectors = self._target_embedding(target.ids, checked_=bool(how.longest))
        features = self._read(self.decoder, vectors, target, training, how, **context)
        return features if how.features_only else self._logits(features)

    def _encoded(self, source: Side, training: bool | None, how: Pass) -> dict[str, Tensor]:
        vectors = self.embedding(source.ids, checked_=bool(how.longest))
        context = self._read(self.encoder, vectors, source, training, how)
        packing = {} if source.segment_ids is None else {"context_segment_ids": source.segment_ids}
        return {"context": context, "context_padding_mask": source.real, **packing}

    @property
    def _target_embedding(self) -> TokenEmbedding:
        return self.embedding if self.decoder_embedding is None else self.decoder_embedding

    def _context(self, source: Tensor, how: Pass) -> dict[str, Tensor]:
        return self._encoded(side_of("source_ids", source, self.padding_id), False, how)

    def _side(self, inputs: Any) -> Side:
        return source_and_target(inputs, self.padding_id, self.start_id)[1]

    def _id_inputs(self, inputs: Any) -> list[IdInput]:
        sides = source_and_target(inputs, self.padding_id, self.start_id)
        sizes = (self.vocabulary_size, self.output_vocabulary_size)
        return [(side.name, side.ids, size) for side, size in zip(sides, sizes, strict=True)]

    def _input_specs(self) -> Any:
        return id_spec("source_ids"), id_spec("target_ids")

    def _arguments(self) -> dict[str, Any]:
        own = ("target_vocabulary_size", "num_decoder_layers", "output_bias", "output_scale")
        return super()._arguments() | serialized(self, *own)
