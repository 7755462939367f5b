"""A task's `fit`, from its examples to its run folder."""

import dataclasses
import hashlib
import json
import warnings
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import keras

from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.data.batching import Batching
from keras_transformer_blocks.models.base import dropouts_of
from keras_transformer_blocks.tasks import token_cache
from keras_transformer_blocks.tasks.autosave import Autosave
from keras_transformer_blocks.tasks.checkpoint import write_checkpoint
from keras_transformer_blocks.tasks.fitting import Callbacks, Fitting
from keras_transformer_blocks.tasks.recipe import Plan
from keras_transformer_blocks.tasks.run_folder import CHECKPOINT, write_run
from keras_transformer_blocks.tasks.token_cache import Tokenized
from keras_transformer_blocks.tasks.training_folder import TrainingFolder
from keras_transformer_blocks.training.rising_dropout import RisingDropout

if TYPE_CHECKING:
    from keras_transformer_blocks.tasks.task import Task


class TrainingRun:
    def __init__(self, task: "Task", choices: dict[str, Any], folder: TrainingFolder | None):
        self._task, self._folder, self._workers = task, folder, workers_of(task.model)
        self._start = None if folder is None else folder.checkpoint
        self._recipe = task._recipe.for_model(task.model)
        self._tokenizing = _tokenizing_of(task)
        if self._start is None:
            self._plan = Plan.new(choices, self._recipe, task.model)
        else:
            self._plan = Plan(**self._start.record["plan"]).resumed(choices)
            self._take_over(self._start.record)

    def _take_over(self, record: dict[str, Any]) -> None:
        task, model = self._task, self._task.model
        is_same_model = _essence_of(model) == _essence(record["model"]["config"])
        if not is_same_model or record["tokenizing"] != self._tokenizing:
            raise ValueError(
                "The checkpoint is of another model, tokenizer or task. To resume it, take the "
                "task from `ktb.load` of the checkpoint's file."
            )
        task._made_with, task._rising_dropout = record["made_with"], None
        if record["position"]["exposure"] is not None:
            task._rising_dropout = RisingDropout(model, dropouts_of(model))
            task._rising_dropout.exposure = record["position"]["exposure"]

    def fit(
        self,
        examples: Iterable[Any],
        validation_examples: Iterable[Any] | None,
        callbacks: Callbacks,
        verbose: bool,
    ) -> keras.callbacks.History:
        task, plan = self._task, self._plan
        with self._workers.failing_together():
            training = self._tokenized(task._checked_examples(examples))
            digests, validation = {"training": training.digest, "validation": ""}, None
            if validation_examples is not None:
                held = token_cache.tokenized(
                    task._checked_examples(validation_examples), task._encode
                )
                digests["validation"] = held.digest
                validation = task._batches(held.columns, Batching(plan.batch_tokens, False, 0))
                callbacks = [*task._scoring_callbacks(validation_examples), *callbacks]
        self._check_same_work(digests)
        fitting = Fitting(
            task._batches(training.columns, plan.batching),
            None if validation is None else validation.by_pass(),
            plan,
            self._recipe,
            task.model,
            task._rising_dropout,
        )
        task.history = fitting.recorder.records
        if self._folder is None:
            return fitting.run(callbacks, [], None, verbose)
        return self._fit_in(self._folder, fitting, digests, callbacks, verbose)

    def _tokenized(self, examples: Iterable[Any]) -> Tokenized:
        folder, encode = self._folder, self._task._encode
        if folder is None or not self._workers.is_chief:
            return token_cache.tokenized(examples, encode)
        if self._start is not None:
            digest = self._start.record["examples"]["training"]
            if columns := token_cache.cached_in(folder.path, self._tokenizing, digest):
                return Tokenized(columns, token_cache.digest_of(examples))
        return token_cache.tokenized_in(folder.path, examples, encode, self._tokenizing)

    def _check_same_work(self, digests: dict[str, str]) -> None:
        if self._workers.count > 1 and not self._workers.agree_on(self._checksum(digests)):
            raise ValueError(
                "The workers differ in their examples, their settings or the model that they "
                "start from. Give each the same files and the same command."
            )
        for name, digest in digests.items():
            if self._start is not None and digest != self._start.record["examples"][name]:
                raise ValueError(
                    f"These are not the {name} examples that {self._start.path} was made with. "
                    "Give the same ones, or start anew in another folder. Without `--valid`, "
                    "`ktb train` divides its examples as `ktb.data.hold_out` does."
                )

    def _checksum(self, digests: dict[str, str]) -> int:
        model, has_folder = self._task.model, self._folder is not None
        work = [digests, self._tokenizing, vars(self._plan), has_folder, _essence_of(model)]
        checksum = zlib.crc32(json.dumps(work).encode())
        for weight in model.weights:  # only first values are shared, and loading replaces those
            checksum = zlib.crc32(weight.numpy().tobytes(), checksum)
        return checksum

    def _fit_in(
        self,
        folder: TrainingFolder,
        fitting: Fitting,
        digests: dict[str, str],
        callbacks: Callbacks,
        verbose: bool,
    ) -> keras.callbacks.History:
        task, workers = self._task, self._workers
        record = {
            "plan": dataclasses.asdict(self._plan),
            "examples": digests,
            "tokenizing": self._tokenizing,
            "made_with": task._made_with,
        }
        saved_step = None if self._start is None else self._start.record["position"]["steps"]
        if self._start is None and workers.is_chief:  # or `resume` could take up a replaced run
            (folder.path / CHECKPOINT).unlink(missing_ok=True)

        def save() -> None:
            nonlocal saved_step
            position, arrays = fitting.state()
            with workers.failing_together():
                if workers.is_chief:
                    whole = {**record, "position": position}
                    write_checkpoint(folder.path, task._as_run(), whole, arrays)
            saved_step = position["steps"]

        autosave = Autosave(save, workers)
        try:
            with autosave.catching_signals():
                history = fitting.run(callbacks, [autosave], self._start, verbose)
                finished = task._in_float32()._as_run()  # all workers make a mirrored copy
                with workers.failing_together():
                    if workers.is_chief:
                        write_run(folder.path, finished, keeps_checkpoint=True)
                        token_cache.remove_cache(folder.path)
                saved_step = None
                autosave.stop_if_signaled()
        except BaseException:
            if saved_step is not None and workers.is_chief:
                warnings.warn(
                    f"{folder.path / CHECKPOINT} holds the run up to step {saved_step:,}. Go on "
                    "from there with `--resume` (in Python, `resume=True`).",
                    stacklevel=4,
                )
            raise
        return history


def _tokenizing_of(task: "Task") -> str:
    """A digest of all that the ids of an example depend on."""
    settings = task._settings()
    shaping = [settings.get(name) for name in ("max_length", "prefix", "labels")]
    digest = hashlib.sha256(json.dumps([task.kind, *shaping]).encode())
    for tokenizer in task._tokenizers().values():
        digest.update(b"\0".join(tokenizer._pieces.numpy()))
    return digest.hexdigest()


def _essence_of(model: keras.Model) -> Any:
    return _essence(keras.saving.serialize_keras_object(model)["config"])


def _essence(config: Any) -> Any:
    """Without what may differ between two makings of one model."""
    if isinstance(config, dict):
        free = ("name", "dtype", "shared_object_id", "module", "build_config")
        return {key: _essence(value) for key, value in config.items() if key not in free}
    return list(map(_essence, config)) if isinstance(config, list | tuple) else config
