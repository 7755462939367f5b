"""All that changes during a run, which a checkpoint has to hold."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_transformer_blocks.runs.best_weights import BestWeights
from keras_transformer_blocks.runs.checkpoint import Checkpoint, Position
from keras_transformer_blocks.runs.job import Trainee
from keras_transformer_blocks.training.optimizers import inner_optimizer
from keras_transformer_blocks.training.recorder import Recorder
from keras_transformer_blocks.training.schedules import BudgetScheduler


class RunState(keras.callbacks.Callback):
    def __init__(self, task: Trainee, schedule: BudgetScheduler, monitor: str, per_pass: int):
        super().__init__()
        self._task, self._per_pass, self.schedule = task, per_pass, schedule
        self._best, self._recorder = BestWeights(monitor), Recorder(schedule)
        self.history = keras.callbacks.History()
        task.history = self._recorder.records
        self.rounds = self.validated_steps = 0
        self.loss = 0.0

    def keepers(self) -> list[keras.callbacks.Callback]:
        return [self._best, self.history, self._recorder, self]

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        self.loss = float(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.rounds, self.validated_steps = epoch + 1, self.schedule.steps

    @property
    def is_over(self) -> bool:
        return self.schedule.progress >= 1 or self.rounds >= self.params["epochs"]

    def snapshot(self) -> tuple[Position, dict[str, Sequence[Any]]]:
        self._best.check_finite()
        rising = self._task.rising_dropout
        position = Position(
            steps=self.schedule.steps,
            steps_per_pass=self._per_pass,
            seconds=self.schedule.seconds,
            rounds=self.rounds,
            validated_steps=self.validated_steps,
            loss=self.loss,
            best_cost=self._best.cost,
            logs=self.history.history,
            history=list(self._recorder.records),
            exposure=None if rising is None else rising.exposure,
        )
        return position, {**self._variables(), "best": self._best.values}

    def go_to(self, position: Position) -> None:
        """After `on_train_begin`."""
        schedule = self.schedule
        schedule.first_epoch, schedule.steps, schedule.seconds = 0, position.steps, position.seconds
        self.rounds, self.validated_steps = position.rounds, position.validated_steps
        self.loss, self._best.cost = position.loss, position.best_cost
        self.history.history, self.history.epoch = position.logs, list(range(self.rounds))
        self._recorder.records += position.history

    def restore_variables(self, start: Checkpoint) -> None:
        for group, variables in self._variables().items():
            # Only float16 has a loss scale, and the run may have come from another machine.
            if group != "loss_scale" or len(variables) == start.count(group):
                start.restore(group, variables)
        self._best.values = list(start.arrays("best"))
        start.close()

    def _variables(self) -> dict[str, Sequence[keras.Variable]]:
        """The model's include the states of its random generators, and adapters as they are."""
        inner = inner_optimizer(self.model.optimizer).variables
        known = set(map(id, inner))
        scale = [each for each in self.model.optimizer.variables if id(each) not in known]
        return {"model": self.model.variables, "optimizer": inner, "loss_scale": scale}
