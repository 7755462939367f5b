"""A run's callbacks, as `fit()` gets them."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.training.schedules import BudgetScheduler

_STEPS_UNWATCHED = 8  # on a GPU
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class RunCallbacks(keras.callbacks.CallbackList):
    """They see one run, though a round that was broken off takes a `fit()` of its own.

    To read a step's loss, the host has to wait for the device, which then waits for the host. So on
    a GPU they see only every eighth step, unless one of `users` watches steps. Keras's own
    `steps_per_execution` would need batches of one shape, and epochs that it divides.
    """

    def __init__(
        self,
        callbacks: Sequence[keras.callbacks.Callback],
        schedule: BudgetScheduler,
        users: Sequence[keras.callbacks.Callback],
        model: keras.Model,
        rounds: int,
        steps: int,
    ) -> None:
        super().__init__(list(callbacks), model=model, epochs=rounds, steps=steps, verbose=0)
        self._schedule, self.steps_in_epoch = schedule, steps
        self._apart = _STEPS_UNWATCHED if has_gpu() and not any(map(_watches_steps, users)) else 1

    def begin(self) -> None:
        super().on_train_begin()

    def end(self, logs: Any) -> None:
        super().on_train_end(logs)

    def on_train_begin(self, logs: Any = None) -> None:
        pass

    on_train_end = on_train_begin

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._before_epoch, self._was_seen = self._schedule.steps, True
        super().on_epoch_begin(epoch, logs)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._was_seen:
            super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step, is_last = self._before_epoch + batch + 1, batch + 1 == self.steps_in_epoch
        self._was_seen = is_last or step < self._apart or step % self._apart == 0
        if self._was_seen:
            _ = self.model  # on JAX that gives the weights back, so that a callback can predict
            super().on_train_batch_end(batch, logs)


def _watches_steps(callback: keras.callbacks.Callback) -> bool:
    hooks = {name: getattr(getattr(callback, name), "__func__", None) for name in _BATCH_HOOKS}
    return any(hook is not getattr(keras.callbacks.Callback, name) for name, hook in hooks.items())
