"""What a run of a task's `fit` is to do: the task's defaults, and the caller's choices."""

import dataclasses
import math
import random
from collections.abc import Mapping
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import batch_factor, has_gpu
from keras_transformer_blocks.backend.loops import has_fixed_shapes
from keras_transformer_blocks.backend.strategies import row_shards
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.choices import OPTIMIZERS
from keras_transformer_blocks.data.batches.batching import LEAST_SAVING, Batching
from keras_transformer_blocks.errors import invalid, spelled
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.base import BaseModel, pace_of
from keras_transformer_blocks.text.vocabulary import GROWTH
from keras_transformer_blocks.training import optimizers

_DEFAULT_MINUTES = 10.0
# A timed run validates after each pass over the data, but within these numbers of steps.
_FEWEST_STEPS, _MOST_STEPS = 50, 500
_RARER_ON_GPU = 10  # whose pass may take less time than a validation and a checkpoint
_ENDLESS = 10**9
# Muon and rising dropout were tuned at this width. Muon's share of a step grows with the width.
_WIDEST_TUNED = 128
_MOST_TOKENS_FOR_ADVERSARY = 2_000_000  # With more, a run seldom repeats them enough to need one.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A task's defaults for training."""

    max_length: int = 256
    vocabulary_growth: float = GROWTH
    batch_tokens: int = 2048
    fine_tuning_batch_tokens: int = 768  # a short run needs many steps more than large ones
    rate_factor: float = 1.0  # times the rate that suits the model's width
    decay_passes: float | None = None  # weight decay forgets in so many passes over the data
    prefers_muon: bool = False
    has_rising_dropout: bool = False  # in a task from `from_examples` that was given no `dropout`
    adversary: float | None = None  # the size of its shifts, which take the place of dropout
    most_passes: int | None = None  # when neither minutes nor epochs are given
    monitor: str = "val_loss"  # the others are better when higher
    compares_rows: bool = False  # in its loss, so that a batch cannot be split

    def check(self, choices: dict[str, Any]) -> None:
        if self.compares_rows and choices.get("accumulate", 1) > 1:
            raise invalid(
                "accumulate",
                "cannot split a batch whose texts are told apart from each other. Raise "
                f"{spelled('batch_tokens')} instead.",
            )

    def rate(self, model: BaseModel, optimizer: str) -> float:
        pace, uses_muon = pace_of(model), optimizer == "muon" and self.prefers_muon
        return self.rate_factor * (pace.muon_rate if uses_muon else pace.peak_rate)

    def for_model(self, model: BaseModel) -> "Recipe":
        if model.fine_tuning_rate is None and model.hidden_dim <= _WIDEST_TUNED:
            return self
        plain = dataclasses.replace(self, prefers_muon=False, has_rising_dropout=False)
        if model.fine_tuning_rate is None:
            return plain
        tokens = self.fine_tuning_batch_tokens
        return dataclasses.replace(plain, batch_tokens=tokens, rate_factor=1.0, decay_passes=None)


def batching_here(tokens: int, shuffle: bool, seed: int, parts: int = 1) -> Batching:
    return Batching(tokens, shuffle, seed, parts, row_shards(), has_fixed_shapes())


def least_saving(model: BaseModel) -> int:
    """In a wider model, attention is less of a step. On a GPU, compiling is more of a run."""
    return LEAST_SAVING * max(model.hidden_dim // _WIDEST_TUNED, 1) * batch_factor()


def seed_for_batches(model: BaseModel) -> int:
    return workers_of(model).from_chief(random.randrange(2**31))


def _checked_class_weight(name: str, value: Any) -> dict[str, float] | str:
    if isinstance(value, str) and value == "balanced":
        return value
    if not isinstance(value, Mapping):
        raise invalid(name, f'must give labels their weights, or be "balanced"; got {value!r:.60}.')
    return {str(label): checks.check_positive(name, weight) for label, weight in value.items()}


def checked_choices(given: dict[str, Any]) -> dict[str, Any]:
    """Those of a `Plan`'s fields that are not None."""
    check = {
        "minutes": checks.check_positive,
        "learning_rate": checks.check_positive,
        "adversary": checks.check_positive,
        **dict.fromkeys(("replaces_tokens", "turns_pairs"), lambda name, value: bool(value)),
        "class_weight": _checked_class_weight,
        "optimizer": lambda name, value: checks.check_choice(name, value, OPTIMIZERS),
        "seed": lambda name, value: checks.check_count(name, value, minimum=0),
    }
    choices = {
        name: check.get(name, checks.check_count)(name, value)
        for name, value in given.items()
        if value is not None
    }
    if {"minutes", "epochs"} <= choices.keys():
        raise invalid("minutes", f"and {spelled('epochs')} are two lengths. Give one, not both.")
    return choices


@dataclasses.dataclass(frozen=True)
class Plan:
    optimizer: str
    learning_rate: float
    batch_tokens: int
    accumulate: int
    seed: int
    minutes: float | None = None
    epochs: int | None = None
    least_saving: int = LEAST_SAVING  # as in a checkpoint that has none
    class_weight: dict[str, float] | str | None = None
    adversary: float | None = None
    # For a task whose dropout rises. A checkpoint that has neither gets neither.
    replaces_tokens: bool = False
    turns_pairs: bool = False

    @classmethod
    def new(cls, choices: dict[str, Any], recipe: Recipe, model: BaseModel, tokens: int) -> "Plan":
        """`tokens` are those of one side of a pass."""
        usual = "muon" if recipe.prefers_muon and optimizers.has_scaled_muon() else "adamw"
        # A GPU gets larger batches, as far as a pass keeps enough steps.
        factor = min(batch_factor(), max(tokens // (recipe.batch_tokens * _FEWEST_STEPS), 1))
        factor = 1 if "batch_tokens" in choices else factor
        rate = recipe.rate(model, choices.get("optimizer", usual))
        rate = optimizers.rate_for_larger_batch(rate, factor)
        plan = cls(usual, rate, recipe.batch_tokens * factor, 1, seed_for_batches(model))
        return dataclasses.replace(
            plan,
            **choices,
            least_saving=least_saving(model),
            adversary=recipe.adversary if tokens <= _MOST_TOKENS_FOR_ADVERSARY else None,
            replaces_tokens=recipe.has_rising_dropout,
            turns_pairs=recipe.has_rising_dropout,
        )

    @property
    def batching(self) -> Batching:
        batching = batching_here(self.batch_tokens, True, self.seed, self.accumulate)
        return batching._replace(least_saving=self.least_saving)

    @property
    def time_limit(self) -> float | None:
        return None if self.epochs else self.minutes or _DEFAULT_MINUTES

    def rounds(self, recipe: Recipe, steps_per_pass: int) -> tuple[int, int]:
        """The most rounds, each of which ends with a validation, and the steps of one."""
        if self.epochs is not None:
            return self.epochs, steps_per_pass
        at_least = max(steps_per_pass, _FEWEST_STEPS)
        steps = min(at_least, _MOST_STEPS)
        if self.minutes is None and recipe.most_passes is not None:
            return math.ceil(recipe.most_passes * at_least / steps), steps
        return _ENDLESS, steps * (_RARER_ON_GPU if has_gpu() else 1)

    def new_optimizer(
        self, recipe: Recipe, model: BaseModel, steps_per_pass: int
    ) -> keras.Optimizer:
        decay, passes = pace_of(model).weight_decay, recipe.decay_passes
        if passes is not None:
            decay = optimizers.weight_decay_over(passes * steps_per_pass, self.learning_rate)
        return optimizers.named_optimizer(
            self.optimizer, self.learning_rate, decay, spares_norms=passes is not None
        )
