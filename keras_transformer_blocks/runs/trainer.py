"""Taking a model through a plan, with checkpoints, from its start or from one of those."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import is_out_of_memory
from keras_transformer_blocks.backend.donation import keeping_weights
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.data.batches.batching import Batches
from keras_transformer_blocks.errors import invalid, warn
from keras_transformer_blocks.models.base import BaseModel, optimizer_defaults_of
from keras_transformer_blocks.models.fitting import can_split_batches, stepping_with
from keras_transformer_blocks.runs import datasets, divergence
from keras_transformer_blocks.runs.autosave import Autosave
from keras_transformer_blocks.runs.callbacks import RunCallbacks
from keras_transformer_blocks.runs.checkpoint import Checkpoint, write_checkpoint
from keras_transformer_blocks.runs.folder import CHECKPOINT
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.state import StateKeeper, TrainerState
from keras_transformer_blocks.runs.stored import Part
from keras_transformer_blocks.training.objective import StepOptions
from keras_transformer_blocks.training.progress import ProgressBar, Status
from keras_transformer_blocks.training.recorder import Recorder
from keras_transformer_blocks.training.schedules import BudgetScheduler


class Trainer:
    """One run of a model.

    Before `fit`, a task may change `batches` and `step`, and add `callbacks` and validation scores.
    Checkpoints hold what it puts in `state.extras` and `parts`.
    """

    def __init__(
        self,
        model: BaseModel,
        plan: Plan,
        batches: Batches,
        validation: Batches | None,
        start: Checkpoint | None,
        status: Status,
    ) -> None:
        self.model, self.plan, self.batches, self.validation = model, plan, batches, validation
        self.start, self.status = start, status
        self.state = copy.deepcopy(start.state) if start else TrainerState(batches.per_pass)
        self.saved = start.state if start else None  # that of the latest checkpoint
        self.step = StepOptions(plan.accumulate)
        self.callbacks: list[keras.callbacks.Callback] = []
        self.parts: dict[str, Part] = {}
        self.schedule = BudgetScheduler(
            plan.time_limit, warmup_steps=optimizer_defaults_of(model).warmup_steps
        )
        self.schedule.compiling_steps = batches.shapes or 1
        self.keeper = StateKeeper(self.state, self.schedule)
        self._optimizer = plan.new_optimizer(model, batches.per_pass)
        if self.state.steps_per_pass != batches.per_pass:  # Other batches give other scores.
            self.state.steps_per_pass, self.state.best_cost = batches.per_pass, None

    def add_score(self, name: str, score: Any) -> None:
        """Log `score()` as `val_{name}` after each validation."""

        def log(epoch: int, logs: dict[str, float]) -> None:
            logs[f"val_{name}"] = score()

        self.callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=log))

    @contextlib.contextmanager
    def saving(self, folder: Path | None, record: Mapping[str, Any]) -> Iterator[None]:
        """Around `fit` and what follows it. A signal waits for a checkpoint in `folder`, and an
        error says how to go on."""
        workers = workers_of(self.model)

        def save() -> None:
            self.keeper.check_finite()
            with workers.failing_together():
                if folder and workers.is_chief:
                    progress = (self.plan, self.state, self.keeper.best_weights)
                    write_checkpoint(folder, self.model, record, self.parts, *progress)
            self.saved = copy.deepcopy(self.state)

        self._autosave = Autosave(save if folder else None, workers)
        try:
            with self._autosave.catching_signals():
                yield
                self._autosave.stop_if_signaled()
        except FloatingPointError as error:
            hint = divergence.recovery_hint(self.model, self.plan, self.start, self.saved)
            raise FloatingPointError(f"{error} {hint}") from error
        except BaseException as error:
            if self.saved and folder and workers.is_chief:
                warn(
                    f"{folder / CHECKPOINT} holds the run up to step {self.saved.steps:,}. Go on "
                    "from there with `--resume` (in Python, `resume=True`)."
                )
            if is_out_of_memory(error):
                raise MemoryError(_smaller_batches(self.plan)) from error
            raise

    def fit(self, users: Sequence[keras.callbacks.Callback]) -> keras.callbacks.History:
        """Train to the plan's end, with the user's callbacks too. It leaves the best weights."""
        model, state, schedule = self.model, self.state, self.schedule
        per_pass = self.batches.per_pass
        model.compile(self._optimizer)
        model.optimizer.build(model.trainable_variables)
        if self.plan.accumulate > 1 and not can_split_batches(model):
            raise invalid("accumulate", "cannot split the loss that this model computes itself.")
        history = keras.callbacks.History()
        callbacks = [schedule, *self.callbacks, *users, history, Recorder(schedule, state.history)]
        callbacks.append(self.keeper)
        if self.status.verbose:
            callbacks.append(ProgressBar(self.status, schedule, per_pass))
        # Last, when all the state of a step or a round is in place
        callbacks.append(self._autosave)
        every = RunCallbacks(callbacks, schedule, users, model, *self.plan.rounds(per_pass))

        with stepping_with(model, self.step):
            every.begin()
            history.history, history.epoch = state.logs, list(range(state.rounds))
            if self.start:
                self._go_on_from(self.start)
            with keeping_weights(model, self._recover):
                self._fit_the_rest(every)
            every.end({name: values[-1] for name, values in state.logs.items()})
        divergence.check_has_not_diverged(state.history)
        model.history = history
        return history

    @property
    def _is_over(self) -> bool:
        return self.schedule.progress >= 1 or self.state.rounds >= self.schedule.params["epochs"]

    def _go_on_from(self, start: Checkpoint) -> None:
        steps, progress = self.state.steps, self.schedule.progress
        if self._is_over:
            self.status.say(
                "The run has had all its training. For more, give it more minutes or epochs."
            )
        else:
            self.status.say(f"Resuming after step {steps:,}, at {progress:.0%} of the run.")
            # XLA compiles only the first shape, which must be what it was before.
            if on_tensorflow():
                first = datasets.by_pass(self.batches).take(self.schedule.compiling_steps)
                self.model.fit(first, shuffle=False, verbose=0)
        self.keeper.best_weights = start.restore_training(self.model)
        start.close()

    def _fit_the_rest(self, every: RunCallbacks) -> None:
        model, state = self.model, self.state
        rounds, round_steps = every.params["epochs"], every.params["steps"]
        validation = None if self.validation is None else datasets.by_pass(self.validation)

        def fit(last_round: int, steps: int) -> None:
            every.steps_in_epoch = steps
            model.fit(
                datasets.from_step(self.batches, lambda: state.steps, steps),
                initial_epoch=state.rounds,
                epochs=last_round,
                steps_per_epoch=steps if on_tensorflow() else None,
                validation_data=validation,
                callbacks=every,
                shuffle=False,  # the dataset does
                verbose=0,
            )

        model.stop_training = False
        done = state.steps - state.validated_steps  # of a round that was broken off
        if 0 < done < round_steps and not self._is_over:
            fit(state.rounds + 1, round_steps - done)
        elif done:  # only its validation is left
            every.on_epoch_begin(state.rounds)
            logs = {"loss": state.loss}
            if validation is not None:
                scores = model.evaluate(validation, callbacks=every, return_dict=True)
                logs.update({f"val_{name}": score for name, score in scores.items()})
            every.on_epoch_end(state.rounds, logs)
        if not (self._is_over or model.stop_training):
            fit(rounds, round_steps)

    def _recover(self) -> None:
        self.keeper.on_train_end()  # which gives the best weights, if there has been a round
        self.model.compile(self.plan.new_optimizer(self.model, self.batches.per_pass))


def _smaller_batches(plan: Plan) -> str:
    flags = f"--batch-tokens {plan.batch_tokens // 2}"
    if not plan.compares_rows:
        flags += f" --accumulate {2 * plan.accumulate} --learning-rate {plan.learning_rate:.3g}"
    return (
        f"The device ran out of memory. Start anew with `{flags}` (in Python, with a new task and "
        "those arguments of `fit`)."
    )
