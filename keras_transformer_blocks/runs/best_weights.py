"""Ending a run with the weights that validated best."""

import math

import keras
import numpy as np


class BestWeights(keras.callbacks.Callback):
    """It also stops the run, with those weights, at a loss that is not finite."""

    def __init__(self, monitor: str) -> None:
        super().__init__()
        self._monitor = monitor
        self.cost: float | None = None  # the monitored loss, or minus the monitored score
        self.values: list[np.ndarray] = []

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            self._stop()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.check_finite()
        value = logs.get(self._monitor, 0.0)  # at a tie, or without validation, the latest wins
        cost = value if self._monitor == "val_loss" else -value
        if math.isfinite(cost) and (self.cost is None or cost <= self.cost):
            self.cost = cost
            self.values = [weight.numpy() for weight in self.model.trainable_weights]

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        for weight, value in zip(self.model.trainable_weights, self.values, strict=False):
            weight.assign(value)

    def check_finite(self) -> None:
        """A step's loss is from before its update, so it shows the damage one step late."""
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            self._stop()

    def _stop(self) -> None:
        self.on_train_end()
        raise FloatingPointError("Training stopped: the loss is not finite.")
