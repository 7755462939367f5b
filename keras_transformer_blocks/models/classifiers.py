"""An encoder with a class for each row, or for each token."""

from typing import Any, ClassVar

from keras import ops

from keras_transformer_blocks.choices import PROBLEMS
from keras_transformer_blocks.errors import invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.dense import new_projection
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.models.fitting import USUAL, Pass
from keras_transformer_blocks.models.presets import CLASSIFIER_CHANGES
from keras_transformer_blocks.training.objective import Compiled, Objective
from keras_transformer_blocks.training.token_objective import TokenObjective

IGNORED_LABEL = -1
_LOSS_AND_METRIC = {
    "single_label": ("sparse_categorical_crossentropy", "accuracy"),
    "multi_label": ("binary_crossentropy", "accuracy"),
    "regression": ("mean_squared_error", "mae"),
}


class Classifier(EncoderOnly):
    """The encoder, any pooling, and a linear `head`, which computes in float32."""

    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = CLASSIFIER_CHANGES

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        num_classes: int = 2,
        head_activation: Activation = None,
        normalize_head: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(size, **options)
        self.num_classes = checks.check_count("num_classes", num_classes)
        self.head_hidden = heads.hidden_layer(self, head_activation, "float32")
        self.head_norm = heads.norm_layer(self, "float32") if normalize_head else None
        self.head_dropout = Dropout(self.options.dropout, dtype="float32", name="head_dropout")
        self.head = new_projection(self.options, "head", (hidden_dim, num_classes), dtype="float32")

    def call(
        self, inputs: Any, training: bool | None = None, *, pass_: Pass | None = None
    ) -> Tensor:
        how = pass_ or USUAL
        side = self._side(inputs)
        x = self._pooled(self._encoded(side, training, how), side)
        x = x if self.head_hidden is None else self.head_hidden(x)
        if self.head_norm is not None:  # a user's may take only the rank that it was built for
            x = ops.reshape(self.head_norm(ops.reshape(x, (-1, 1, self.hidden_dim))), ops.shape(x))
        return self.head(self.head_dropout(x, training=training))

    def _new_layers(self) -> list[Any]:
        return [each for each in (self.head, self.head_hidden, self.head_norm) if each is not None]

    def _arguments(self) -> dict[str, Any]:
        activation = heads.activation_config(self.head_hidden)
        own = {"num_classes": self.num_classes, "head_activation": activation}
        return super()._arguments() | own | ({"normalize_head": True} if self.head_norm else {})


@serializable
class SequenceClassifier(Classifier):
    """Token ids to the logits of each row's class.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, encoder, **options:
            As in `Transformer`.
        num_classes: Default 2.
        pooling: A mode of `Pooling`. Default "mean".
        head_activation: Puts a dense layer with this activation before the output.
        normalize_head: Puts a norm before the output.
        problem: Sets the default loss: "single_label" (default), "multi_label" or "regression".
        num_token_types: For pairs of texts, 2. The input may then be a dict of `ids` and
            `token_types`, both `(batch, length)`. Every encoder-only model takes it.

    Call: ids `(batch, length)` to float32 logits `(batch, num_classes)`. The labels for `fit()`
    are class numbers `(batch,)`. For the other two problems they have the logits' shape: 1 or 0
    for each class, or the values to predict.

    Example:
        >>> model = ktb.models.SequenceClassifier(100, 32, 1, 4, 64, num_classes=3)
        >>> model(np.array([[5, 6, 0]])).shape
        TensorShape([1, 3])
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int | None = None,
        num_heads: int | None = None,
        intermediate_dim: int | None = None,
        *,
        pooling: str = "mean",
        problem: str = "single_label",
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        self.problem = checks.check_choice("problem", problem, PROBLEMS)
        self._add_pooling(pooling)

    def _new_layers(self) -> list[Any]:
        return [*super()._new_layers(), self.pooler]

    def _new_objective(self, compiled: Compiled) -> Objective:
        if compiled.loss is None:
            if self.num_classes == 1 and self.problem == "single_label":
                raise mistake(
                    "loss",
                    "With `num_classes=1` there is no default loss. For two classes use 2, set "
                    '`problem="regression"`, or give `compile()` a loss for one logit.',
                )
            loss, metric = _LOSS_AND_METRIC[self.problem]
            metrics = [metric] if compiled.metrics is None else compiled.metrics
            compiled = compiled._replace(loss=loss, metrics=metrics)
        return Objective(compiled, self.num_classes, self.problem)

    def _arguments(self) -> dict[str, Any]:
        problem = {} if self.problem == "single_label" else {"problem": self.problem}
        return super()._arguments() | {"pooling": self.pooling, **problem}


@serializable
class TokenClassifier(Classifier):
    """Token ids to the logits of each token's class.

    It is constructed like `SequenceClassifier`, without `pooling` and `problem`.

    Call: ids `(batch, length)`, or packed as for `CausalLM`, to float32 logits `(batch, length,
    num_classes)`. The labels for `fit()` are class numbers `(batch, length)`. Class 0 counts like
    any other; a label of -1, and any label at a padding id, does not.

    Example:
        >>> model = ktb.models.TokenClassifier(100, 32, 1, 4, 64, num_classes=5)
        >>> model(np.array([[5, 6, 0]])).shape
        TensorShape([1, 3, 5])
    """

    def _new_objective(self, compiled: Compiled) -> Objective:
        return TokenObjective(compiled, self.num_classes, IGNORED_LABEL, counted=self._real_labels)

    def _real_labels(self, inputs: Any, labels: Tensor) -> Tensor:
        real = self._side(inputs).real
        if not checks.shapes_match(labels.shape, real.shape):
            raise invalid(
                "labels",
                f"must hold a class number for each id, in shape {tuple(real.shape)}; "
                f"got {tuple(labels.shape)}.",
            )
        return ops.where(real, labels, IGNORED_LABEL)
