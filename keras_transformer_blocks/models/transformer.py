"""The encoder-decoder transformer of "Attention Is All You Need"."""

from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.options import BlockOptions
from keras_transformer_blocks.layers.positions import SinusoidalPositionalEncoding
from keras_transformer_blocks.layers.stacks import Decoder, Encoder
from keras_transformer_blocks.models.inputs import Side, source_and_target
from keras_transformer_blocks.models.presets import PRESETS
from keras_transformer_blocks.models.token_model import TokenModel

if TYPE_CHECKING:
    from keras_transformer_blocks.decoding.state import State, Step
    from keras_transformer_blocks.models.generation import Generator


@serializable
class Transformer(TokenModel):
    """An encoder-decoder transformer, from token ids to the logits of each next target token.

    Args:
        vocabulary_size: Number of source ids and, unless they have their own, of target ids.
        hidden_dim: Width of the embeddings and of every block.
        num_layers: Number of encoder blocks and, by default, of decoder blocks.
        num_heads, intermediate_dim, **options: As in `ktb.layers.EncoderBlock`. `dropout` also
            applies to the embeddings.
        target_vocabulary_size: Gives the target a vocabulary and an embedding of its own.
        num_decoder_layers: Number of decoder blocks.
        tie_embeddings: Use the target embedding as the output projection too.
        scale_embeddings: Multiply embeddings by `sqrt(hidden_dim)`, as the presets do.
        max_wavelength: Of the sinusoidal positions.
        padding_id, start_id, end_id: The special tokens.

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

    _generator: "Generator | None" = None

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
        scale_embeddings: bool = False,
        max_wavelength: float = 10000.0,
        padding_id: int = 0,
        start_id: int = 2,
        end_id: int = 3,
        **options: Any,
    ) -> None:
        block_options, kwargs = BlockOptions.split(
            Transformer, num_heads, intermediate_dim, options
        )
        super().__init__(**kwargs)
        self.options = block_options
        self.vocabulary_size = checks.check_count("vocabulary_size", vocabulary_size)
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        self.num_layers = checks.check_count("num_layers", num_layers)
        self.target_vocabulary_size = checks.check_optional_count(
            "target_vocabulary_size", target_vocabulary_size
        )
        self.num_decoder_layers = checks.check_optional_count(
            "num_decoder_layers", num_decoder_layers
        )
        self.tie_embeddings = tie_embeddings
        self.scale_embeddings = scale_embeddings
        self.max_wavelength = max_wavelength
        self.padding_id = self._check_special_id("padding_id", padding_id)
        self.start_id = self._check_special_id("start_id", start_id)
        self.end_id = self._check_special_id("end_id", end_id)
        if start_id == padding_id:
            raise ValueError("`start_id` must differ from `padding_id`, which attention hides.")
        self._add_layers()
        self._build_layers()

    @classmethod
    def from_preset(cls, preset: str, *, vocabulary_size: int, **overrides: Any) -> "Transformer":
        """An untrained model of a named size: "tiny", "small", or the paper's "base" or "big".

        Example:
            >>> model = ktb.models.Transformer.from_preset("tiny", vocabulary_size=500, dropout=0.2)
            >>> model.hidden_dim
            128
        """
        checks.check_choice("preset", preset, PRESETS)
        return cls(vocabulary_size=vocabulary_size, **{**PRESETS[preset], **overrides})

    @property
    def output_vocabulary_size(self) -> int:
        """The size of the logits' last axis."""
        return self.target_vocabulary_size or self.vocabulary_size

    def _check_special_id(self, name: str, value: int) -> int:
        if checks.check_count(name, value, minimum=0) >= self.output_vocabulary_size:
            raise ValueError(
                f"`{name}={value}` is outside a vocabulary of {self.output_vocabulary_size} ids."
            )
        return int(value)

    def _add_layers(self) -> None:
        # `.keras` files store weights under these attribute names, so they may not change.
        # Each sorts before `layers`; Keras would store a later one by its place in that list.
        separate = self.target_vocabulary_size is not None
        self.embedding = self._new_embedding(self.vocabulary_size, "embedding")
        self.decoder_embedding = (
            self._new_embedding(self.output_vocabulary_size, "decoder_embedding")
            if separate
            else None
        )
        self.encoding = SinusoidalPositionalEncoding(
            max_wavelength=self.max_wavelength, dtype=self.dtype_policy, name="positions"
        )
        shared = {**self.options.as_kwargs(), "dtype": self.dtype_policy}
        self.embedding_dropout = keras.layers.Dropout(
            self.options.dropout, dtype=self.dtype_policy, name="dropout"
        )
        self.encoder = Encoder(self.num_layers, **shared, name="encoder")
        self.decoder = Decoder(self.num_decoder_layers or self.num_layers, **shared, name="decoder")
        self.head = (
            None
            if self.tie_embeddings
            else self._new_embedding(self.output_vocabulary_size, "output_embedding")
        )

    def _new_embedding(self, vocabulary_size: int, name: str) -> TokenEmbedding:
        return TokenEmbedding(
            vocabulary_size,
            self.hidden_dim,
            scale=self.scale_embeddings,
            padding_id=self.padding_id,
            dtype=self.dtype_policy,
            name=name,
        )

    def _build_layers(self) -> None:
        """Every size is known, so the weights exist, and `summary()` has shapes, from the start."""
        ids = keras.KerasTensor((None, None), "int32")
        for embedding in (self.decoder_embedding, self.head):
            if embedding is not None:
                embedding(ids)
        x = self.embedding_dropout(self.encoding(self.embedding(ids)))
        self.decoder(x, self.encoder(x))
        # Not `build()`, which would stop a subclass from adding layers after this constructor.
        self.built = True

    def _target_embedding(self) -> TokenEmbedding:
        return self.embedding if self.decoder_embedding is None else self.decoder_embedding

    def _output_table(self) -> Tensor:
        return (self._target_embedding() if self.head is None else self.head).embeddings

    def _id_inputs(self, inputs: Any) -> list[tuple[str, Tensor, int]]:
        source, target = source_and_target(inputs)
        return [
            ("source_ids", source.ids, self.vocabulary_size),
            ("target_ids", target.ids, self.output_vocabulary_size),
        ]

    def _is_real(self, ids: Tensor) -> Tensor:
        return ops.not_equal(ids, self.padding_id)

    def _embed(self, embedding: TokenEmbedding, side: Side, training: bool | None) -> Tensor:
        x = self.encoding(embedding(side.ids), positions=side.positions)
        return self.embedding_dropout(x, training=training)

    def _encode(self, source: Side, training: bool | None) -> Tensor:
        return self.encoder(
            self._embed(self.embedding, source, training),
            padding_mask=self._is_real(source.ids),
            segment_ids=source.segment_ids,
            training=training,
        )

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        source, target = source_and_target(inputs)
        return self.decoder(
            self._embed(self._target_embedding(), target, training),
            self._encode(source, training),
            padding_mask=self._is_real(target.ids),
            context_padding_mask=self._is_real(source.ids),
            segment_ids=target.segment_ids,
            context_segment_ids=source.segment_ids,
            training=training,
        )

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        return self._is_real(source_and_target(inputs)[1].ids)

    def _start_decoding(self, source_ids: Tensor) -> "tuple[Step, State]":
        from keras_transformer_blocks.decoding.state import State

        batch_size = ops.shape(source_ids)[0]
        memories = self.decoder._project_context(self._encode(Side(source_ids), training=False))
        # Transposed once, here: a transposing product inside the loop is several times slower.
        projection = ops.transpose(ops.cast(self._output_table(), self.compute_dtype))

        def step(tokens: Tensor, state: State) -> tuple[Tensor, State]:
            caches, positions = state.per_beam
            x = self._embed(self._target_embedding(), Side(tokens[:, None], None, positions), False)
            x, caches = self.decoder._decode_step(x, caches, *state.per_row)
            return ops.matmul(x[:, 0], projection), State(state.per_row, (caches, positions + 1))

        return step, State(
            per_row=(memories, self._is_real(source_ids)),
            per_beam=(self.decoder._empty_caches(batch_size), ops.zeros((batch_size, 1), "int32")),
        )

    def generate(
        self,
        source_ids: Any,
        *,
        beams: int = 1,
        max_new_tokens: Any = None,
        length_penalty: float = 1.0,
        n_best: int | None = None,
    ) -> dict[str, Tensor]:
        """Search for the most likely target of each source, with a key-value cache.

        It needs the TensorFlow backend, and also runs inside a `tf.function`.

        Args:
            source_ids: `(batch, length)`, padded on the right, or lists of different lengths.
            beams: 1 is greedy search.
            max_new_tokens: One limit, or one for each row; the end token counts. By default
                twice the row's source length, plus 10.
            length_penalty: Outputs are ranked by `log_probability / length^length_penalty`.
            n_best: Return this many outputs for each row, best first, on a new second axis.

        Returns:
            A dict of tensors. `ids` is `(batch, length)`: without the start token, with
            the end token, then padded. `lengths`, `ranking_scores`, `log_probabilities`
            and `truncated` (the limit came before the end token) are `(batch,)`.

        Example:
            >>> model = ktb.models.Transformer(50, 16, 1, num_heads=2, intermediate_dim=32)
            >>> model.generate([[5, 6, 3], [7, 3]], beams=4, n_best=2)["ranking_scores"].shape
            TensorShape([2, 2])
        """
        checks.check_tensorflow_backend("`generate()`")
        from keras_transformer_blocks.decoding.state import SpecialIds
        from keras_transformer_blocks.models.generation import Generator, Search

        if self._generator is None:
            special = SpecialIds(self.start_id, self.end_id, self.padding_id)
            self._generator = Generator(self._start_decoding, special, self.vocabulary_size)
        return self._generator(source_ids, max_new_tokens, Search(beams, length_penalty, n_best))

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """As `keras.Model.export`: logits, by default for int32 ids of any batch and length."""
        if input_signature is None:
            specs = (
                keras.InputSpec(shape=(None, None), dtype="int32", name=name)
                for name in ("source_ids", "target_ids")
            )
            input_signature = [tuple(specs)]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "vocabulary_size": self.vocabulary_size,
            "hidden_dim": self.hidden_dim,
            "num_layers": self.num_layers,
            "target_vocabulary_size": self.target_vocabulary_size,
            "num_decoder_layers": self.num_decoder_layers,
            "tie_embeddings": self.tie_embeddings,
            "scale_embeddings": self.scale_embeddings,
            "max_wavelength": self.max_wavelength,
            "padding_id": self.padding_id,
            "start_id": self.start_id,
            "end_id": self.end_id,
            **self.options.get_config(),
        }
