"""The checkpoint: one file with a task and all the state of its training."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_transformer_blocks.tasks import run_folder
from keras_transformer_blocks.tasks.run_folder import CHECKPOINT, Run, naming_damage

_RECORD = "checkpoint.json"


def write_checkpoint(
    folder: Path, run: Run, record: Mapping[str, Any], arrays: Mapping[str, Sequence[Any]]
) -> None:
    """It takes the place of the last one only when it is whole."""
    model = keras.saving.serialize_keras_object(run.model)
    model.pop("compile_config", None)
    roles = {group: list(map(_role, values)) for group, values in arrays.items()}
    record = {**run_folder.manifest_of(run), "model": model, "arrays": roles, **record}
    with run_folder.staging(folder) as draft:
        with zipfile.ZipFile(draft / CHECKPOINT, "w", strict_timestamps=False) as archive:
            archive.writestr(_RECORD, json.dumps(record, default=_plain))
            for name in run_folder.save_tokenizers(run, draft):
                archive.write(draft / name, name)
            for group, values in arrays.items():
                for index, value in enumerate(values):
                    with archive.open(f"{group}/{index}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(value), allow_pickle=False)
        run_folder.put_in_place(draft, [CHECKPOINT])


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
        with naming_damage(self.path):
            self._archive = zipfile.ZipFile(file)
            self.record = json.loads(self._archive.read(_RECORD))
            version = int(self.record["format_version"])
        run_folder.check_version(version, path)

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
            raise ValueError(
                f"{self.path} has other variables for the {group} than there are here. Resume "
                "with the model and the release of Keras that it was written with."
            )
        for variable, value in zip(variables, self.arrays(group), strict=True):
            variable.assign(value)

    def run(self, dtype: str) -> Run:
        """The task with its latest weights, and with its adapters if it has any."""
        with naming_damage(self.path):
            files = {name: self._archive.read(name) for name in self.record["tokenizers"].values()}
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, Path(name).name).write_bytes(content)
            with naming_damage(self.path):
                tokenizers = run_folder.load_tokenizers(self.record, Path(scratch))
        with naming_damage(self.path):
            stored = self.record["model"]
            config = {**stored, "config": {**stored["config"], "dtype": dtype}}
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        self.restore("model", model.variables)
        history = self.record["position"]["history"]
        return Run(self.record["task"], model, tokenizers, self.record["settings"], history)
