"""The recipe behind a task's `fit`: plain `compile()` and `fit()`, with fitting callbacks."""

import contextlib
import dataclasses
import math
import warnings

import keras
import numpy as np
import tensorflow as tf

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.text.vocabulary import GROWTH
from keras_transformer_blocks.training import optimizers
from keras_transformer_blocks.training.progress import ProgressBar
from keras_transformer_blocks.training.rising_dropout import RisingDropout
from keras_transformer_blocks.training.schedules import BudgetSchedule

DEFAULT_MINUTES = 10.0
# A timed run validates after each pass over the data, but within these numbers of steps.
_FEWEST_STEPS, _MOST_STEPS = 50, 500
_ENDLESS = 10**9
# Muon and rising dropout were tuned at this width. Muon's share of a step grows with the width.
_WIDEST_TUNED = 128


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
    most_passes: int | None = None  # when neither minutes nor epochs are given
    monitor: str = "val_loss"  # the others are better when higher

    def for_model(self, model: BaseModel) -> "Recipe":
        if model.fine_tuning_rate is None and model.hidden_dim <= _WIDEST_TUNED:
            return self
        plain = dataclasses.replace(self, prefers_muon=False, has_rising_dropout=False)
        if model.fine_tuning_rate is None:
            return plain
        tokens = self.fine_tuning_batch_tokens
        return dataclasses.replace(plain, batch_tokens=tokens, rate_factor=1.0, decay_passes=None)


class _KeepBestWeights(keras.callbacks.Callback):
    """Ends the run with the weights that validated best, and stops it at a NaN."""

    def __init__(self, monitor: str) -> None:
        super().__init__()
        self.monitor = monitor

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self.best_loss = math.inf
        self.best_weights: list[np.ndarray] | None = None
        self.diverged = False

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            self.diverged = self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        value = logs.get(self.monitor, 0.0)  # at a tie, or without validation, the latest wins
        loss = value if self.monitor == "val_loss" else -value
        if loss <= self.best_loss and not self.diverged:
            self.best_loss = loss
            self.best_weights = [weight.numpy() for weight in self.model.trainable_weights]

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        if self.best_weights is not None:
            for weight, best in zip(self.model.trainable_weights, self.best_weights, strict=True):
                weight.assign(best)


def fit_to_budget(
    model: BaseModel,
    training: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    recipe: Recipe,
    *,
    minutes: float | None,
    epochs: int | None,
    optimizer: str | None,
    learning_rate: float | None,
    batch_tokens: int,
    rising_dropout: RisingDropout | None,
    callbacks: list[keras.callbacks.Callback],
    verbose: bool,
) -> keras.callbacks.History:
    if minutes is not None and epochs is not None:
        raise ValueError("Give `minutes` or `epochs`, not both.")
    pace, recipe = model._pace(), recipe.for_model(model)
    if optimizer is None:
        optimizer = "muon" if recipe.prefers_muon and optimizers.has_scaled_muon() else "adamw"
    if learning_rate is None:
        peak = pace.muon_rate if optimizer == "muon" and recipe.prefers_muon else pace.peak_rate
        learning_rate = recipe.rate_factor * peak
    learning_rate = checks.check_positive("learning_rate", learning_rate)
    steps_per_pass, decay = len(training), pace.weight_decay
    if recipe.decay_passes is not None:
        decay = optimizers.weight_decay_over(recipe.decay_passes * steps_per_pass, learning_rate)
    if epochs is None:
        steps, rounds = int(np.clip(steps_per_pass, _FEWEST_STEPS, _MOST_STEPS)), _ENDLESS
        if minutes is None and recipe.most_passes is not None:
            rounds = math.ceil(recipe.most_passes * max(steps_per_pass, _FEWEST_STEPS) / steps)
        minutes = DEFAULT_MINUTES if minutes is None else minutes
        training, length = training.repeat(), {"epochs": rounds, "steps_per_epoch": steps}
    else:
        length = {"epochs": checks.check_count("epochs", epochs)}

    schedule = BudgetSchedule(minutes, warmup_steps=pace.warmup_steps)
    keep_best = _KeepBestWeights(recipe.monitor)
    progress = [ProgressBar(schedule, steps_per_pass)] if verbose else []
    spares_norms = recipe.decay_passes is not None
    model.compile(optimizers.named_optimizer(optimizer, learning_rate, decay, spares_norms))
    with contextlib.ExitStack() as stack:
        if rising_dropout is not None:
            rising = stack.enter_context(rising_dropout.during_fit(steps_per_pass, batch_tokens))
            callbacks = [rising, *callbacks]
        history = model.fit(
            training,
            validation_data=validation,
            callbacks=[schedule, *callbacks, keep_best, *progress],
            shuffle=False,  # the dataset does
            verbose=0,
            **length,
        )
    if keep_best.diverged:
        _report_divergence(learning_rate, recovered=keep_best.best_weights is not None)
    return history


def _report_divergence(learning_rate: float, recovered: bool) -> None:
    message = (
        f"Training stopped: the loss is not finite. Use a learning rate below {learning_rate:g}."
    )
    if not recovered:
        raise FloatingPointError(message)
    warnings.warn(f"{message} The best weights up to then are kept.", stacklevel=4)
