"""Whether a run may go on from its checkpoint, and whether all workers have the same run."""

import contextlib
import dataclasses
import json
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import keras

from keras_transformer_blocks.backend.workers import Workers
from keras_transformer_blocks.errors import UsageError, invalid, mistake, spelled, warn
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.divergence import check_can_be_rescued
from keras_transformer_blocks.runs.folder import CHECKPOINT, MANIFEST, claimed, current
from keras_transformer_blocks.runs.plan import CHANGEABLE, STORED, Plan
from keras_transformer_blocks.runs.token_cache import remove_cache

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


def resumed_plan(start: Checkpoint, usual: Plan, choices: Mapping[str, Any]) -> Plan:
    """Only the rate and the length may change, which leaves the batches as they were."""
    before = {name: getattr(start.plan, name) for name in STORED}
    check_unchanged({name: v for name, v in choices.items() if name not in CHANGEABLE}, before)
    own, other = ("minutes", "epochs") if start.plan.epochs is None else ("epochs", "minutes")
    if other in choices:
        raise mistake(other, f"This run counts {own}, so give its length with {spelled(own)}.")
    plan = dataclasses.replace(usual, **{**before, **choices})
    check_can_be_rescued(start, plan)
    return plan


def check_unchanged(asked: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    for name, value in asked.items():
        if value != saved.get(name):
            before = "the default" if saved.get(name) is None else saved[name]
            raise mistake(
                name,
                f"A resumed run cannot change {spelled(name)} from {before} to {value}. Leave "
                "that out, or start anew in another folder.",
            )


def check_same_model(start: Checkpoint, model: keras.Model, tokenizing: str) -> None:
    is_same = _identity_of(model) == _identity(start.record["model"]["config"])
    if not is_same or start.record["tokenizing"] != tokenizing:
        raise UsageError(
            "The checkpoint is of another model, tokenizer or task. To resume it, take the task "
            "from `ktb.load` of the checkpoint's file."
        )


def check_same_examples(start: Checkpoint, name: str, digest: str) -> None:
    """`name` is "training" or "validation"."""
    if digest == (before := start.record["examples"].get(name)):
        return
    # Before format 3, `ktb train` held out some pairs that were also in training.
    may_have_leaked = start.record["format_version"] < 3 and start.record["task"] == "translate"
    if name == "validation" and before and may_have_leaked:
        warn("The validation examples have changed, so earlier scores no longer count.")
        start.state.best_cost = None
        return
    raise UsageError(
        f"These are not the {name} examples that {start.path} was made with. Give the same "
        "ones, or start anew in another folder. Without `--valid`, `ktb train` divides its "
        "examples as `ktb.data.hold_out` does."
    )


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
