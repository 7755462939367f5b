"""What `compile()` was given as loss and metrics, and how a training step applies them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend.strategies import replicas_of
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.training.metrics import check_takes_logits
from keras_transformer_blocks.training.probabilities import metric_for_logits

_CROSS_ENTROPIES = {
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "binary_focal_crossentropy": keras.losses.BinaryFocalCrossentropy,
    "categorical_focal_crossentropy": keras.losses.CategoricalFocalCrossentropy,
}


class Compiled(NamedTuple):
    """The arguments of `compile()` that make an objective."""

    loss: Any = None
    loss_weights: Any = None
    metrics: Any = None
    weighted_metrics: Any = None


class StepOptions(NamedTuple):
    """What a task's run asks of each step."""

    accumulation_steps: int = 1  # a step runs its batch in so many parts, and updates once
    longest_row: int | None = None  # of batches whose ids need no checks
    # In training, from the inputs, the labels and a `Pass` to the outputs, in place of a call
    forward: Callable[..., Tensor] | None = None


class Objective:
    """For one output a row. Pooling has removed the padding, so Keras's own handling serves."""

    step = StepOptions()

    def __init__(
        self, compiled: Compiled, num_classes: int | None = None, problem: str | None = None
    ) -> None:
        """With the `problem` of a classifier, the outputs are logits."""
        self._num_classes = num_classes
        self.loss = keras.tree.map_structure(get_loss, compiled.loss)
        self.for_keras = self.to_store = compiled._replace(loss=self.loss)
        if problem in ("single_label", "multi_label"):
            is_binary = problem == "multi_label" or num_classes == 1
            is_binary = is_binary or type(self.loss).__name__.startswith("Binary")
            for_logits = functools.partial(metric_for_logits, is_binary=is_binary)
            metrics = (keras.tree.map_structure(for_logits, each) for each in compiled[2:])
            self.for_keras = Compiled(self.loss, compiled.loss_weights, *metrics)

    @property
    def is_mean(self) -> bool:
        return all(
            getattr(loss, "reduction", None) != "sum" for loss in keras.tree.flatten(self.loss)
        )

    def sums(
        self, model: keras.Model, x: Any, y: Tensor, logits: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed. It also updates the metrics."""
        share = ops.sum(model.compute_loss(x, y, logits, weights))
        loss = share * replicas_of(model)  # which Keras divided by
        rows = ops.cast(ops.shape(keras.tree.flatten(x)[0])[0], "float32")
        model.metrics[0].update_state(ops.stop_gradient(loss), sample_weight=rows)
        model.compute_metrics(x, y, ops.stop_gradient(logits), weights)
        return loss * rows, rows

    def id_labels(self, x: Any, y: Tensor) -> list[tuple[str, Tensor, int]]:
        """The labels with their name and their number of classes, if they are class numbers."""
        sparse = isinstance(self.loss, keras.losses.SparseCategoricalCrossentropy)
        checked = sparse and y is not None and self.loss.get_config()["ignore_class"] is None
        return [("labels", y, self._num_classes)] if checked and self._num_classes else []


def get_loss(identifier: Any) -> Any:
    """A Keras loss that takes logits."""
    loss = keras.losses.get(identifier)
    for name, kind in _CROSS_ENTROPIES.items():
        # A bare name or function cannot say `from_logits`, and nothing else can be meant.
        if loss is getattr(keras.losses, name) or identifier == kind.__name__:
            return kind(from_logits=True)
    check_takes_logits(loss)
    return loss
