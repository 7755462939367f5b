"""Learning-rate schedules: the paper's, and one that is fitted to the length of a run."""

import time
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable

_DECAY_SHARE = 0.7
_LONGEST_WARMUP_SHARE = 0.2


@serializable
class PaperSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`hidden_dim^-0.5 * min(step^-0.5, step * warmup_steps^-1.5)`, with steps counted from 1.

    Example:
        >>> schedule = ktb.training.PaperSchedule(hidden_dim=512, warmup_steps=4000)
        >>> optimizer = keras.optimizers.Adam(schedule, beta_2=0.98, epsilon=1e-9)
        >>> round(float(schedule(3999)), 5)
        0.0007
    """

    def __init__(self, hidden_dim: int, warmup_steps: int = 4000) -> None:
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        self.warmup_steps = checks.check_count("warmup_steps", warmup_steps)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32") + 1  # Keras counts from 0
        return self.hidden_dim**-0.5 * ops.minimum(ops.rsqrt(step), step * self.warmup_steps**-1.5)

    def get_config(self) -> dict[str, Any]:
        return {"hidden_dim": self.hidden_dim, "warmup_steps": self.warmup_steps}


class BudgetScheduler(keras.callbacks.Callback):
    """Warms the learning rate up, holds it, and takes it to zero over the last 70% of the run.

    The peak is the optimizer's own rate, which is put back when `fit()` ends.

    Args:
        minutes: Stop after this long, if the epochs of `fit()` have not ended sooner. The clock
            starts after the first step, which compiles the model. By default the run is the
            epochs that `fit()` was given.
        warmup_steps: Length of the warm-up. It takes at most a fifth of the run.

    Example:
        >>> schedule = ktb.training.BudgetScheduler(minutes=10)
        >>> model.fit(dataset, epochs=1000, callbacks=[schedule])  # doctest: +SKIP
    """

    compiling_steps = 1  # at the start, and off the clock

    def __init__(self, minutes: float | None = None, *, warmup_steps: int = 200) -> None:
        super().__init__()
        self.minutes = None if minutes is None else checks.check_positive("minutes", minutes)
        self.warmup_steps = checks.check_count("warmup_steps", warmup_steps)

    def on_train_begin(self, logs: Any = None) -> None:
        if not isinstance(self.model.optimizer.learning_rate, keras.Variable):
            raise UsageError(
                "BudgetScheduler sets the learning rate, so the optimizer needs a number as its "
                "`learning_rate`, not a schedule."
            )
        if self.minutes is None and not self.params["steps"]:
            raise UsageError(
                "BudgetScheduler cannot tell how long this dataset is. Give it `minutes`, or give "
                "`fit()` a `steps_per_epoch`."
            )
        self._peak = float(ops.convert_to_numpy(self.model.optimizer.learning_rate))
        self.first_epoch: int | None = None
        self._started: float | None = None
        self.steps = self._steps_before_epoch = 0
        self.seconds = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.first_epoch is None:
            self.first_epoch = epoch
        self._steps_before_epoch = self.steps

    @property
    def progress(self) -> float:
        """The share of the run that is over, from 0 to 1."""
        by_steps = by_time = 0.0
        if self.params["steps"]:
            epochs = self.params["epochs"] - (self.first_epoch or 0)
            by_steps = self.steps / (epochs * self.params["steps"])
        if self.minutes is not None:
            by_time = self.seconds / (60 * self.minutes)
        return min(max(by_steps, by_time), 1.0)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        progress = self.progress
        warmup = max((self.steps + 1) / self.warmup_steps, progress / _LONGEST_WARMUP_SHARE)
        decay = (1 - progress) / _DECAY_SHARE
        self.model.optimizer.learning_rate.assign(self._peak * min(warmup, 1.0, decay))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps = self._steps_before_epoch + batch + 1
        if self._started is None or self.steps <= self.compiling_steps:
            self._started = time.monotonic() - self.seconds
        else:  # workers need one clock, to set one rate and to stop at one step
            workers = workers_of(self.model)
            self.seconds = float(workers.sum(time.monotonic() - self._started)) / workers.count
        if self.minutes is not None and self.progress >= 1:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        self.model.optimizer.learning_rate = self._peak
