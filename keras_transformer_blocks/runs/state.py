"""A run's progress, and the callback that keeps it up to date."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.training.schedules import BudgetScheduler


@dataclasses.dataclass
class TrainerState:
    """How far a run has come. A round is one of Keras's epochs, and ends with a validation."""

    steps_per_pass: int
    steps: int = 0
    seconds: float = 0.0
    rounds: int = 0
    validated_steps: int = 0
    loss: float = 0.0
    best_cost: float | int | None = None  # the monitored loss, or minus the monitored score
    logs: dict = dataclasses.field(default_factory=dict)  # of each round, as in Keras's `History`
    history: list = dataclasses.field(default_factory=list)  # the task's
    extras: dict = dataclasses.field(default_factory=dict)  # numbers that only the task knows of


class StateKeeper(keras.callbacks.Callback):
    """A run ends with the weights that validated best, also when its loss is not finite."""

    def __init__(self, state: TrainerState, schedule: BudgetScheduler) -> None:
        super().__init__()
        self._state, self._schedule = state, schedule
        self.monitor = "val_loss"  # any other score is better when higher
        self.best_weights: list[np.ndarray] = []

    def on_train_begin(self, logs: Any = None) -> None:
        schedule, state = self._schedule, self._state
        schedule.first_epoch, schedule.steps, schedule.seconds = 0, state.steps, state.seconds

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        schedule, state = self._schedule, self._state
        state.steps, state.seconds = schedule.steps, schedule.seconds
        state.loss = float(logs["loss"])
        if not math.isfinite(state.loss):
            self._stop()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.check_finite()
        state = self._state
        value = logs.get(self.monitor, 0.0)  # at a tie, or without validation, the latest wins
        cost = value if self.monitor == "val_loss" else -value
        if math.isfinite(cost) and (state.best_cost is None or cost <= state.best_cost):
            state.best_cost = cost
            self.best_weights = [weight.numpy() for weight in self.model.trainable_weights]
        state.rounds, state.validated_steps = epoch + 1, state.steps

    def on_train_end(self, logs: Any = None) -> None:
        for weight, value in zip(self.model.trainable_weights, self.best_weights, strict=False):
            weight.assign(value)

    def check_finite(self) -> None:
        """A step's loss is from before its update, so it shows the damage one step late."""
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            self._stop()

    def _stop(self) -> None:
        self.on_train_end()
        raise FloatingPointError("Training stopped: the loss is not finite.")
