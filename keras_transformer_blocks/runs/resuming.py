"""Whether a run may go on from its checkpoint, and whether all workers have the same run."""

import contextlib
import dataclasses
import json
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import keras

from keras_transformer_blocks.backend.workers import Workers
from keras_transformer_blocks.errors import UsageError, invalid, mistake, spelled
from keras_transformer_blocks.runs.checkpoint import Checkpoint, Position
from keras_transformer_blocks.runs.folder import CHECKPOINT, MANIFEST, claimed, current
from keras_transformer_blocks.runs.job import Job
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.token_cache import digest_of, remove_cache

_FIXED_IN_A_RUN = ("optimizer", "batch_tokens", "accumulate", "seed", "class_weight")
_BLOWN_UP = 100  # times a run's first loss
_ANEW = "Start anew, with `--overwrite` (in Python, `overwrite=True`) and without `--resume`"

# Keys of a config in which the same model may differ. Older checkpoints lack the last three.
_NO_IDENTITY = {"name", "dtype", "shared_object_id", "module", "build_config"}
_NO_IDENTITY |= {"part", "skip_leading_padding", "trainable_sublayers"}


@contextlib.contextmanager
def opened(
    folder: Path | None, resume: bool, overwrite: bool, workers: Workers
) -> Iterator[Checkpoint | None]:
    """Hold the folder, and give all workers its checkpoint if that is to be resumed."""
    if folder is None:
        yield None
        return
    if resume and overwrite:
        raise invalid("resume", f"and {spelled('overwrite')} contradict. Give one, not both.")
    path = folder / CHECKPOINT
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | None = None
        with workers.failing_together():
            if workers.is_chief:
                has_checkpoint = current(folder, CHECKPOINT).is_file()
                if resume and not has_checkpoint and current(folder, MANIFEST).exists():
                    raise FileExistsError(
                        f"The run in {folder} has no checkpoint to resume. Train a copy of it "
                        f"further with `--from {folder}`, or replace it with `--overwrite`."
                    )
                resume = resume and has_checkpoint
                stack.enter_context(claimed(folder, overwrite or resume))
                stack.callback(lambda: None if path.exists() else remove_cache(folder))
                file = stack.enter_context(path.open("rb")) if resume else None
        if not workers.from_chief(file is not None):
            yield None
            return
        file = file or stack.enter_context(tempfile.TemporaryFile())
        workers.copy_from_chief(file)  # so the workers need no shared disk
        yield Checkpoint(file, path)


def resumed_plan(start: Checkpoint, job: Job, choices: dict[str, Any]) -> Plan:
    """Only the rate and the length may change, which leaves the batches as they were."""
    record, plan = start.record, start.plan
    saved = {"context": 0, **record["model"]["config"], **record["made_with"], **record["settings"]}
    saved |= vars(plan)
    saved |= {"task": record["task"], "start": saved.get("--from")}
    if start.position.exposure is not None or plan.adversary:
        saved["dropout"] = None  # it rises, or there is none
    fixed = {name: choices[name] for name in _FIXED_IN_A_RUN if name in choices}
    for name, value in {**job.asked, **fixed}.items():
        if value != saved.get(name):
            before = "the default" if saved.get(name) is None else saved[name]
            raise mistake(
                name,
                f"A resumed run cannot change {spelled(name)} from {before} to {value}. Leave "
                "that out, or start anew in another folder.",
            )
    own, other = ("minutes", "epochs") if plan.epochs is None else ("epochs", "minutes")
    if other in choices:
        raise mistake(other, f"This run counts {own}, so give its length with {spelled(own)}.")
    is_same_model = _identity_of(job.task.model) == _identity(record["model"]["config"])
    if not is_same_model or record["tokenizing"] != job.tokenizing:
        raise UsageError(
            "The checkpoint is of another model, tokenizer or task. To resume it, take the task "
            "from `ktb.load` of the checkpoint's file."
        )
    is_rescue = choices.get("learning_rate", plan.learning_rate) < plan.learning_rate
    if is_rescue and _has_blown_up(start.position.history):
        raise mistake("resume", f"The weights in {start.path} have diverged. {_ANEW}.")
    for name in ("training", "validation"):
        digest = digest_of(job.examples[name]()) if name in job.examples else ""
        if digest == (before := record["examples"].get(name)):
            continue
        # Older checkpoints of translators held out some pairs that were also in training.
        may_have_leaked = record["task"] == "translate" and "validates_on_unseen" not in record
        if name == "validation" and before and may_have_leaked:
            start.position = dataclasses.replace(start.position, best_cost=None)
        else:
            raise UsageError(
                f"These are not the {name} examples that {start.path} was made with. Give the same "
                "ones, or start anew in another folder. Without `--valid`, `ktb train` divides its "
                "examples as `ktb.data.hold_out` does."
            )
    resumed = dataclasses.replace(plan, **choices)
    if (resumed.epochs, resumed.time_limit) == (plan.epochs, plan.time_limit):
        return resumed
    return dataclasses.replace(resumed, turns_pairs=False)  # that is for the start of a run


def way_on(plan: Plan, usual_rate: float, start: Checkpoint | None, saved: Position | None) -> str:
    """What to do after a loss that is not finite. Weights diverge long before they overflow."""
    lower = f"a learning rate below {plan.learning_rate:g} (the default is {usual_rate:.2g})"
    if saved is None:
        return f"Use {lower}."
    if _has_blown_up(saved.history) or (start and plan.learning_rate < start.plan.learning_rate):
        return f"The checkpoint's weights have diverged too. {_ANEW}, and with {lower}."
    return f"Go on from step {saved.steps:,} with `--resume` and {lower}."


def check_has_not_diverged(history: list[dict[str, float]]) -> None:
    """A run ends with its best weights, so one sound validation is enough."""
    validations = [each for each in history if "val_loss" in each] or history[-1:]
    if validations and all(_has_blown_up([history[0], each]) for each in validations):
        raise FloatingPointError(f"Training diverged: the loss rose over {_BLOWN_UP}-fold.")


def _has_blown_up(history: list[dict[str, float]]) -> bool:
    losses = [each[name] for each in history for name in ("loss", "val_loss") if name in each]
    return bool(losses) and losses[-1] > _BLOWN_UP * max(losses[0], 1)


def check_workers_agree(workers: Workers, model: keras.Model, work: Any) -> None:
    if workers.count == 1:
        return
    checksum = zlib.crc32(json.dumps([work, _identity_of(model)]).encode())
    for weight in model.weights:  # only first values are shared, and loading replaces those
        checksum = zlib.crc32(weight.numpy().tobytes(), checksum)
    if not workers.agree_on(checksum):
        raise UsageError(
            "The workers differ in their examples, their settings or the model that they start "
            "from. Give each the same files and the same command."
        )


def _identity_of(model: keras.Model) -> Any:
    return _identity(keras.saving.serialize_keras_object(model)["config"])


def _identity(config: Any) -> Any:
    """Without what may differ between two makings of one model."""
    if isinstance(config, dict):
        return {key: _identity(value) for key, value in config.items() if key not in _NO_IDENTITY}
    return list(map(_identity, config)) if isinstance(config, list | tuple) else config
