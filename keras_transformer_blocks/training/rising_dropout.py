"""Dropout that grows as a run repeats its data."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend.strategies import iterations_of
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.training.schedules import BudgetScheduler

_HIGHEST_RATE = 0.3
# After one pass, with as many weights as the corpus has tokens.
_FIRST_RATE = 0.022


class Rise(NamedTuple):
    """The exposure in one run."""

    at_start: float
    a_step: float

    def rate(self, steps: float) -> float:
        return min(_FIRST_RATE * math.sqrt(self.at_start + steps * self.a_step), _HIGHEST_RATE)


class RisingDropout:
    """On new data dropout only slows learning. It pays once a model could learn that data by heart.

    So the rate grows with the root of the passes, each of which counts for more the more weights
    there are for each token. A later run goes on from where the last one ended.
    """

    def __init__(self, model: keras.Model, layers: Sequence[Dropout]) -> None:
        self._model, self._layers = model, layers
        self.exposure = 0.0

    def rise(self, steps_per_pass: int, batch_tokens: int, steps: int) -> Rise:
        """For a run that has had so many `steps`."""
        weights_a_token = self._model.count_params() / (steps_per_pass * batch_tokens)
        a_step = math.sqrt(weights_a_token) / steps_per_pass
        return Rise(round(self.exposure - steps * a_step, 9), a_step)  # the same in a resumed run

    @contextlib.contextmanager
    def during_fit(
        self, rise: Rise, schedule: BudgetScheduler
    ) -> Iterator[keras.callbacks.Callback]:
        """The callback for the newly compiled model, whose step must be traced anew afterwards.

        The step computes the rate from the optimizer's count, and so needs nothing from the host.
        """
        (at_start, a_step), optimizer = rise, self._model.optimizer

        def rate() -> Tensor:
            exposure = at_start + ops.cast(iterations_of(optimizer), "float32") * a_step
            return ops.minimum(_FIRST_RATE * ops.sqrt(exposure), _HIGHEST_RATE)

        def after_step(batch: int, logs: object) -> None:
            self.exposure = at_start + schedule.steps * a_step

        for layer in self._layers:
            layer.scheduled_rate = rate
        try:
            yield keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
        finally:
            for layer in self._layers:
                layer.scheduled_rate = None
