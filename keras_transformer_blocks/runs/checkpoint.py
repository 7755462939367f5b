"""The checkpoint: one file with a task and all the state of its training."""

import io
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.folders import naming_full_tmpdir
from keras_transformer_blocks.runs import stored
from keras_transformer_blocks.runs.folder import (
    CHECKPOINT,
    RECORD,
    naming_damage,
    replace_checkpoint,
    staging,
)
from keras_transformer_blocks.runs.model_config import check_model_config
from keras_transformer_blocks.runs.plan import STORED, Plan, checked_choices
from keras_transformer_blocks.runs.state import TrainerState
from keras_transformer_blocks.training.optimizers import inner_optimizer

_GROUPS = ("model", "optimizer", "loss_scale", "best")
_STATE = TrainerState.__annotations__


def write_checkpoint(
    folder: Path,
    model: keras.Model,
    record: Mapping[str, Any],
    parts: Mapping[str, stored.Part],
    plan: Plan,
    state: TrainerState,
    best_weights: Sequence[np.ndarray],
) -> None:
    """It takes the place of the last one only when it is whole. `parts` are by file name."""
    config = keras.saving.serialize_keras_object(model)
    config.pop("compile_config", None)
    arrays: dict[str, Sequence[Any]] = {**_variables_of(model), "best": best_weights}
    own = {
        "model": config,
        "arrays": {group: list(map(_role, values)) for group, values in arrays.items()},
        "plan": {name: getattr(plan, name) for name in STORED},
        "position": vars(state),
    }
    with staging(folder) as draft:
        with zipfile.ZipFile(draft / CHECKPOINT, "w", strict_timestamps=False) as archive:
            archive.writestr(RECORD, json.dumps({**stored.HEADER, **record, **own}, default=_plain))
            for name, part in parts.items():
                part.save(draft / name)
                archive.write(draft / name, name)
            for group, values in arrays.items():
                for index, value in enumerate(values):
                    with archive.open(f"{group}/{index}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(value), allow_pickle=False)
        replace_checkpoint(draft)


def _variables_of(model: keras.Model) -> dict[str, Sequence[keras.Variable]]:
    """The model's include the states of its random generators, and adapters as they are."""
    inner = inner_optimizer(model.optimizer).variables
    known = set(map(id, inner))
    scale = [each for each in model.optimizer.variables if id(each) not in known]
    return {"model": model.variables, "optimizer": inner, "loss_scale": scale}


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
    """It reads from an open file, whose room on the disk is taken until `close`.

    Its `plan` has the `STORED` fields. The others are the task's to give.
    """

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.path, self.close = path, file.close
        with naming_damage(path):
            self._archive = zipfile.ZipFile(file)
            self._size = stored.checked_size(self._archive)
            content = self._archive.read(RECORD)
        self.record = record = stored.checked_record(content, path)
        with naming_damage(path):
            tables = ("model", "arrays", "examples", "made_with", "plan", "position")
            stored.check_types(record, {**dict.fromkeys(tables, dict), "tokenizing": str})
            stored.check_types(record["model"], {"config": dict})
            stored.check_types(record["arrays"], dict.fromkeys(_GROUPS, list))
            plan, position = record["plan"], record["position"]
            if record["format_version"] < 3:  # which kept a task's extras among these two
                rest = {n: v for n, v in (plan | position).items() if n not in (*STORED, *_STATE)}
                position["extras"] = {n: v for n, v in rest.items() if v is not None}
            stored.check_types(position, _STATE)
            stored.check_types(plan, {"learning_rate": float | int, "batch_tokens": int})
            self.state = TrainerState(**{name: position[name] for name in _STATE})
            for point in self.state.history:
                stored.check_types(point, dict.fromkeys(["step", *point], float | int))
            stored.check_types(self.state.extras, dict.fromkeys(self.state.extras, float | int))
            self.plan = Plan(**checked_choices(**{name: plan.get(name) for name in STORED}))

    def has(self, name: str) -> bool:
        return name in self._archive.namelist()

    def read(self, name: str, load: Callable[[Path], Any]) -> Any:
        """What `load` makes of the part's file of this name."""
        with (
            naming_full_tmpdir(),
            tempfile.TemporaryDirectory() as scratch,
            naming_damage(self.path),
        ):
            return load(Path(self._archive.extract(name, scratch)))

    def model(self, dtype: str) -> keras.Model:
        """With its latest weights, and with its adapters if it has any."""
        with naming_damage(self.path):
            check_model_config(own := self.record["model"], self._size)
            config = {**own, "config": {**own["config"], "dtype": dtype}}
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        self._restore("model", model.variables)
        return model

    def history(self) -> list[dict[str, float]]:
        return self.state.history

    def restore_training(self, model: keras.Model) -> list[np.ndarray]:
        """Set a compiled model's variables and its optimizer's, and return the best weights."""
        for group, variables in _variables_of(model).items():
            # Only float16 has a loss scale, and the run may have come from another machine.
            if group != "loss_scale" or len(variables) == len(self.record["arrays"][group]):
                self._restore(group, variables)
        return list(self._arrays("best"))

    def _restore(self, group: str, variables: Sequence[keras.Variable]) -> None:
        if list(map(_role, variables)) != self.record["arrays"][group]:
            raise UsageError(
                f"{self.path} has other variables for the {group} than there are here. Resume "
                "with the model and the release of Keras that it was written with."
            )
        for variable, value in zip(variables, self._arrays(group), strict=True):
            with naming_damage(self.path):
                variable.assign(value)

    def _arrays(self, group: str) -> Iterator[np.ndarray]:
        for index in range(len(self.record["arrays"][group])):
            with naming_damage(self.path):
                content = self._archive.read(f"{group}/{index}.npy")  # which checks its checksum
                array = np.load(io.BytesIO(content), allow_pickle=False)
            yield array
