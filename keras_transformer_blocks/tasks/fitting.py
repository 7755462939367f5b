"""A task's `fit`, from its examples to its run folder."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.runs import resuming, token_cache
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.token_cache import Tokenized
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.tasks import storing
from keras_transformer_blocks.tasks.base import BaseTask
from keras_transformer_blocks.training.progress import Status


def fit(
    task: BaseTask,
    examples: Any,
    held: Any,
    choices: dict[str, Any],
    callbacks: Sequence[keras.callbacks.Callback],
    folder: Path | None,
    start: Checkpoint | None,
    status: Status,
) -> keras.callbacks.History:
    """All workers call it, with `folder` held. `held` are any validation examples."""
    model, workers, tokenizing = task.model, workers_of(task.model), storing.tokenizing_of(task)
    own_folder = folder if workers.is_chief else None  # only the chief writes
    plan = task._plan.for_model(model)

    # Examples become ids, once. A checkpoint must be of this same run, and then gives the plan.
    status.doing = "Tokenizing the examples."
    with workers.failing_together():
        if start:
            plan = resuming.resumed_plan(start, plan, choices)
            resuming.check_same_model(start, model, tokenizing)
        ids = _training_ids(task, examples, own_folder, tokenizing, start)
        held_ids = (
            None
            if held is None
            else token_cache.tokenized(task._checked_examples(held), task._encode)
        )
        digests = {"training": ids.digest, "validation": held_ids.digest if held_ids else ""}
        if start:
            resuming.check_same_examples(start, "validation", digests["validation"])
    if not start:
        plan = plan.completed(choices, model, int(ids.columns[0].lengths.sum()))
    resuming.check_workers_agree(workers, model, [vars(plan), digests, tokenizing, folder is None])

    # Ids become batches, and the task adds its extras.
    status.doing = "Compiling the model."
    batches = task._batches(ids.columns, plan.batching)
    validation = task._batches(held_ids.columns, plan.validation_batching) if held_ids else None
    trainer = Trainer(model, plan, batches, validation, start, status)
    trainer.step = trainer.step._replace(longest_row=task.max_length)
    trainer.parts = storing.files_of(task)
    made_with = (start.record["made_with"] if start else {}) | task.made_with
    with contextlib.ExitStack() as extras:
        extras.enter_context(task._during_fit(trainer, ids.columns, held))
        task.history = trainer.state.history
        record = {"examples": digests, "tokenizing": tokenizing, "made_with": made_with}
        with trainer.saving(folder, storing.record_of(task) | record):
            history = trainer.fit(callbacks)
            status.doing = "Finishing the run."
            with workers.failing_together():
                extras.close()
            if folder:
                status.doing = "Writing the run folder."
                finished = storing.in_float32(task)  # all workers make a mirrored copy
                notes = {name: made_with[name] for name in made_with.keys() & {"trained_on"}}
                with workers.failing_together():
                    if own_folder:
                        storing.write(finished, own_folder, trainer.saved is not None, **notes)
                        token_cache.remove_cache(own_folder)
                trainer.saved = None  # there is nothing left to go on with
    return history


def _training_ids(
    task: BaseTask, examples: Any, folder: Path | None, tokenizing: str, start: Checkpoint | None
) -> Tokenized:
    """A resumed run has its ids in its folder, unless it has finished once."""
    if start:
        digest = token_cache.digest_of(task._checked_examples(examples))
        resuming.check_same_examples(start, "training", digest)
        if folder and (cached := token_cache.cached_in(folder, tokenizing, digest)):
            return cached
    return token_cache.tokenized(task._checked_examples(examples), task._encode, folder, tokenizing)
