"""A finished run in its folder: everything that is needed to load a task again."""

import dataclasses
import json
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.data.splitting import SeenInputs
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.runs import folder as files
from keras_transformer_blocks.runs.folder import CHECKPOINT, HISTORY, MANIFEST, MODEL, naming_damage
from keras_transformer_blocks.runs.model_config import check_model_config
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.naive_bayes import NaiveBayes
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.version import __version__

FORMAT_VERSION = 2  # A run of format 1 is one without naive Bayes.
_TOKENIZERS = {
    (name, f"{name}{kind.file_suffix}"): kind
    for name in files.TOKENIZERS
    for kind in (SentencePieceTokenizer, ImportedTokenizer)
}


@dataclasses.dataclass(frozen=True)
class Run:
    task: str
    model: keras.Model
    tokenizers: dict[str, Tokenizer]  # by the name of the task's argument
    settings: dict[str, Any]  # the task's other arguments
    history: list[dict[str, float]]
    naive_bayes: NaiveBayes | None
    origin: Mapping[str, str] = dataclasses.field(default_factory=dict)  # see `Task.origin`
    trained_on: str | None = None  # a stored `SeenInputs`, if all its training is known


def start_manifest(run: Run, draft: Path) -> dict[str, Any]:
    """Save all but the model, and return what a run folder and a checkpoint both record."""
    names = {name: f"{name}{each.file_suffix}" for name, each in run.tokenizers.items()}
    for name, tokenizer in run.tokenizers.items():
        tokenizer.save(draft / names[name])
    own: dict[str, Any] = {"task": run.task, "tokenizers": names, "settings": run.settings}
    own |= {"version": __version__, "origin": dict(run.origin)}
    if run.naive_bayes is not None:
        run.naive_bayes.save(draft / files.NAIVE_BAYES)
    return {"format_version": FORMAT_VERSION, **own, "naive_bayes": run.naive_bayes is not None}


def parts_of(manifest: Mapping[str, Any]) -> list[str]:
    """The files that `start_manifest` saved."""
    counts = [files.NAIVE_BAYES] if manifest.get("naive_bayes") else []
    return [*manifest["tokenizers"].values(), *counts]


def write_run(folder: Path, run: Run, keeps_checkpoint: bool = False) -> None:
    """In a `claimed` folder, in place of any run that is there."""
    with files.staging(folder) as draft:
        _save_model(run.model, draft / MODEL)
        manifest = start_manifest(run, draft)
        names = [MODEL, *parts_of(manifest)]
        manifest["crc32"] = {name: files.crc32(draft / name) for name in names}
        if run.trained_on is not None:
            manifest["trained_on"] = run.trained_on
        if run.history:
            (draft / HISTORY).write_text(json.dumps(run.history) + "\n")
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        outdated = [name for name in files.FILES if name != CHECKPOINT or not keeps_checkpoint]
        files.replace_run(draft, outdated)


def _save_model(model: keras.Model, path: Path) -> None:
    """As `model.save(path)`, which would first hold a second copy of all weights in memory."""
    parts = path.with_suffix("")
    model.save(parts, zipped=False)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for part in sorted(parts.rglob("*")):
            if part.is_file():
                archive.write(part, part.relative_to(parts))


class FinishedRun:
    """Only `run` builds anything."""

    def __init__(self, path: Path) -> None:
        if not (manifest := files.current(path, MANIFEST)).is_file():
            reason = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
            raise FileNotFoundError(
                f"{path} is not a run folder: {reason}. Give the folder that training wrote. A "
                "Hugging Face model needs `ktb import` first (in Python, `ktb.pretrained.load`)."
            )
        self.path, self.record = path, checked_manifest(manifest.read_bytes(), manifest)

    def run(self, dtype: str) -> Run:
        """The model is in float32, as it was saved."""
        folder, record = self.path, self.record
        with naming_damage(folder):
            paths = {name: files.current(folder, name) for name in (MODEL, *parts_of(record))}
            for path in paths.values():
                if not path.is_file() or files.crc32(path) != record["crc32"][path.name]:
                    raise UsageError(f"{path.name} is missing, or is not the file that was saved.")
            with zipfile.ZipFile(paths[MODEL]) as archive:
                size = checked_size(archive)
                check_model_config(json.loads(archive.read("config.json")), size)
            tokenizers = load_tokenizers(record, folder)
            has_counts = files.NAIVE_BAYES in parts_of(record)
            counts = NaiveBayes.load(paths[files.NAIVE_BAYES]) if has_counts else None
            model = keras.saving.load_model(paths[MODEL], compile=False, safe_mode=True)
        return Run(record["task"], model, tokenizers, record["settings"], self._history(), counts)

    def _history(self) -> list[dict[str, float]]:
        path = files.current(self.path, HISTORY)
        try:
            return list(map(dict, files.json_in(path))) if path.exists() else []
        except files.DAMAGE as error:
            warnings.warn(f"{path} is unreadable, but the model needs none: {error}", stacklevel=2)
            return []


def inputs_seen_by(folder: Path, task: str) -> SeenInputs:
    """What a run has learned for this task. One that was trained without a record may know all."""
    if not files.current(folder, MANIFEST).is_file():
        return SeenInputs.everything()
    record = FinishedRun(folder).record
    if record["task"] != task:
        return SeenInputs()
    if "trained_on" in record:
        with naming_damage(folder):
            return SeenInputs(record["trained_on"])
    is_import = record["tokenizers"].get("tokenizer", "").endswith(ImportedTokenizer.file_suffix)
    is_untrained = is_import and not files.current(folder, HISTORY).exists()
    return SeenInputs() if is_untrained else SeenInputs.everything()


def checked_manifest(content: bytes, place: Path) -> dict[str, Any]:
    with naming_damage(place):
        manifest = json.loads(content)
        if (version := int(manifest["format_version"])) <= FORMAT_VERSION:
            check_types(manifest, {"task": str, "tokenizers": dict, "settings": dict})
            if not set(manifest["tokenizers"].items()) <= _TOKENIZERS.keys():
                raise UsageError(f"{manifest['tokenizers']} are not a run's tokenizers.")
            return manifest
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


def load_tokenizers(manifest: Mapping[str, Any], folder: Path) -> dict[str, Tokenizer]:
    named = manifest["tokenizers"].items()
    return {name: _TOKENIZERS[name, file].load(files.current(folder, file)) for name, file in named}
