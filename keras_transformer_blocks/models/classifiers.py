"""An encoder with a class for each row, or for each token."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.encoder_only import POOLINGS, EncoderOnly
from keras_transformer_blocks.models.inputs import single_side
from keras_transformer_blocks.models.presets import CLASSIFIER_CHANGES
from keras_transformer_blocks.models.row_model import RowModel
from keras_transformer_blocks.models.token_model import TokenModel

IGNORED_LABEL = -1


class Classifier(EncoderOnly):
    """An encoder with dropout and a linear `head` on top."""

    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = CLASSIFIER_CHANGES

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        num_classes: int = 2,
        head_activation: Activation = None,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.num_classes = checks.check_count("num_classes", num_classes)
        self.head_hidden = heads.hidden_layer(self.hidden_dim, head_activation, "float32")
        self.head_dropout = Dropout(self.options.dropout, dtype="float32")
        self.head = keras.layers.Dense(self.num_classes, dtype="float32", name="head")
        self.head.build((None, self.hidden_dim))

    def _classify(self, vectors: Tensor, training: bool | None) -> Tensor:
        if self.head_hidden is not None:
            vectors = self.head_hidden(vectors)
        return self.head(self.head_dropout(vectors, training=training))

    def _head_weights(self) -> list[keras.Variable]:
        return [*self.head.weights, *([] if self.head_hidden is None else self.head_hidden.weights)]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.num_classes,
            "head_activation": heads.activation_config(self.head_hidden),
        }


@serializable
class SequenceClassifier(Classifier, RowModel):
    """Token ids to the logits of each row's class.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, **options: As in
            `Transformer`.
        num_classes: Default 2.
        pooling: "mean" (default), "max" or "first", over the real tokens.
        head_activation: Puts a dense layer with this activation before the output.

    Call: ids `(batch, length)` to float32 logits `(batch, num_classes)`. The labels for `fit()`
    are class numbers `(batch,)`.

    Example:
        >>> model = ktb.models.SequenceClassifier(100, 32, 1, 4, 64, num_classes=3)
        >>> model(np.array([[5, 6, 0]])).shape
        TensorShape([1, 3])
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        num_classes: int = 2,
        pooling: str = "mean",
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, num_classes=num_classes, **options)
        self.pooling = checks.check_choice("pooling", pooling, POOLINGS)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        return self._classify(self._pooled(inputs, self.pooling, training), training)

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> None:
        return None

    def _default_loss_and_metrics(self) -> tuple[Any, list[str]]:
        if self.num_classes == 1:
            raise ValueError(
                "With `num_classes=1` there is no default loss. For two classes use 2, or give "
                "`compile()` a loss for one logit."
            )
        return "sparse_categorical_crossentropy", ["accuracy"]

    def _id_labels(self, labels: Any) -> list[tuple[str, Any, int]]:
        sparse = isinstance(self.loss, keras.losses.SparseCategoricalCrossentropy)
        checked = sparse and labels is not None and self.loss.get_config()["ignore_class"] is None
        return [("labels", labels, self.num_classes)] if checked else []

    def _metric(self, identifier: Any) -> Any:
        if self.num_classes == 1 and identifier in ("accuracy", "acc", "binary_accuracy"):
            return keras.metrics.BinaryAccuracy(identifier, threshold=0.0)  # it gets a logit
        return identifier

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pooling": self.pooling}


@serializable
class TokenClassifier(Classifier, TokenModel):
    """Token ids to the logits of each token's class.

    It is constructed like `SequenceClassifier`, without pooling.

    Call: ids `(batch, length)`, or packed as for `CausalLM`, to float32 logits `(batch, length,
    num_classes)`. The labels for `fit()` are class numbers `(batch, length)`. Class 0 counts like
    any other; a label of -1, and any label at a padding id, does not.

    Example:
        >>> model = ktb.models.TokenClassifier(100, 32, 1, 4, 64, num_classes=5)
        >>> model(np.array([[5, 6, 0]])).shape
        TensorShape([1, 3, 5])
    """

    _label_smoothing = 0.0
    _default_metrics = ("accuracy",)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        return self._classify(self._hidden_states(inputs, training), training)

    def _ignored_label(self) -> int:
        return IGNORED_LABEL

    def _counted_labels(self, inputs: Any, labels: Tensor) -> Tensor:
        if inputs is None or labels is None:
            return labels
        real = self._is_real(single_side(inputs).ids)
        if not checks.shapes_match(labels.shape, real.shape):
            raise ValueError(
                f"`labels` must hold a class number for each id, in shape {tuple(real.shape)}; "
                f"got {tuple(labels.shape)}."
            )
        return ops.where(real, labels, IGNORED_LABEL)

    def _num_outputs(self) -> int:
        return self.num_classes
