"""The encoder-only transformer, bare and with a masked-language head."""

from typing import Any, ClassVar, TypeVar

from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import serializable
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.normalization import new_norm
from keras_transformer_blocks.layers.stacks import Encoder
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.backbones import Backbone
from keras_transformer_blocks.models.base import BaseModel, shared_config
from keras_transformer_blocks.models.copying import check_weights_carry_over, copy_weights
from keras_transformer_blocks.models.presets import ENCODER_CHANGES
from keras_transformer_blocks.models.token_stack import TokenStack
from keras_transformer_blocks.training.contrastive import ContrastiveLoss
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

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        num_token_types: int | None = None,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.num_token_types = checks.check_optional_count("num_token_types", num_token_types)
        self.embedding_of_types = None
        if self.num_token_types is not None:
            own: dict[str, Any] = {"scale_embeddings": self.scale_embeddings, "padding_id": None}
            own |= {"dtype": self.dtype_policy, "name": "type_embedding"}
            self.embedding_of_types = _TypeEmbedding(self.num_token_types, hidden_dim, **own)
            self.embedding_of_types.build()
        self.encoder = self._built_stack(self._new_stack(Encoder, num_layers, "encoder"))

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
        model = cls(**{**shared_config(start), **arguments})
        types = ["embedding_of_types"] if start.num_token_types else []
        copy_weights(start, model, "embedding", "encoder", *types)
        return model

    def _compose_backbone(self) -> Backbone:
        types = self.embedding_of_types
        return Backbone(TokenStack(self.embedding, self.encoder, self.padding_id, types=types))


@serializable
class TextEncoder(EncoderOnly):
    """Token ids to a vector for each token or, with pooling, for each row.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, **options: As in
            `Transformer`.
        pooling: "mean", "max" or "first", over the real tokens. By default none.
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
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        pooling: str | None = None,
        unit_length: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.pooling = (
            None if pooling is None else checks.check_choice("pooling", pooling, heads.POOLINGS)
        )
        self.unit_length = unit_length

    def _compose_head(self) -> heads.VectorHead:
        return heads.VectorHead(self.pooling, self.unit_length)

    def _new_objective(self, compiled: Compiled) -> Objective:
        if compiled.loss is not None:
            return Objective(compiled)
        if self.pooling is None:
            raise mistake(
                "loss", "Without `pooling` there is no default loss. Give `compile()` one."
            )
        return Objective(compiled._replace(loss=ContrastiveLoss()))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pooling": self.pooling, "unit_length": self.unit_length}


@serializable
class MaskedLM(EncoderOnly):
    """An encoder that says which token belongs at each position, through its tied embedding.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, output_bias,
            **options: As in `Transformer`.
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
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        head_activation: Activation = None,
        output_bias: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.head_hidden = heads.hidden_layer(self.hidden_dim, head_activation, self.dtype_policy)
        if self.head_hidden is not None:
            self.head_norm = new_norm(
                self.options.normalization, self.options.epsilon, self.dtype_policy, "head_norm"
            )
            self.head_norm.build((None, None, self.hidden_dim))
        self.output_bias = output_bias
        self.head_bias = heads.output_bias_layer(output_bias, self.vocabulary_size)

    def _compose_head(self) -> heads.VocabularyHead:
        before = () if self.head_hidden is None else (self.head_hidden, self.head_norm)
        return heads.VocabularyHead(self.embedding.embeddings, self.head_bias, before=before)

    def _new_objective(self, compiled: Compiled) -> Objective:
        return self._vocabulary_objective(compiled, label_smoothing=0.0)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "head_activation": heads.activation_config(self.head_hidden),
            "output_bias": self.output_bias,
        }
