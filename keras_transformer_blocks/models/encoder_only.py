"""The encoder-only transformer, bare and with a masked-language head."""

from typing import Any, ClassVar, TypeVar

from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.stacks import Encoder
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.inputs import single_side
from keras_transformer_blocks.models.presets import ENCODER_CHANGES
from keras_transformer_blocks.models.row_model import RowModel
from keras_transformer_blocks.models.token_model import TokenModel
from keras_transformer_blocks.training.contrastive import ContrastiveLoss, unit_vectors

POOLINGS = ("mean", "max", "first")
Model = TypeVar("Model", bound="EncoderOnly")


class EncoderOnly(BaseModel):
    """`embedding` and `encoder`, which can be carried from one such model into another."""

    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = ENCODER_CHANGES

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.encoder = self._new_stack(Encoder, num_layers, "encoder")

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
            raise ValueError(
                f"An encoder can be carried over only from an encoder-only model, such as one "
                f"trained for fill-mask; got {type(start).__name__}."
            )
        start._check_weights_carry_over(arguments)
        model = cls(**{**start._shared_config(), **arguments})
        model.embedding.set_weights(start.embedding.get_weights())
        model.encoder.set_weights(list(start._merged_weights(start.encoder)))
        return model

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        return self._run_stack(self.encoder, self.embedding, single_side(inputs), training=training)

    def _pooled(self, inputs: Any, pooling: str, training: bool | None) -> Tensor:
        """One float32 vector a row, from its real tokens. A row without any gives zeros."""
        side = single_side(inputs)
        if side.segment_ids is not None:
            raise ValueError("Pooling gives one vector a row, so the rows cannot be packed.")
        hidden = ops.cast(self._hidden_states(inputs, training), "float32")
        real = self._is_real(side.ids)[..., None]
        if pooling == "max":
            largest = ops.max(ops.where(real, hidden, -1e30), axis=1)
            return ops.where(ops.any(real, axis=1), largest, 0.0)
        weights = ops.cast(real, "float32")
        if pooling == "first":
            weights *= ops.cast(ops.equal(ops.cumsum(weights, axis=1), 1), "float32")
        return ops.sum(hidden * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1.0)


@serializable
class TextEncoder(EncoderOnly, RowModel):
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
            None if pooling is None else checks.check_choice("pooling", pooling, POOLINGS)
        )
        self.unit_length = unit_length

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        if self.pooling is None:
            vectors = ops.cast(self._hidden_states(inputs, training), "float32")
        else:
            vectors = self._pooled(inputs, self.pooling, training)
        return unit_vectors(vectors) if self.unit_length else vectors

    def _default_loss_and_metrics(self) -> tuple[Any, None]:
        if self.pooling is None:
            raise ValueError("Without `pooling` there is no default loss. Give `compile()` one.")
        return ContrastiveLoss(), None

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        return super().compute_mask(inputs) if self.pooling is None else None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pooling": self.pooling, "unit_length": self.unit_length}


@serializable
class MaskedLM(EncoderOnly, TokenModel):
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

    _label_smoothing = 0.0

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
            self.head_norm = self.encoder.blocks[-1].feed_forward_norm._new_norm("head_norm")
            self.head_norm.build((None, None, self.hidden_dim))
        self._add_output_bias(output_bias)

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        hidden = super()._hidden_states(inputs, training)
        return hidden if self.head_hidden is None else self.head_norm(self.head_hidden(hidden))

    def _output_table(self) -> Tensor:
        return self.embedding.embeddings

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "head_activation": heads.activation_config(self.head_hidden),
            "output_bias": self.output_bias,
        }
