"""An encoder with a class for each row, or for each token."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer_blocks.choices import PROBLEMS
from keras_transformer_blocks.errors import invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import Activation
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.normalization import new_norm
from keras_transformer_blocks.models import heads
from keras_transformer_blocks.models.composed import backbone_of
from keras_transformer_blocks.models.encoder_only import EncoderOnly
from keras_transformer_blocks.models.presets import CLASSIFIER_CHANGES
from keras_transformer_blocks.training.objective import Compiled, Objective
from keras_transformer_blocks.training.token_objective import TokenLabels, TokenObjective

IGNORED_LABEL = -1


def _add_head(
    model: EncoderOnly, num_classes: int, head_activation: Activation, normalize_head: bool
) -> None:
    """Dropout and a linear `head`."""
    model.num_classes = checks.check_count("num_classes", num_classes)
    model.head_hidden = heads.hidden_layer(model.hidden_dim, head_activation, "float32")
    model.head_norm = None
    if normalize_head:
        options = model.options
        model.head_norm = new_norm(options.normalization, options.epsilon, "float32", "head_norm")
        model.head_norm.build((None, model.hidden_dim))
    model.head_dropout = Dropout(model.options.dropout, dtype="float32")
    model.head = Projection(model.num_classes, dtype="float32", name="head")
    model.head.build((None, model.hidden_dim))


def _head_config(model: EncoderOnly) -> dict[str, Any]:
    activation = heads.activation_config(model.head_hidden)
    norm = {} if model.head_norm is None else {"normalize_head": True}
    return {"num_classes": model.num_classes, "head_activation": activation, **norm}


def _default_loss_and_metric(problem: str) -> tuple[str, Any]:
    if problem == "multi_label":  # the metric gets logits
        return "binary_crossentropy", keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)
    if problem == "regression":
        return "mean_squared_error", "mae"
    return "sparse_categorical_crossentropy", "accuracy"


@serializable
class SequenceClassifier(EncoderOnly):
    """Token ids to the logits of each row's class.

    Args:
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim, **options: As in
            `Transformer`.
        num_classes: Default 2.
        pooling: "mean" (default), "max" or "first", over the real tokens.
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
        pooling: str = "mean",
        head_activation: Activation = None,
        normalize_head: bool = False,
        problem: str = "single_label",
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        _add_head(self, num_classes, head_activation, normalize_head)
        self.problem = checks.check_choice("problem", problem, PROBLEMS)
        self.pooling = checks.check_choice("pooling", pooling, heads.POOLINGS)

    def _compose_head(self) -> heads.ClassHead:
        return heads.ClassHead(
            self.head_hidden, self.head_dropout, self.head, self.pooling, self.head_norm
        )

    def _new_objective(self, compiled: Compiled) -> Objective:
        if compiled.loss is None:
            if self.num_classes == 1 and self.problem == "single_label":
                raise mistake(
                    "loss",
                    "With `num_classes=1` there is no default loss. For two classes use 2, set "
                    '`problem="regression"`, or give `compile()` a loss for one logit.',
                )
            loss, metric = _default_loss_and_metric(self.problem)
            metrics = [metric] if compiled.metrics is None else compiled.metrics
            compiled = compiled._replace(loss=loss, metrics=metrics)
        return Objective(compiled, self.num_classes)

    def get_config(self) -> dict[str, Any]:
        problem = {} if self.problem == "single_label" else {"problem": self.problem}
        return {**super().get_config(), **_head_config(self), "pooling": self.pooling, **problem}


@serializable
class TokenClassifier(EncoderOnly):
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
        normalize_head: bool = False,
        **options: Any,
    ) -> None:
        size = (vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim)
        super().__init__(*size, **options)
        _add_head(self, num_classes, head_activation, normalize_head)

    def _compose_head(self) -> heads.ClassHead:
        return heads.ClassHead(self.head_hidden, self.head_dropout, self.head, norm=self.head_norm)

    def _new_objective(self, compiled: Compiled) -> Objective:
        labels = TokenLabels(self.num_classes, IGNORED_LABEL, self._counted_labels)
        return TokenObjective(compiled, labels, 0.0, ("accuracy",))

    def _counted_labels(self, inputs: Any, labels: Tensor) -> Tensor:
        backbone = backbone_of(self)
        real = backbone.tokens.is_real(backbone.side(inputs))
        if not checks.shapes_match(labels.shape, real.shape):
            raise invalid(
                "labels",
                f"must hold a class number for each id, in shape {tuple(real.shape)}; "
                f"got {tuple(labels.shape)}.",
            )
        return ops.where(real, labels, IGNORED_LABEL)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **_head_config(self)}
