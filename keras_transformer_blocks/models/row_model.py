"""How a model with one output for each row compiles and trains."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.training.objective import get_loss, is_mean
from keras_transformer_blocks.training.optimizers import default_optimizer


class RowModel(BaseModel):
    """Pooling has already removed the padding, so Keras's own losses and metrics serve."""

    def _default_loss_and_metrics(self) -> tuple[Any, list[str] | None]:
        raise NotImplementedError

    def _id_labels(self, labels: Any) -> list[tuple[str, Any, int]]:
        """As `_id_inputs`, if the labels are class numbers."""
        return []

    def _metric(self, identifier: Any) -> Any:
        return identifier

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """As `keras.Model.compile`, but every argument is optional.

        On TensorFlow, `jit_compile="auto"` leaves XLA off, which would compile each length anew.
        """
        if optimizer is None:
            optimizer = default_optimizer(self._pace())
        if loss is None:
            loss, default_metrics = self._default_loss_and_metrics()
            metrics = default_metrics if metrics is None else metrics
        if keras.backend.backend() == "tensorflow" and jit_compile == "auto":
            jit_compile = False
        super().compile(
            optimizer,
            keras.tree.map_structure(get_loss, loss),
            loss_weights,
            keras.tree.map_structure(self._metric, metrics),
            keras.tree.map_structure(self._metric, weighted_metrics),
            run_eagerly,
            steps_per_execution,
            jit_compile,
            auto_scale_loss,
        )

    def train_step(self, *args: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            return super().train_step(*args)
        from keras_transformer_blocks.training.tensorflow_step import after_checking_ids

        (data,) = args
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        ids = [*self._id_inputs(inputs), *self._id_labels(labels)]
        step = self._own_train_step if self._can_split_batches() else super().train_step
        return step(data if self.jit_compile else after_checking_ids(data, ids))

    def _can_split_batches(self) -> bool:
        has_own_loss = self._overrides(RowModel, "compute_loss", "train_step")
        return all(map(is_mean, keras.tree.flatten(self.loss))) and not has_own_loss

    def _training_sums(self, data: Any) -> tuple[Tensor, Tensor]:
        inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        outputs = self(inputs, training=True)
        share = ops.sum(self.compute_loss(inputs, labels, outputs, sample_weight))
        loss = share * self.distribute_strategy.num_replicas_in_sync  # which Keras divided by
        (_, ids, _), *_ = self._id_inputs(inputs)
        rows = ops.cast(ops.shape(ids)[0], "float32")
        self.metrics[0].update_state(loss, sample_weight=rows)
        self.compute_metrics(inputs, labels, outputs, sample_weight)
        return loss * rows, rows
