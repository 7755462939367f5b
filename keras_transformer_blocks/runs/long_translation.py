"""What a new translator's batches get, beside rising dropout, where a run repeats them often."""

from typing import Any

import numpy as np

from keras_transformer_blocks.data.batches.augmenting import in_both_directions, with_random_tokens
from keras_transformer_blocks.data.batches.batching import Batch, Batches
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.training.rising_dropout import Rise
from keras_transformer_blocks.training.schedules import BudgetScheduler

# Of dropout. Below these rates, a model still has more to learn than to forget.
_RATE_BEFORE_REPLACING, _FINAL_RATE_FOR_BOTH_DIRECTIONS = 0.08, 0.12
_REPLACED = 0.75  # of the rate above that
_SHARE_IN_BOTH_DIRECTIONS = 1 / 3  # of the run
_STEPS_THAT_SHOW_SPEED = 50


def expected_steps(plan: Plan, steps_per_pass: int, schedule: BudgetScheduler) -> float:
    """0 until a timed run has shown its speed."""
    if plan.time_limit is None:
        return (plan.epochs or 0) * steps_per_pass
    if schedule.steps < _STEPS_THAT_SHOW_SPEED or not schedule.seconds:
        return 0
    return schedule.steps * 60 * plan.time_limit / schedule.seconds


def augmented(
    batches: Batches, model: Any, plan: Plan, rise: Rise, schedule: BudgetScheduler
) -> Batches:
    """In a timed run, the clock decides when pairs are turned. Workers may differ by a step."""
    pieces = range(model.end_id + 1, model.vocabulary_size)  # after the special ids
    may_turn = plan.turns_pairs and rise.at_start == 0

    def change(batch: Batch, step: int, rng: np.random.Generator) -> Batch:
        steps = expected_steps(plan, batches.per_pass, schedule)
        is_long = rise.rate(steps) >= _FINAL_RATE_FOR_BOTH_DIRECTIONS
        if may_turn and is_long and step < steps * _SHARE_IN_BOTH_DIRECTIONS:
            batch = in_both_directions(batch, rng, model.start_id, model.padding_id)
        share = _REPLACED * (rise.rate(step) - _RATE_BEFORE_REPLACING)
        if plan.replaces_tokens and share > 0:
            batch = with_random_tokens(batch, rng, share, pieces)
        return batch

    return batches._replace(change=change)
