"""A finished run in its folder: a model, a record, and the files of a task's parts."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import keras

from keras_transformer_blocks.errors import UsageError, warn
from keras_transformer_blocks.runs import folder as files
from keras_transformer_blocks.runs.folder import HISTORY, MANIFEST, MODEL, naming_damage
from keras_transformer_blocks.runs.model_config import check_model_config
from keras_transformer_blocks.version import __version__

FORMAT_VERSION = 3  # Each has added to the one before. `checkpoint.py` has the one migration.
HEADER = {"format_version": FORMAT_VERSION, "version": __version__}


class Part(Protocol):
    """What a task stores in a file of its own, such as a tokenizer."""

    def save(self, path: Path) -> None: ...


def write_run(
    folder: Path,
    model: keras.Model,
    record: Mapping[str, Any],
    parts: Mapping[str, Part],
    history: list[dict[str, float]],
    keeps_checkpoint: bool = False,
) -> None:
    """In a `claimed` folder, in place of any run that is there. `parts` are by file name."""
    with files.staging(folder) as draft:
        _save_model(model, draft / MODEL)
        for name, part in parts.items():
            part.save(draft / name)
        if history:
            (draft / HISTORY).write_text(json.dumps(history) + "\n")
        checksums = {name: files.crc32(draft / name) for name in (MODEL, *parts)}
        manifest = {**HEADER, **record, "crc32": checksums}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        files.replace_run(draft, keeps_checkpoint)


def _save_model(model: keras.Model, path: Path) -> None:
    """As `model.save(path)`, which would first hold a second copy of all weights in memory."""
    parts = path.with_suffix("")
    model.save(parts, zipped=False)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for part in sorted(parts.rglob("*")):
            if part.is_file():
                archive.write(part, part.relative_to(parts))


class FinishedRun:
    """Opening one reads only its `record`. A `Checkpoint` has the same methods."""

    def __init__(self, path: Path) -> None:
        if not (manifest := files.current(path, MANIFEST)).is_file():
            reason = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
            raise FileNotFoundError(
                f"{path} is not a run folder: {reason}. Give the folder that training wrote. A "
                "Hugging Face model needs `ktb import` first (in Python, `ktb.pretrained.load`)."
            )
        self.path, self.record = path, checked_record(manifest.read_bytes(), manifest)

    def has(self, name: str) -> bool:
        with naming_damage(self.path):
            return name in self.record["crc32"]

    def read(self, name: str, load: Callable[[Path], Any]) -> Any:
        """What `load` makes of the run's file of this name."""
        with naming_damage(self.path):
            path = files.current(self.path, name)
            if not path.is_file() or files.crc32(path) != self.record["crc32"][name]:
                raise UsageError(f"{name} is missing, or is not the file that was saved.")
            return load(path)

    def model(self, dtype: str) -> keras.Model:
        """It is in float32, as it was saved."""
        return self.read(MODEL, _load_model)

    def history(self) -> list[dict[str, float]]:
        path = files.current(self.path, HISTORY)
        try:
            return list(map(dict, files.json_in(path))) if path.exists() else []
        except files.DAMAGE as error:
            warn(f"{path} is unreadable, but the model needs none: {error}")
            return []


def _load_model(path: Path) -> keras.Model:
    with zipfile.ZipFile(path) as archive:
        size = checked_size(archive)
        check_model_config(json.loads(archive.read("config.json")), size)
    return keras.saving.load_model(path, compile=False, safe_mode=True)


def checked_record(content: bytes, place: Path) -> dict[str, Any]:
    """The JSON of a run folder or of a checkpoint, if this release can read it."""
    with naming_damage(place):
        record = json.loads(content)
        if (version := int(record["format_version"])) <= FORMAT_VERSION:
            check_types(record, {"task": str, "tokenizers": dict, "settings": dict})
            return record
    raise UsageError(
        f"The run in {place} has format {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade keras-transformer-blocks."
    )


def check_types(record: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    for name, kind in types.items():
        if not isinstance(record[name], kind):
            raise UsageError(f"`{name}` cannot be {record[name]!r:.60}.")


def checked_size(archive: zipfile.ZipFile) -> int:
    """Its bytes on disk. Runs are not compressed, and weights hardly shrink if someone does it."""
    packed = sum(each.compress_size for each in archive.infolist())
    if sum(each.file_size for each in archive.infolist()) > 100 * packed:
        raise UsageError("it unpacks to over 100 times its size.")
    return packed
