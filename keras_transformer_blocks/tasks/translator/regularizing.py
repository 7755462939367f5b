"""What keeps a small new translator from learning its pairs by heart.

On new data, dropout only slows learning. It pays once a model could learn that data by heart. So it
rises with the root of the `exposure`: the passes, each of which counts for more the more weights
there are for each token. Random tokens and swapped pairs follow that rate.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.strategies import iterations_of
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.data.batches.augmenting import in_both_directions, with_random_tokens
from keras_transformer_blocks.data.batches.batching import Batch, Batches
from keras_transformer_blocks.models.base import dropouts_of
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.training.schedules import BudgetScheduler

_HIGHEST_RATE = 0.3
_FIRST_RATE = 0.022  # after one pass, with as many weights as the corpus has tokens
# Below these rates, a model still has more to learn than to forget.
_RATE_BEFORE_REPLACING, _FINAL_RATE_FOR_BOTH_DIRECTIONS = 0.08, 0.12
_REPLACED = 0.75  # of the rate above that
_SHARE_IN_BOTH_DIRECTIONS = 1 / 3  # of the run
_STEPS_THAT_SHOW_SPEED = 50


def first_state() -> dict[str, Any]:
    """Checkpoints hold these keys. The last two default to False for older ones."""
    return {"exposure": 0.0, "replaces_tokens": True, "turns_pairs": True}


@contextlib.contextmanager
def with_rising_dropout(trainer: Trainer) -> Iterator[None]:
    """Around a run whose `state.extras` are as `first_state`, or as an earlier run left them.

    A step computes the rate from the optimizer's count, and so needs nothing from the host.
    """
    model, plan, extras = trainer.model, trainer.plan, trainer.state.extras
    per_pass, tokens = trainer.batches.per_pass, plan.batch_tokens * plan.accumulate
    a_step = math.sqrt(model.count_params() / (per_pass * tokens)) / per_pass
    at_start = round(extras["exposure"] - trainer.state.steps * a_step, 9)  # the same if resumed
    before = trainer.start.plan if trainer.start else plan
    if at_start or (before.epochs, before.time_limit) != (plan.epochs, plan.time_limit):
        extras["turns_pairs"] = False  # that is for the start of a model's first run

    def rate_after(steps: float) -> float:
        return min(_FIRST_RATE * math.sqrt(at_start + steps * a_step), _HIGHEST_RATE)

    def rate_in_step() -> Tensor:
        exposure = at_start + ops.cast(iterations_of(model.optimizer), "float32") * a_step
        return ops.minimum(_FIRST_RATE * ops.sqrt(exposure), _HIGHEST_RATE)

    def after_step(batch: int, logs: object) -> None:
        extras["exposure"] = at_start + trainer.schedule.steps * a_step

    trainer.callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=after_step))
    trainer.batches = augmented(trainer, rate_after)
    for layer in (layers := dropouts_of(model)):
        layer.scheduled_rate = rate_in_step
    try:
        yield
    finally:
        for layer in layers:
            layer.scheduled_rate = None


def augmented(trainer: Trainer, rate_after: Callable[[float], float]) -> Batches:
    """In a timed run, the clock decides when pairs are swapped. Workers may differ by a step."""
    model, batches, extras = trainer.model, trainer.batches, trainer.state.extras
    pieces = range(model.end_id + 1, model.vocabulary_size)  # after the special ids

    def change(batch: Batch, step: int, rng: np.random.Generator) -> Batch:
        steps = expected_steps(trainer.plan, batches.per_pass, trainer.schedule)
        is_long = rate_after(steps) >= _FINAL_RATE_FOR_BOTH_DIRECTIONS
        if extras.get("turns_pairs") and is_long and step < steps * _SHARE_IN_BOTH_DIRECTIONS:
            batch = in_both_directions(batch, rng, model.start_id, model.padding_id)
        share = _REPLACED * (rate_after(step) - _RATE_BEFORE_REPLACING)
        if extras.get("replaces_tokens") and share > 0:
            batch = with_random_tokens(batch, rng, share, pieces)
        return batch

    return batches._replace(change=change)


def expected_steps(plan: Plan, steps_per_pass: int, schedule: BudgetScheduler) -> float:
    """0 until a timed run has shown its speed."""
    if plan.time_limit is None:
        return (plan.epochs or 0) * steps_per_pass
    if schedule.steps < _STEPS_THAT_SHOW_SPEED or not schedule.seconds:
        return 0
    return schedule.steps * 60 * plan.time_limit / schedule.seconds
