"""The checkpoint: one file with a task and all the state of its training."""

import dataclasses
import io
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.folders import naming_full_tmpdir
from keras_transformer_blocks.runs import stored
from keras_transformer_blocks.runs.folder import (
    CHECKPOINT,
    NAIVE_BAYES,
    RECORD,
    naming_damage,
    replace_checkpoint,
    staging,
)
from keras_transformer_blocks.runs.model_config import check_model_config
from keras_transformer_blocks.runs.plan import Plan, checked_choices
from keras_transformer_blocks.runs.stored import Run
from keras_transformer_blocks.text.naive_bayes import NaiveBayes

_GROUPS = ("model", "optimizer", "loss_scale", "best")


@dataclasses.dataclass(frozen=True)
class Position:
    """How far a run has come. A round is one of Keras's epochs, and ends with a validation."""

    steps: int
    steps_per_pass: int
    seconds: float
    rounds: int
    validated_steps: int
    loss: float
    best_cost: float | int | None
    logs: dict  # of each round, as in Keras's `History`
    history: list  # the task's
    exposure: float | None  # of rising dropout


def write_checkpoint(
    folder: Path, run: Run, record: Mapping[str, Any], arrays: Mapping[str, Sequence[Any]]
) -> None:
    """It takes the place of the last one only when it is whole."""
    model = keras.saving.serialize_keras_object(run.model)
    model.pop("compile_config", None)
    roles = {group: list(map(_role, values)) for group, values in arrays.items()}
    with staging(folder) as draft:
        record = {**stored.start_manifest(run, draft), "model": model, "arrays": roles, **record}
        with zipfile.ZipFile(draft / CHECKPOINT, "w", strict_timestamps=False) as archive:
            archive.writestr(RECORD, json.dumps(record, default=_plain))
            for name in stored.parts_of(record):
                archive.write(draft / name, name)
            for group, values in arrays.items():
                for index, value in enumerate(values):
                    with archive.open(f"{group}/{index}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(value), allow_pickle=False)
        replace_checkpoint(draft)


def _role(value: Any) -> str:
    """Such as `kernel` or `momentum`. The rest of a name may be numbered by Keras."""
    return getattr(value, "name", "").rpartition("_")[2]


def _plain(value: Any) -> Any:
    """A callback may log any kind of number."""
    return np.asarray(value).tolist() if hasattr(value, "__array__") else str(value)


def _storable(value: Any) -> np.ndarray:
    array = value if isinstance(value, np.ndarray) else np.asarray(value.numpy())
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


class Checkpoint:
    """It reads from an open file, whose room on the disk is taken until `close`."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.path, self.close = path, file.close
        with naming_damage(path):
            self._archive = zipfile.ZipFile(file)
            self._size = stored.checked_size(self._archive)
            content = self._archive.read(RECORD)
        self.record = record = stored.checked_manifest(content, path)
        with naming_damage(path):
            parts = dict.fromkeys(("model", "arrays", "examples", "made_with"), dict)
            stored.check_types(record, {**parts, "tokenizing": str})
            stored.check_types(record["model"], {"config": dict})
            stored.check_types(record["arrays"], dict.fromkeys(_GROUPS, list))
            stored.check_types(record["position"], Position.__annotations__)
            self.position = Position(**{n: record["position"][n] for n in Position.__annotations__})
            for point in self.position.history:
                stored.check_types(point, dict.fromkeys(["step", *point], float | int))
            self.plan = Plan(**checked_choices(record["plan"]))

    def count(self, group: str) -> int:
        return len(self.record["arrays"][group])

    def arrays(self, group: str) -> Iterator[np.ndarray]:
        for index in range(self.count(group)):
            with naming_damage(self.path):
                content = self._archive.read(f"{group}/{index}.npy")  # which checks its checksum
                array = np.load(io.BytesIO(content), allow_pickle=False)
            yield array

    def restore(self, group: str, variables: Sequence[keras.Variable]) -> None:
        if list(map(_role, variables)) != self.record["arrays"][group]:
            raise UsageError(
                f"{self.path} has other variables for the {group} than there are here. Resume "
                "with the model and the release of Keras that it was written with."
            )
        for variable, value in zip(variables, self.arrays(group), strict=True):
            with naming_damage(self.path):
                variable.assign(value)

    def naive_bayes(self) -> NaiveBayes | None:
        """Those counts that the run began with."""
        if NAIVE_BAYES not in stored.parts_of(self.record):
            return None
        with naming_damage(self.path):
            return NaiveBayes.load(io.BytesIO(self._archive.read(NAIVE_BAYES)))

    def run(self, dtype: str) -> Run:
        """The task with its latest weights, and with its adapters if it has any."""
        record = self.record
        with (
            naming_full_tmpdir(),
            tempfile.TemporaryDirectory() as scratch,
            naming_damage(self.path),
        ):
            check_model_config(record["model"], self._size)
            self._archive.extractall(scratch, record["tokenizers"].values())
            tokenizers = stored.load_tokenizers(record, Path(scratch))
            config = {**record["model"], "config": {**record["model"]["config"], "dtype": dtype}}
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        self.restore("model", model.variables)
        history, counts = self.position.history, self.naive_bayes()
        return Run(record["task"], model, tokenizers, record["settings"], history, counts)
