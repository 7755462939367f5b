"""A run of a task's `fit`: plain `compile()` and `fit()`, from the start or from a checkpoint."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer_blocks.data.batching import Batches
from keras_transformer_blocks.models.base import BaseModel, pace_of
from keras_transformer_blocks.models.composed import can_split_batches
from keras_transformer_blocks.tasks.best_weights import BestWeights
from keras_transformer_blocks.tasks.checkpoint import Checkpoint
from keras_transformer_blocks.tasks.recipe import Plan, Recipe
from keras_transformer_blocks.training.optimizers import inner_optimizer
from keras_transformer_blocks.training.progress import ProgressBar
from keras_transformer_blocks.training.recorder import Recorder
from keras_transformer_blocks.training.rising_dropout import RisingDropout
from keras_transformer_blocks.training.schedules import BudgetScheduler

Callbacks = Sequence[keras.callbacks.Callback]


class _AcrossFits(keras.callbacks.CallbackList):
    """Keras starts only at a whole epoch, so a broken one takes a `fit()` of its own.

    The callbacks see one run all the same.
    """

    def begin(self) -> None:
        super().on_train_begin()

    def end(self, logs: Any) -> None:
        super().on_train_end(logs)

    def on_train_begin(self, logs: Any = None) -> None:
        pass

    def on_train_end(self, logs: Any = None) -> None:
        pass


class Fitting(keras.callbacks.Callback):
    """Keras's epochs are called rounds here, because a timed run's are not passes over the data."""

    def __init__(
        self,
        batches: Batches,
        validation: tf.data.Dataset | None,
        plan: Plan,
        recipe: Recipe,
        model: BaseModel,
        rising_dropout: RisingDropout | None,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self._batches, self._validation, self._plan = batches, validation, plan
        self._recipe, self._rising_dropout = recipe, rising_dropout
        self._most_rounds, self._round_steps = plan.rounds(recipe, batches.per_pass)
        self._schedule = BudgetScheduler(plan.time_limit, warmup_steps=pace_of(model).warmup_steps)
        self._schedule._compiling_steps = batches.shapes or 1
        self._history = keras.callbacks.History()
        self.recorder = Recorder(self._schedule)
        self._best = BestWeights(recipe.monitor, plan.learning_rate)
        self._rounds = self._validated_steps = 0
        self._loss = 0.0

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        self._loss = float(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._rounds, self._validated_steps = epoch + 1, self._schedule._steps

    def run(
        self, callbacks: Callbacks, saving: Callbacks, start: Checkpoint | None, verbose: bool
    ) -> keras.callbacks.History:
        """Those for `saving` come last, when all the state of a step or a round is in place."""
        model, bar = self.model, ProgressBar(self._schedule, self._batches.per_pass)
        model.compile(self._plan.new_optimizer(self._recipe, model, self._batches.per_pass))
        model.optimizer.build(model.trainable_variables)
        with self._step_options() as own:
            keeping = [self._best, self._history, self.recorder, self]
            ending = [*keeping, *([bar] if verbose else []), *saving]
            every = _AcrossFits(
                [self._schedule, *own, *callbacks, *ending],
                model=model,
                epochs=self._most_rounds,
                steps=self._round_steps,
                verbose=0,
            )
            every.begin()
            if start is not None:
                self._go_on_from(start.record["position"])
                if verbose:
                    bar.say(self._resumption())
                self._restore_variables(start)
            self._fit_the_rest(every)
            every.end({name: values[-1] for name, values in self._history.history.items()})
        model.history = self._history
        return self._history

    @contextlib.contextmanager
    def _step_options(self) -> Iterator[Callbacks]:
        model, plan = self.model, self._plan
        if plan.accumulate > 1 and not can_split_batches(model):
            raise ValueError("`accumulate` cannot split the loss that this model computes itself.")
        model._batch_parts = plan.accumulate
        try:
            if self._rising_dropout is None:
                yield []
            else:
                tokens = plan.batch_tokens * plan.accumulate
                with self._rising_dropout.during_fit(self._batches.per_pass, tokens) as rising:
                    yield [rising]
        finally:
            model._batch_parts = 1
            model.make_train_function(force=True)  # the traced one has these options in it

    def _fit_the_rest(self, callbacks: _AcrossFits) -> None:
        def fit(last_round: int, steps: int) -> None:
            self.model.fit(
                self._batches.from_step(self._schedule._steps),
                initial_epoch=self._rounds,
                epochs=last_round,
                steps_per_epoch=steps,
                validation_data=self._validation,
                callbacks=callbacks,
                shuffle=False,  # the dataset does
                verbose=0,
            )

        self.model.stop_training = False
        if done := self._schedule._steps - self._validated_steps:
            if done < self._round_steps and not self._is_over:
                fit(self._rounds + 1, self._round_steps - done)
            else:
                self._only_validate(callbacks)
        if not (self._is_over or self.model.stop_training):
            fit(self._most_rounds, self._round_steps)

    @property
    def _is_over(self) -> bool:
        return self._schedule.progress >= 1 or self._rounds >= self._most_rounds

    def _only_validate(self, callbacks: _AcrossFits) -> None:
        callbacks.on_epoch_begin(self._rounds)
        logs = {"loss": self._loss}
        if self._validation is not None:
            scores = self.model.evaluate(self._validation, callbacks=callbacks, return_dict=True)
            logs.update({f"val_{name}": score for name, score in scores.items()})
        callbacks.on_epoch_end(self._rounds, logs)

    def _resumption(self) -> str:
        if self._is_over:
            return "The run has had all its training. For more, give it more minutes or epochs."
        steps, share = self._schedule._steps, self._schedule.progress
        return f"Resuming after step {steps:,}, at {share:.0%} of the run."

    def state(self) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
        """The position in the run, and the values of all that it changes."""
        self._best.check_finite()
        position = {
            "steps": self._schedule._steps,
            "steps_per_pass": self._batches.per_pass,
            "seconds": self._schedule._seconds,
            "rounds": self._rounds,
            "validated_steps": self._validated_steps,
            "loss": self._loss,
            "best_cost": self._best.cost,
            "logs": self._history.history,
            "history": self.recorder.records,
            "exposure": None if self._rising_dropout is None else self._rising_dropout.exposure,
        }
        return position, {**self._variables(), "best": self._best.values}

    def _variables(self) -> dict[str, Sequence[keras.Variable]]:
        """The model's include the states of its random generators, and adapters as they are."""
        inner = inner_optimizer(self.model.optimizer).variables
        known = set(map(id, inner))
        scale = [each for each in self.model.optimizer.variables if id(each) not in known]
        return {"model": self.model.variables, "optimizer": inner, "loss_scale": scale}

    def _go_on_from(self, position: dict[str, Any]) -> None:
        self._schedule._go_on_from(position["steps"], position["seconds"])
        self._rounds, self._validated_steps = position["rounds"], position["validated_steps"]
        self._loss, self._best.cost = position["loss"], position["best_cost"]
        self._history.history = position["logs"]
        self.recorder.records += position["history"]
        self._history.epoch = list(range(self._rounds))

    def _restore_variables(self, start: Checkpoint) -> None:
        if not self._is_over:
            # XLA compiles the first shape that it meets, which must be the one it was before.
            first = self._batches.from_step(0).take(self._schedule._compiling_steps)
            self.model.fit(first, shuffle=False, verbose=0)
        for group, variables in self._variables().items():
            # Only float16 has a loss scale, and the run may have come from another machine.
            if group != "loss_scale" or len(variables) == start.count(group):
                start.restore(group, variables)
        self._best.values = list(start.arrays("best"))
        start.close()
