"""The run folder: everything that is needed to load a task again."""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.tasks.folder_lock import locked
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
MANIFEST, CHECKPOINT, _MODEL = "task.json", "checkpoint.zip", "model.keras"
_HISTORY = "history.json"
# What reading a damaged file may raise. zipfile takes some damage for a password or a new method.
DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_TOKENIZER_FILES = {
    f"{name}{kind._file_suffix}": kind
    for name in ("tokenizer", "target_tokenizer")
    for kind in (SentencePieceTokenizer, ImportedTokenizer)
}
_FILES = (MANIFEST, CHECKPOINT, _MODEL, _HISTORY, *_TOKENIZER_FILES)
_DRAFT = ".draft-"


@dataclasses.dataclass(frozen=True)
class Run:
    task: str
    model: keras.Model
    tokenizers: dict[str, Tokenizer]  # by the name of the task's argument
    settings: dict[str, Any]  # the task's other arguments
    history: list[dict[str, float]]


@contextlib.contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Hold the folder for writing. It raises now, rather than after hours of training."""
    with locked(folder):
        taken = [name for name in _FILES if (folder / name).exists()]
        if taken and not overwrite:
            held = {MANIFEST: "a run", CHECKPOINT: "an unfinished run"}.get(taken[0], taken[0])
            go_on = ", train it on with `--resume`" if CHECKPOINT in taken else ""
            raise FileExistsError(
                f"{folder} already holds {held}. Choose another folder{go_on}, or replace it with "
                "`--overwrite` (in Python, `overwrite=True`)."
            )
        for left_by_a_crash in folder.glob(f"{_DRAFT}*"):
            shutil.rmtree(left_by_a_crash, ignore_errors=True)
        yield


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A place for new files, so that a full disk leaves the folder's own whole."""
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=_DRAFT) as draft:
            yield Path(draft)
    except (OSError, RuntimeError) as error:  # HDF5 raises either
        number = getattr(error, "errno", None)
        raise OSError(
            f"Cannot write in {folder}: {os.strerror(number) if number else error}. What it held "
            "is intact. Is its disk full?"
        ) from error


def put_in_place(draft: Path, names: Iterable[str]) -> None:
    """Each file is on the disk before any is renamed, so that a power cut leaves none half done."""
    names = list(names)
    for name in names:
        with (draft / name).open("r+b") as file:
            os.fsync(file.fileno())
    for name in names:
        (draft / name).replace(draft.parent / name)


def manifest_of(run: Run) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "task": run.task,
        "tokenizers": {name: f"{name}{each._file_suffix}" for name, each in run.tokenizers.items()},
        "settings": run.settings,
    }


def save_tokenizers(run: Run, folder: Path) -> list[str]:
    files = manifest_of(run)["tokenizers"]
    for name, tokenizer in run.tokenizers.items():
        tokenizer.save(folder / files[name])
    return list(files.values())


def write_run(folder: Path, run: Run, keeps_checkpoint: bool = False) -> None:
    """Write the run's own files in a `claimed` folder, and leave any others alone."""
    with staging(folder) as draft:
        _save_model(run.model, draft / _MODEL)
        names = [_MODEL, *save_tokenizers(run, draft)]
        manifest = {**manifest_of(run), "crc32": {name: _crc32(draft / name) for name in names}}
        if run.history:
            (draft / _HISTORY).write_text(json.dumps(run.history) + "\n")
            names.append(_HISTORY)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        put_in_place(draft, [*names, MANIFEST])
    for name in {*_FILES} - {*names, MANIFEST}:  # those of a replaced run
        if not (keeps_checkpoint and name == CHECKPOINT):
            (folder / name).unlink(missing_ok=True)


def _save_model(model: keras.Model, path: Path) -> None:
    """As `model.save(path)`, which would first hold a second copy of all weights in memory."""
    parts = path.with_suffix("")
    model.save(parts, zipped=False)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for part in sorted(parts.rglob("*")):
            if part.is_file():
                archive.write(part, part.relative_to(parts))


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def read_run(folder: Path) -> Run:
    if not (folder / MANIFEST).is_file():
        reason = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(
            f"{folder} is not a run folder: {reason}. Give the folder that training wrote. A "
            "Hugging Face model needs `ktb import` first (in Python, `ktb.pretrained.load`)."
        )
    with naming_damage(folder):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
    check_version(version, folder)
    with naming_damage(folder):
        for name in (_MODEL, *manifest["tokenizers"].values()):
            if not (folder / name).is_file() or _crc32(folder / name) != manifest["crc32"][name]:
                raise ValueError(f"{name} is missing, or is not the file that was saved.")
        tokenizers = load_tokenizers(manifest, folder)
        model = keras.saving.load_model(folder / _MODEL, safe_mode=True)
        settings = dict(manifest["settings"])
        return Run(manifest["task"], model, tokenizers, settings, _read_history(folder / _HISTORY))


def _read_history(path: Path) -> list[dict[str, float]]:
    try:
        return list(map(dict, json.loads(path.read_bytes()))) if path.exists() else []
    except DAMAGE as error:
        warnings.warn(f"{path} is damaged, but the model does not need it: {error}", stacklevel=2)
        return []


def load_tokenizers(manifest: Mapping[str, Any], folder: Path) -> dict[str, Tokenizer]:
    files = manifest["tokenizers"]
    return {name: _TOKENIZER_FILES[file].load(folder / file) for name, file in files.items()}


def check_version(version: int, place: Path) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The run in {place} has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-transformer-blocks."
        )


@contextlib.contextmanager
def naming_damage(place: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ValueError(
            f"The run in {place} is damaged, or its model is of a class that is not "
            f"registered with Keras: {error}"
        ) from error
