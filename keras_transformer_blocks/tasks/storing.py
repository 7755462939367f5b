"""From a task to what a run folder or a checkpoint holds of it, and back."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

from keras_transformer_blocks.data.splitting import SeenInputs
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.models.copying import copy_model
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.folder import MANIFEST, current, naming_damage
from keras_transformer_blocks.runs.stored import FinishedRun, write_run
from keras_transformer_blocks.tasks.base import BaseTask
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.tokenizer import Tokenizer

SomeTask = TypeVar("SomeTask", bound=BaseTask)
_TOKENIZERS = {
    (name, f"{name}{kind.file_suffix}"): kind
    for name in ("tokenizer", "target_tokenizer")
    for kind in (SentencePieceTokenizer, ImportedTokenizer)
}


def settings_of(task: BaseTask) -> dict[str, Any]:
    return {name: getattr(task, name) for name in ("max_length", *task._settings)}


def tokenizers_of(task: BaseTask) -> dict[str, Tokenizer]:
    """By the name of the constructor's argument."""
    target: Any = getattr(task, "target_tokenizer", task.tokenizer)
    others = {} if target is task.tokenizer else {"target_tokenizer": target}
    return {"tokenizer": task.tokenizer, **others}


def record_of(task: BaseTask) -> dict[str, Any]:
    names = {name: f"{name}{each.file_suffix}" for name, each in tokenizers_of(task).items()}
    return {
        "task": task.kind,
        "tokenizers": names,
        "settings": settings_of(task),
        "origin": task.origin,
    }


def files_of(task: BaseTask) -> dict[str, Any]:
    """Its tokenizers and other parts, by file name."""
    parts = tokenizers_of(task) | {name: getattr(task, name) for name in task._parts}
    return {f"{name}{each.file_suffix}": each for name, each in parts.items() if each is not None}


def tokenizing_of(task: BaseTask) -> str:
    """A digest of all that the ids of an example depend on. Checkpoints hold it, so it is fixed."""
    settings = settings_of(task)
    shaping = [settings.get(name) for name in ("max_length", "prefix", "labels")]
    shaping += [settings[name] for name in ("context", "prompts") if settings.get(name)]
    digest = hashlib.sha256(json.dumps([task.kind, *shaping]).encode())
    for tokenizer in tokenizers_of(task).values():
        digest.update(b"\0".join(tokenizer.piece_bytes.all))
    return digest.hexdigest()


def in_float32(task: SomeTask) -> SomeTask:
    """Without optimizer or adapters. Mixed precision is for a GPU; a CPU is slower with it."""
    plain, model = copy.copy(task), task.model
    # A needless copy of the model would double an import's memory.
    if model.dtype_policy.name != "float32" or model.compiled or model.lora_rank is not None:
        plain.model = copy_model(model, dtype="float32")
    carry_parts(task, plain)
    return plain


def carry_parts(source: BaseTask, target: BaseTask) -> None:
    """For a `target` whose model computes the same as that of `source`."""
    for name in target._parts:
        setattr(target, name, getattr(source, name))


def write(task: BaseTask, folder: Path, keeps_checkpoint: bool = False, **notes: Any) -> None:
    """A task that is `in_float32`, into a `claimed` folder. `notes` join its record."""
    record = record_of(task) | notes
    write_run(folder, task.model, record, files_of(task), task.history, keeps_checkpoint)


def restored(kind: type[SomeTask], stored: FinishedRun | Checkpoint, dtype: str) -> SomeTask:
    """A checkpoint's parts belong to the weights that its run began with, so they are left out."""
    record, named = stored.record, stored.record["tokenizers"].items()
    with naming_damage(stored.path):
        if not set(named) <= _TOKENIZERS.keys():
            raise UsageError(f"{record['tokenizers']} are not a run's tokenizers.")
    tokenizers = {name: stored.read(file, _TOKENIZERS[name, file].load) for name, file in named}
    parts = {
        name: stored.read(file, each.load)
        for name, each in kind._parts.items()
        if isinstance(stored, FinishedRun) and stored.has(file := f"{name}{each.file_suffix}")
    }
    model = stored.model(dtype)
    with naming_damage(stored.path):
        task = kind(model, **tokenizers, **record["settings"])
        task.origin = dict(record.get("origin", {}))
    task.history, task._saved_by = stored.history(), record.get("version")
    for name, part in parts.items():
        setattr(task, name, part)
    return task


def inputs_seen_by(folder: Path, kind: str) -> SeenInputs:
    """What a run has learned for this task. One that was trained without a record may know all."""
    if not current(folder, MANIFEST).is_file():
        return SeenInputs.everything()
    record = (run := FinishedRun(folder)).record
    if record["task"] != kind:
        return SeenInputs()
    if "trained_on" in record:
        with naming_damage(folder):
            return SeenInputs(record["trained_on"])
    is_untrained = run.has(f"tokenizer{ImportedTokenizer.file_suffix}") and not run.history()
    return SeenInputs() if is_untrained else SeenInputs.everything()
