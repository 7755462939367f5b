"""The run folder: everything that is needed to load a task again."""

import dataclasses
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
_MANIFEST, _MODEL = "task.json", "model.keras"
_TOKENIZER_FILES = {
    f"{name}{kind._file_suffix}": kind
    for name in ("tokenizer", "target_tokenizer")
    for kind in (SentencePieceTokenizer, ImportedTokenizer)
}
_FILES = (_MANIFEST, _MODEL, *_TOKENIZER_FILES)


@dataclasses.dataclass(frozen=True)
class Run:
    task: str
    model: keras.Model
    tokenizers: dict[str, Tokenizer]  # by the name of the task's argument
    settings: dict[str, Any]  # the task's other arguments


def check_can_write(folder: Path, overwrite: bool) -> None:
    """Raise now, rather than after hours of training, if `write_run` would."""
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {'a run' if _MANIFEST in taken else taken[0]}. Choose another "
            "folder, or replace it with `--overwrite` (in Python, `overwrite=True`)."
        )
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file, so it cannot hold a run.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise type(error)(f"Cannot write in {existing}: {error.strerror}.") from None


def write_run(folder: Path, run: Run, overwrite: bool) -> None:
    """Write the run's own files, and leave any others in `folder` alone."""
    check_can_write(folder, overwrite)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        _write_parts(folder, run)
    except BaseException:
        if is_new:
            shutil.rmtree(folder)
        raise


def _write_parts(folder: Path, run: Run) -> None:
    files = {name: f"{name}{each._file_suffix}" for name, each in run.tokenizers.items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": run.task,
        "tokenizers": files,
        "settings": run.settings,
    }
    # Nothing is replaced until all is written, so a full disk leaves an earlier run whole.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unfinished-") as staging:
        _save_model(run.model, Path(staging, _MODEL))
        for name, tokenizer in run.tokenizers.items():
            tokenizer.save(Path(staging, files[name]))
        Path(staging, _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        for name in (_MODEL, *files.values(), _MANIFEST):
            Path(staging, name).replace(folder / name)
    for name in _TOKENIZER_FILES.keys() - files.values():  # those of a replaced run
        (folder / name).unlink(missing_ok=True)


def _save_model(model: keras.Model, path: Path) -> None:
    """As `model.save(path)`, which would first hold a second copy of all weights in memory."""
    parts = path.with_suffix("")
    model.save(parts, zipped=False)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for part in sorted(parts.rglob("*")):
            if part.is_file():
                archive.write(part, part.relative_to(parts))


def read_run(folder: Path) -> Run:
    if not (folder / _MANIFEST).is_file():
        reason = f"it has no {_MANIFEST}" if folder.exists() else "it does not exist"
        raise FileNotFoundError(
            f"{folder} is not a run folder: {reason}. Give the folder that training wrote. A "
            "Hugging Face model needs `ktb import` first (in Python, `ktb.pretrained.load`)."
        )
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        run = None if is_newer else _read_parts(folder, manifest)
    except (ValueError, KeyError, TypeError, OSError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The run in {folder} is damaged, or its model is of a class that is not "
            f"registered with Keras: {error}"
        ) from error
    if run is None:
        raise ValueError(
            f"The run in {folder} has format {manifest['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade keras-transformer-blocks."
        )
    return run


def _read_parts(folder: Path, manifest: dict[str, Any]) -> Run:
    if not zipfile.is_zipfile(folder / _MODEL):
        raise ValueError(f"{_MODEL} is missing or incomplete.")
    tokenizers = {
        name: _TOKENIZER_FILES[file].load(folder / file)
        for name, file in dict(manifest["tokenizers"]).items()
    }
    model = keras.saving.load_model(folder / _MODEL)
    return Run(manifest["task"], model, tokenizers, manifest["settings"])
