"""The encoder-only transformer, bare and with a masked-language head."""

from typing import Any, ClassVar, TypeVar

import keras
from keras import ops

from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.parts import call_part
from keras_transformer_blocks.layers.pooling import POOLINGS, Pooling
from keras_transformer_blocks.layers.stacks import Encoder
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.base import BaseModel, IdInput, shared_config
from keras_transformer_blocks.models.copying import check_weights_carry_over, copy_weights
from keras_transformer_blocks.models.fitting import USUAL, Pass
from keras_transformer_blocks.models.inputs import Side, single_side
from keras_transformer_blocks.models.presets import ENCODER_CHANGES
from keras_transformer_blocks.training.contrastive import ContrastiveLoss, unit_vectors
from keras_transformer_blocks.training.objective import Compiled, Objective

Model = TypeVar("Model", bound="EncoderOnly")


class _TypeEmbedding(TokenEmbedding):
    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # the first release's BERT has none, and its weights must still load
            super().load_own_variables(store)


class EncoderOnly(BaseModel):
    """`embedding` and `encoder`, which can be carried from one such model into another.

    With `num_token_types`, a model also takes `{"ids": ids, "token_types": types}`, and adds a
    vector for each token's type. Without types, all tokens have type 0.
    """

    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = ENCODER_CHANGES
    _stack_names = ("encoder",)

    def __init__(
        self,
        sizes: tuple[Any, ...],
        *,
        encoder: keras.Layer | None = None,
        num_token_types: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(sizes, {"encoder": encoder}, **options)
        self.num_token_types = checks.check_optional_count("num_token_types", num_token_types)
        self.embedding_of_types = None
        if self.num_token_types is not None:
            own: dict[str, Any] = {"scale_embeddings": self.scale_embeddings, "padding_id": None}
            own |= {"dtype": self.dtype_policy, "name": "type_embedding"}
            self.embedding_of_types = _TypeEmbedding(self.num_token_types, self.hidden_dim, **own)
            self.embedding_of_types.build()
        self.encoder = self._stack("encoder", encoder, Encoder)
        self._build_stack("encoder")

    @classmethod
    def from_encoder(cls: type[Model], start: "EncoderOnly", **arguments: Any) -> Model:
        """A model of this kind that starts from a copy of another's embedding and encoder.

        Args:
            start: A `TextEncoder`, `MaskedLM`, `SequenceClassifier` or `TokenClassifier`.
            **arguments: This kind's own, such as `num_classes`, and changes such as `dropout`.

        Example:
            >>> pretrained = ktb.models.MaskedLM(100, 32, 1, 4, 64)
            >>> classifier = ktb.models.SequenceClassifier.from_encoder(pretrained, num_classes=3)
        """
        if not isinstance(start, EncoderOnly):
            raise UsageError(
                f"An encoder can be carried over only from an encoder-only model, such as one "
                f"trained for fill-mask; got {type(start).__name__}."
            )
        check_weights_carry_over(start, arguments)
        config = start.get_config()  # in which shared parts are marked
        model = cls.from_config({name: config[name] for name in shared_config(start)} | arguments)
        for name in ("embedding", "encoder", *["embedding_of_types"] * bool(start.num_token_types)):
            copy_weights(getattr(start, name), getattr(model, name))
        return model

    def _encoded(self, side: Side, training: bool | None, how: Pass) -> Tensor:
        """A vector for each token."""
        vectors = self.embedding(side.ids, checked_=bool(how.longest))
        if self.embedding_of_types is not None:
            types = ops.zeros_like(side.ids) if side.token_types is None else side.token_types
            vectors = vectors + self.embedding_of_types(types, checked_=bool(how.longest))
        vectors = vectors if how.shift is None else vectors + how.shift
        return self._read(self.encoder, vectors, side, training, how)

    def _add_pooling(self, mode: str) -> None:
        self.pooling = checks.check_choice("pooling", mode, POOLINGS)
        self.pooler = Pooling(mode, dtype="float32", name="pooling")
        self.pooler.build((None, None, self.hidden_dim))

    def _pooled(self, features: Tensor, side: Side) -> Tensor:
        """In float32. With `pooling`, one vector a row."""
        if self.pooling is None:
            return ops.cast(features, "float32")
        if side.segment_ids is not None:
            raise UsageError("Pooling gives one vector a row, so the rows cannot be packed.")
        return self.pooler(features, padding_mask=side.real)

    def _side(self, inputs: Any) -> Side:
        return single_side(inputs, self.padding_id, has_types=bool(self.num_token_types))

    def _id_inputs(self, inputs: Any) -> list[IdInput]:
        types = self._side(inputs).token_types
        own = [] if types is None else [("token_types", types, self.num_token_types or 0)]
        return super()._id_inputs(inputs) + own


@serializable
class TextEncoder(EncoderOnly):
    """Token ids to a vector for each token or, with pooling, for each row.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, encoder, **options:
            As in `Transformer`.
        pooling: A mode of `Pooling`, such as "mean". By default none.
        unit_length: Scale each vector to length 1.

    Call: ids `(batch, length)` to float32 `(batch, length, hidden_dim)`, or with pooling
    `(batch, hidden_dim)`. With pooling, the default loss draws together the rows of a batch that
    have the same label, `(batch,)`, and pushes the others apart.

    Example:
        >>> ktb.models.TextEncoder(100, 32, 1, 4, 64, pooling="mean")(np.array([[5, 6, 0]])).shape
        TensorShape([1, 32])
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        pooling: str | None = None,
        unit_length: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(size, **options)
        if pooling is not None:
            self._add_pooling(pooling)
        self.unit_length = unit_length

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        side = self._side(inputs)
        vectors = self._pooled(self._encoded(side, training, how), side)
        return unit_vectors(vectors) if self.unit_length else vectors

    def _new_objective(self, compiled: Compiled) -> Objective:
        if compiled.loss is not None:
            return Objective(compiled)
        if self.pooling is None:
            raise mistake(
                "loss", "Without `pooling` there is no default loss. Give `compile()` one."
            )
        return Objective(compiled._replace(loss=ContrastiveLoss()))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | serialized(self, "pooling", "unit_length")


@serializable
class MaskedLM(heads.VocabularyHead, EncoderOnly):
    """An encoder that says which token belongs at each position, through its tied embedding.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, output_bias,
            encoder, **options: As in `Transformer`.
        head_activation: Puts a dense layer with this activation, and a norm, before the output.

    Call: ids `(batch, length)`, or packed as for `CausalLM`, to float32 logits `(batch, length,
    vocabulary_size)`. The labels for `fit()` are the true ids where they were hidden, and
    `padding_id` everywhere else.

    Example:
        >>> ktb.models.MaskedLM(100, 32, 1, 4, 64)(np.array([[5, 1, 7]])).shape
        TensorShape([1, 3, 100])
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        head_activation: Activation = None,
        output_bias: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(size, **options)
        self.head_hidden = heads.hidden_layer(self, head_activation, self.dtype_policy)
        if self.head_hidden is not None:
            self.head_norm = heads.norm_layer(self, self.dtype_policy)
        self._add_bias(output_bias, self.vocabulary_size)

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        features = self._encoded(self._side(inputs), training, how)
        if self.head_hidden is not None:
            features = call_part(self.head_norm, self.head_hidden(features), training=training)
        return features if how.features_only else self._logits(features)

    def _arguments(self) -> dict[str, Any]:
        activation = {"head_activation": heads.activation_config(self.head_hidden)}
        return super()._arguments() | activation | serialized(self, "output_bias")
