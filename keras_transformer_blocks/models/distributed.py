"""What `fit()` lacks in Keras 3 to split a batch over devices, workers and time."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.devices import replica_context
from keras_transformer_blocks.training.workers import workers_of


class DistributableModel(keras.Model):
    _batch_parts = 1  # a step runs its batch in so many, one after another, and updates once

    def _overrides(self, base: type, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(base, name) for name in methods)

    def _can_split_batches(self) -> bool:
        """Whether the loss is a mean that this package can weigh, part by part."""
        return False

    def _training_sums(self, data: Any) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed. It also updates the metrics."""
        raise NotImplementedError

    def _own_train_step(self, data: Any) -> dict[str, Tensor]:
        from keras_transformer_blocks.training import tensorflow_step

        tensorflow_step.minimize(self, self._training_sums, data, self._batch_parts)
        return self.get_metrics_result()

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The one private method of Keras that is overridden here (keras#20585).

        To learn the shapes, it averages a batch over the replicas. That fails for several workers,
        and for replicas with unequally many rows. One replica's share has the same information.
        """
        on_tensorflow = keras.backend.backend() == "tensorflow"
        replicas = self.distribute_strategy.num_replicas_in_sync if on_tensorflow else 1
        if iterator is not None and replicas > 1:
            *_, batches = next(iter(iterator))
            data_batch = self.distribute_strategy.experimental_local_results(next(batches))[0]
            iterator = None
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)

    def get_metrics_result(self) -> dict[str, Any]:
        logs = super().get_metrics_result()
        if replica_context() is None or workers_of(self).count == 1:
            return logs
        # Over workers, Keras averages a step's logs along an axis, which scalars do not have.
        return {name: ops.expand_dims(value, 0) for name, value in logs.items()}
