"""A run's settings: a task's defaults, and the caller's choices."""

import dataclasses
import math
import random
from collections.abc import Mapping
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import batch_factor, has_gpu
from keras_transformer_blocks.backend.loops import has_fixed_shapes
from keras_transformer_blocks.backend.strategies import devices_of, row_shards
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.choices import OPTIMIZERS
from keras_transformer_blocks.data.batches.batching import LEAST_SAVING, Batching
from keras_transformer_blocks.errors import invalid, spelled, warn
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.base import BaseModel, optimizer_defaults_of
from keras_transformer_blocks.training import optimizers

_DEFAULT_MINUTES = 10.0
# A timed run validates after each pass over the data, but within these numbers of steps.
_FEWEST_STEPS, _MOST_STEPS = 50, 500
_RARER_ON_GPU = 10  # whose pass may take less time than a validation and a checkpoint
_ENDLESS = 10**9
_WIDEST_TUNED = 128  # Muon was tuned at this width, and its share of a step grows with the width.

# The fields of a plan that a caller may choose. A resumed run may change only the first three.
CHANGEABLE = ("minutes", "epochs", "learning_rate")
CHOICES = (*CHANGEABLE, "optimizer", "batch_tokens", "accumulate", "seed", "class_weight")
STORED = (*CHOICES, "least_saving")  # in a checkpoint


@dataclasses.dataclass(frozen=True)
class Plan:
    """A task has one with its defaults. `for_model` and then `completed` make a run's from it."""

    minutes: float | None = None
    epochs: int | None = None
    learning_rate: float = 0.0
    optimizer: str = "adamw"
    batch_tokens: int = 2048
    accumulate: int = 1
    seed: int = 0
    class_weight: dict[str, float] | str | None = None
    least_saving: int = LEAST_SAVING

    fine_tuning_batch_tokens: int = 768  # a short run needs many steps more than large ones
    rate_factor: float = 1.0  # times the rate that suits the model's width
    decay_passes: float | None = None  # weight decay forgets in so many passes over the data
    most_passes: int | None = None  # when neither minutes nor epochs are given
    prefers_muon: bool = False
    compares_rows: bool = False  # in its loss, so that a batch cannot be split
    has_classes: bool = False  # which `class_weight` can weigh

    def check(self, choices: Mapping[str, Any]) -> None:
        """Refuse the choices that this task cannot take."""
        if "class_weight" in choices and not self.has_classes:
            raise invalid("class_weight", "is for classes and tags, and this task has neither.")
        if self.compares_rows and choices.get("accumulate", 1) > 1:
            raise invalid(
                "accumulate",
                "does not work with a contrastive loss, which compares all texts of a batch. Raise "
                f"{spelled('batch_tokens')} instead.",
            )

    def for_model(self, model: BaseModel) -> "Plan":
        """The defaults for this model. A wide or a trained one has others than a small new one."""
        plan = dataclasses.replace(
            self,
            prefers_muon=self.prefers_muon and is_small_and_new(model),
            # In a wider model, attention is less of a step. On a GPU, compiling is more of a run.
            least_saving=LEAST_SAVING * max(model.hidden_dim // _WIDEST_TUNED, 1) * batch_factor(),
        )
        if model.fine_tuning_rate is None:
            return plan
        tokens = self.fine_tuning_batch_tokens
        return dataclasses.replace(plan, batch_tokens=tokens, rate_factor=1.0, decay_passes=None)

    def completed(self, choices: Mapping[str, Any], model: BaseModel, tokens: int) -> "Plan":
        """With the caller's choices, and all else that a new run needs.

        `tokens` are those of one side of an epoch. The batch is larger on a GPU and grows with the
        devices, as far as an epoch keeps enough steps. The rate grows only as on one device, since
        a rate that is too high ends a run.
        """
        devices, most = devices_of(model), max(tokens // (self.batch_tokens * _FEWEST_STEPS), 1)
        factor = 1 if "batch_tokens" in choices else min(batch_factor() * devices, most)
        if devices > 1 and most <= batch_factor() and has_gpu() and "batch_tokens" not in choices:
            warn(
                f"With so few examples, {devices} GPUs share the batch of one, and one alone may "
                "be faster. Choose it with CUDA_VISIBLE_DEVICES=0."
            )
        usual = "muon" if self.prefers_muon and optimizers.has_scaled_muon() else "adamw"
        plan = dataclasses.replace(self, optimizer=choices.get("optimizer", usual))
        rate = optimizers.rate_for_larger_batch(plan.usual_rate(model), min(factor, batch_factor()))
        plan = dataclasses.replace(
            plan,
            learning_rate=rate,
            batch_tokens=self.batch_tokens * factor,
            seed=random_seed(model),
        )
        return dataclasses.replace(plan, **choices)

    def usual_rate(self, model: BaseModel) -> float:
        own = optimizer_defaults_of(model)
        uses_muon = self.optimizer == "muon" and self.prefers_muon
        return self.rate_factor * (own.muon_rate if uses_muon else own.peak_rate)

    @property
    def batching(self) -> Batching:
        devices = (row_shards(), has_fixed_shapes(), self.least_saving)
        return Batching(self.batch_tokens, True, self.seed, self.accumulate, *devices)

    @property
    def validation_batching(self) -> Batching:
        return self.batching._replace(shuffle=False, seed=0, parts=1)

    @property
    def time_limit(self) -> float | None:
        return None if self.epochs else self.minutes or _DEFAULT_MINUTES

    def rounds(self, steps_per_pass: int) -> tuple[int, int]:
        """The most rounds, each of which ends with a validation, and the steps of one."""
        if self.epochs is not None:
            return self.epochs, steps_per_pass
        at_least = max(steps_per_pass, _FEWEST_STEPS)
        steps = min(at_least, _MOST_STEPS)
        if self.minutes is None and self.most_passes is not None:
            return math.ceil(self.most_passes * at_least / steps), steps
        return _ENDLESS, steps * (_RARER_ON_GPU if has_gpu() else 1)

    def new_optimizer(self, model: BaseModel, steps_per_pass: int) -> keras.Optimizer:
        decay, passes = optimizer_defaults_of(model).weight_decay, self.decay_passes
        if passes is not None:
            decay = optimizers.weight_decay_over(passes * steps_per_pass, self.learning_rate)
        return optimizers.named_optimizer(
            self.optimizer, self.learning_rate, decay, spares_norms=passes is not None
        )


def is_small_and_new(model: BaseModel) -> bool:
    """True for the models on which the recipes for training from scratch were tuned."""
    return model.fine_tuning_rate is None and model.hidden_dim <= _WIDEST_TUNED


def random_seed(model: BaseModel) -> int:
    """The same one on all workers."""
    return workers_of(model).from_chief(random.randrange(2**31))


def checked_choices(**given: Any) -> dict[str, Any]:
    """Those of a plan's fields that are not None."""
    check = {
        "minutes": checks.check_positive,
        "learning_rate": checks.check_positive,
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
        raise invalid(
            "minutes", f"and {spelled('epochs')} both set the length. Give one, not both."
        )
    return choices


def _checked_class_weight(name: str, value: Any) -> dict[str, float] | str:
    if isinstance(value, str) and value == "balanced":
        return value
    if not isinstance(value, Mapping):
        raise invalid(name, f'must give labels their weights, or be "balanced"; got {value!r:.60}.')
    return {str(label): checks.check_positive(name, weight) for label, weight in value.items()}
