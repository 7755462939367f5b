"""A run from its examples to its folder. `ktb train` and a task's `fit` are calls of `train`."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import is_out_of_memory
from keras_transformer_blocks.backend.donation import keeping_weights
from keras_transformer_blocks.backend.strategies import current_strategy
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.workers import workers_in
from keras_transformer_blocks.data.batches.batching import Batches
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.models.base import dropouts_of, pace_of
from keras_transformer_blocks.models.fitting import can_split_batches, stepping_with
from keras_transformer_blocks.runs import datasets, resuming, token_cache
from keras_transformer_blocks.runs.autosave import Autosave
from keras_transformer_blocks.runs.callbacks import RunCallbacks
from keras_transformer_blocks.runs.checkpoint import Checkpoint, write_checkpoint
from keras_transformer_blocks.runs.folder import CHECKPOINT
from keras_transformer_blocks.runs.job import Job, Trainee
from keras_transformer_blocks.runs.long_translation import augmented
from keras_transformer_blocks.runs.plan import Plan, Recipe, batching_here
from keras_transformer_blocks.runs.state import RunState
from keras_transformer_blocks.runs.stored import write_run
from keras_transformer_blocks.training.objective import StepOptions
from keras_transformer_blocks.training.progress import ProgressBar, Status
from keras_transformer_blocks.training.rising_dropout import RisingDropout
from keras_transformer_blocks.training.schedules import BudgetScheduler

_IN_FLOAT16 = (
    "The model may overflow in float16: use `--precision bfloat16` or `--precision float32` (in "
    "Python, another `dtype`)."
)


def train(
    prepare: Callable[[Checkpoint | None, Status], Job],
    choices: dict[str, Any],
    folder: Path | None,
    resume: bool,
    overwrite: bool,
    verbose: bool = True,
) -> keras.callbacks.History:
    """`prepare` gives the job, from any checkpoint to resume. All workers call it."""
    workers = workers_in(current_strategy())
    own_folder = folder if workers.is_chief else None  # only the chief writes
    with contextlib.ExitStack() as stack:
        status = stack.enter_context(Status(verbose))
        start = stack.enter_context(resuming.opened(folder, resume, overwrite, workers))
        job = prepare(start, status)
        task, model = job.task, job.task.model
        job.recipe.check(choices)

        # A checkpoint must be of this same run, and then gives the plan.
        status.doing = "Tokenizing the examples."
        if resume and start is None:
            anew = f"{folder} has no checkpoint yet, so training starts from the beginning."
            warnings.warn(anew, stacklevel=3)
        if start is not None:
            with workers.failing_together():
                plan = resuming.resumed_plan(start, job, choices)
            task.made_with, task.rising_dropout = start.record["made_with"], None
            task.naive_bayes = start.naive_bayes()
            if start.position.exposure is not None:
                task.rising_dropout = RisingDropout(model, dropouts_of(model))
                task.rising_dropout.exposure = start.position.exposure
        if job.greeting:
            status.say(job.greeting)

        # Examples become ids, once, and ids become batches.
        with workers.failing_together():
            ids, held = None, None
            if start and own_folder:
                digest = start.record["examples"]["training"]
                ids = token_cache.cached_in(own_folder, job.tokenizing, digest)
            examples = job.examples["training"]()
            ids = ids or token_cache.tokenized(examples, job.encode, own_folder, job.tokenizing)
            if "validation" in job.examples:
                held = token_cache.tokenized(job.examples["validation"](), job.encode)
        job.start(ids.columns)
        if start is None:
            plan = Plan.new(choices, job.recipe, model, int(ids.columns[0].lengths.sum()))
        in_order = batching_here(plan.batch_tokens, shuffle=False, seed=0)
        validation = datasets.by_pass(job.batches(held.columns, in_order)) if held else None
        digests = {"training": ids.digest, "validation": held.digest if held else ""}
        record = {"plan": vars(plan), "examples": digests, "tokenizing": job.tokenizing}
        resuming.check_workers_agree(workers, model, [record, folder is None])
        batches = job.batches(ids.columns, plan.batching)
        if plan.class_weight is not None:
            batches = job.weigh(batches, ids.columns, plan.class_weight)

        # The optimizer, the schedule, and what keeps track of the run
        status.doing = "Compiling the model."
        new_optimizer = functools.partial(plan.new_optimizer, job.recipe, model, batches.per_pass)
        model.compile(new_optimizer())
        model.optimizer.build(model.trainable_variables)
        schedule = BudgetScheduler(plan.time_limit, warmup_steps=pace_of(model).warmup_steps)
        schedule.compiling_steps = batches.shapes or 1
        state = RunState(task, schedule, job.recipe.monitor, batches.per_pass)
        saved = start.position if start else None

        def save() -> None:
            nonlocal saved
            position, arrays = state.snapshot()
            whole = {**record, "validates_on_unseen": True}
            whole |= {"made_with": task.made_with, "position": vars(position)}
            with workers.failing_together():
                if own_folder:
                    write_checkpoint(own_folder, job.as_run(), whole, arrays)
            saved = position

        def recover() -> None:
            state.on_train_end()  # which gives the best weights, if there has been a round
            model.compile(new_optimizer())

        autosave = Autosave(save if folder else None, workers)
        schedule.steps = saved.steps if saved else 0
        batches, rising = stack.enter_context(_step_options(task, plan, batches, schedule))
        callbacks = [schedule, *rising, *job.callbacks, *state.keepers()]
        callbacks += [ProgressBar(status, schedule, batches.per_pass)] if verbose else []
        callbacks.append(autosave)  # last, when all the state of a step or a round is in place
        stack.enter_context(autosave.catching_signals())
        rounds, steps = plan.rounds(job.recipe, batches.per_pass)
        every = RunCallbacks(callbacks, schedule, job.callbacks, model, rounds, steps)

        try:
            every.begin()
            if start:
                _go_on_from(start, state, batches, status)
            with keeping_weights(model, recover):
                _fit_the_rest(state, batches, validation, every)
            every.end({name: values[-1] for name, values in state.history.history.items()})
            resuming.check_has_not_diverged(task.history)
            status.doing = "Finishing the run."
            with workers.failing_together():
                if line := job.finish(plan, ids.columns, held.columns if held else []):
                    status.say(line)
            if folder:
                status.doing = "Writing the run folder."
                finished = job.as_finished_run()  # all workers make a mirrored copy
                with workers.failing_together():
                    if own_folder:
                        write_run(own_folder, finished, keeps_checkpoint=saved is not None)
                        token_cache.remove_cache(own_folder)
                saved = None
            autosave.stop_if_signaled()
        except FloatingPointError as error:
            way_on = resuming.way_on(plan, job.recipe.rate(model, plan.optimizer), start, saved)
            if model.compute_dtype == "float16":
                way_on = f"{_IN_FLOAT16} Otherwise: {way_on}"
            raise FloatingPointError(f"{error} {way_on}") from error
        except BaseException as error:
            if saved and own_folder:
                warnings.warn(
                    f"{own_folder / CHECKPOINT} holds the run up to step {saved.steps:,}. Go on "
                    "from there with `--resume` (in Python, `resume=True`).",
                    stacklevel=3,
                )
            if is_out_of_memory(error):
                raise MemoryError(_remedy(plan, job.recipe)) from error
            raise
    model.history = state.history
    return state.history


@contextlib.contextmanager
def _step_options(
    task: Trainee, plan: Plan, batches: Batches, schedule: BudgetScheduler
) -> Iterator[tuple[Batches, list[Any]]]:
    """Accumulation, any adversary and rising dropout, with their batches and callbacks."""
    model, tokens = task.model, plan.batch_tokens * plan.accumulate
    if plan.accumulate > 1 and not can_split_batches(model):
        raise invalid("accumulate", "cannot split the loss that this model computes itself.")
    with stepping_with(model, StepOptions(plan.accumulate, task.max_length, plan.adversary)):
        if task.rising_dropout is None:
            yield batches, []
            return
        rise = task.rising_dropout.rise(batches.per_pass, tokens, schedule.steps)
        with task.rising_dropout.during_fit(rise, schedule) as rising:
            yield augmented(batches, model, plan, rise, schedule), [rising]


def _remedy(plan: Plan, recipe: Recipe) -> str:
    flags = f"--batch-tokens {plan.batch_tokens // 2}"
    if not recipe.compares_rows:
        flags += f" --accumulate {2 * plan.accumulate} --learning-rate {plan.learning_rate:.3g}"
    return (
        f"The device ran out of memory. Start anew with `{flags}` (in Python, with a new task and "
        "those arguments of `fit`)."
    )


def _go_on_from(start: Checkpoint, state: RunState, batches: Batches, status: Status) -> None:
    state.go_to(start.position)
    schedule = state.schedule
    if state.is_over:
        status.say("The run has had all its training. For more, give it more minutes or epochs.")
    else:
        status.say(
            f"Resuming after step {schedule.steps:,}, at {schedule.progress:.0%} of the run."
        )
        if on_tensorflow():  # XLA compiles only the first shape, which must be what it was before
            first = datasets.by_pass(batches).take(schedule.compiling_steps)
            state.model.fit(first, shuffle=False, verbose=0)
    state.restore_variables(start)


def _fit_the_rest(state: RunState, batches: Batches, validation: Any, every: RunCallbacks) -> None:
    model, rounds, round_steps = state.model, state.params["epochs"], state.params["steps"]

    def fit(last_round: int, steps: int) -> None:
        every.steps_in_epoch = steps
        model.fit(
            datasets.from_step(batches, lambda: state.schedule.steps, steps),
            initial_epoch=state.rounds,
            epochs=last_round,
            steps_per_epoch=steps if on_tensorflow() else None,
            validation_data=validation,
            callbacks=every,
            shuffle=False,  # the dataset does
            verbose=0,
        )

    model.stop_training = False
    done = state.schedule.steps - state.validated_steps  # of a round that was broken off
    if 0 < done < round_steps and not state.is_over:
        fit(state.rounds + 1, round_steps - done)
    elif done:  # only its validation is left
        every.on_epoch_begin(state.rounds)
        logs = {"loss": state.loss}
        if validation is not None:
            scores = model.evaluate(validation, callbacks=every, return_dict=True)
            logs.update({f"val_{name}": score for name, score in scores.items()})
        every.on_epoch_end(state.rounds, logs)
    if not (state.is_over or model.stop_training):
        fit(rounds, round_steps)
