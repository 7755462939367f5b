"""The course of a run, in more detail than Keras's `History` has."""

from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.training.metrics import local_value
from keras_transformer_blocks.training.schedules import BudgetScheduler

_POINTS = 200  # a point spans 1/200 of the steps so far, so that a long run has few


class Recorder(keras.callbacks.Callback):
    """Adds `records`: each has a `step`, and `loss` and `learning_rate` or validation scores."""

    def __init__(self, schedule: BudgetScheduler, records: list[dict[str, float]]) -> None:
        super().__init__()
        self._schedule, self.records = schedule, records

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._since = (self._schedule.steps, 0.0, 0.0)  # Keras resets the metrics here
        self._loss = self.model.metrics[0]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step, (earlier, earlier_total, earlier_count) = self._schedule.steps, self._since
        if step - earlier < min(step // _POINTS, self.params["steps"]):
            return
        loss = self._loss
        total, count = (local_value(self.model, each) for each in (loss.total, loss.count))
        if count > earlier_count:
            mean = (total - earlier_total) / (count - earlier_count)
            rate = float(self.model.optimizer.learning_rate.numpy())
            self.records.append({"step": step, "loss": mean, "learning_rate": rate})
            self._since = (step, total, count)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        scores = {  # JSON has no infinity, and a callback may log anything
            name: float(value)
            for name, value in logs.items()
            if name.startswith("val_") and np.ndim(value) == 0 and np.isfinite(value)
        }
        if scores:
            self.records.append({"step": self._schedule.steps, **scores})
