"""All that changes during a run, which a checkpoint has to hold."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.runs.checkpoint import Checkpoint, Position
from keras_transformer_blocks.runs.job import Trainee
from keras_transformer_blocks.training.optimizers import inner_optimizer
from keras_transformer_blocks.training.recorder import Recorder
from keras_transformer_blocks.training.schedules import BudgetScheduler


class RunState(keras.callbacks.Callback):
    """A run ends with the weights that validated best, also when its loss is not finite."""

    def __init__(self, task: Trainee, schedule: BudgetScheduler, monitor: str, per_pass: int):
        super().__init__()
        self._task, self._per_pass, self.schedule = task, per_pass, schedule
        self._monitor, self._recorder = monitor, Recorder(schedule)
        self._best: list[np.ndarray] = []
        self._best_cost: float | None = None  # the monitored loss, or minus the monitored score
        self.history = keras.callbacks.History()
        task.history = self._recorder.records
        self.rounds = self.validated_steps = 0
        self.loss = 0.0

    def keepers(self) -> list[keras.callbacks.Callback]:
        return [self.history, self._recorder, self]

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        self.loss = float(logs["loss"])
        if not math.isfinite(self.loss):
            self._stop()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self._check_finite()
        value = logs.get(self._monitor, 0.0)  # at a tie, or without validation, the latest wins
        cost = value if self._monitor == "val_loss" else -value
        if math.isfinite(cost) and (self._best_cost is None or cost <= self._best_cost):
            self._best_cost = cost
            self._best = [weight.numpy() for weight in self.model.trainable_weights]
        self.rounds, self.validated_steps = epoch + 1, self.schedule.steps

    def on_train_end(self, logs: Any = None) -> None:
        for weight, value in zip(self.model.trainable_weights, self._best, strict=False):
            weight.assign(value)

    def _check_finite(self) -> None:
        """A step's loss is from before its update, so it shows the damage one step late."""
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            self._stop()

    def _stop(self) -> None:
        self.on_train_end()
        raise FloatingPointError("Training stopped: the loss is not finite.")

    @property
    def is_over(self) -> bool:
        return self.schedule.progress >= 1 or self.rounds >= self.params["epochs"]

    def snapshot(self) -> tuple[Position, dict[str, Sequence[Any]]]:
        self._check_finite()
        rising = self._task.rising_dropout
        position = Position(
            steps=self.schedule.steps,
            steps_per_pass=self._per_pass,
            seconds=self.schedule.seconds,
            rounds=self.rounds,
            validated_steps=self.validated_steps,
            loss=self.loss,
            best_cost=self._best_cost,
            logs=self.history.history,
            history=list(self._recorder.records),
            exposure=None if rising is None else rising.exposure,
        )
        return position, {**self._variables(), "best": self._best}

    def go_to(self, position: Position) -> None:
        """After `on_train_begin`."""
        schedule = self.schedule
        schedule.first_epoch, schedule.steps, schedule.seconds = 0, position.steps, position.seconds
        self.rounds, self.validated_steps = position.rounds, position.validated_steps
        self.loss, self._best_cost = position.loss, position.best_cost
        self.history.history, self.history.epoch = position.logs, list(range(self.rounds))
        self._recorder.records += position.history

    def restore_variables(self, start: Checkpoint) -> None:
        for group, variables in self._variables().items():
            # Only float16 has a loss scale, and the run may have come from another machine.
            if group != "loss_scale" or len(variables) == start.count(group):
                start.restore(group, variables)
        self._best = list(start.arrays("best"))
        start.close()

    def _variables(self) -> dict[str, Sequence[keras.Variable]]:
        """The model's include the states of its random generators, and adapters as they are."""
        inner = inner_optimizer(self.model.optimizer).variables
        known = set(map(id, inner))
        scale = [each for each in self.model.optimizer.variables if id(each) not in known]
        return {"model": self.model.variables, "optimizer": inner, "loss_scale": scale}
