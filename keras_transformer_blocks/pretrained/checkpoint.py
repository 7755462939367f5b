"""A checkpoint's files: in a local folder, or fetched from the hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tensor_files import torch_for
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.runs.folder import MANIFEST

_SAFETENSORS, _PICKLED, _INDEX = "model.safetensors", "pytorch_model.bin", ".index.json"
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    _SAFETENSORS + _INDEX,
    _PICKLED + _INDEX,
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "chat_template.jinja",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "spiece.model",
    "source.spm",
    "target.spm",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*Pooling/config.json",
]


class Checkpoint:
    """The weights are fetched last, so that a refusal costs no long download."""

    def __init__(self, name: str | os.PathLike[str], revision: str | None) -> None:
        self.name = os.fspath(name)
        self._is_local = Path(name).expanduser().is_dir()
        if self._is_local and revision is not None:
            raise invalid("revision", f"is for a name on the hub, but {name} is a folder.")
        self.folder = Path(name).expanduser()
        if self.folder.is_file():
            raise NotADirectoryError(f"{name} is a file. Give the checkpoint's folder.")
        if not self._is_local and (
            isinstance(name, os.PathLike) or name.startswith((".", "/", "~"))
        ):
            raise FileNotFoundError(f"There is no folder {name}.")
        if self.has(MANIFEST):
            raise UsageError(f"{name} is a run already, and needs no import.")
        self.origin = {"checkpoint": self.name}
        if not self._is_local:
            self.folder = _download(self.name, revision, SMALL_FILES)
            self.origin["revision"] = self.folder.name  # The hub's cache names it by its commit.
        if not self.has("config.json"):
            raise FileNotFoundError(
                f"{name} has no config.json. Give a folder that transformers' `save_pretrained` "
                "wrote, or the name of such a model on the hub."
            )
        self.config = self.settings("config.json")
        self.spare_files: dict[str, bytes] = {}  # more that is needed only to write it out again

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def read(self, file: str) -> bytes:
        if not self.has(file):
            raise FileNotFoundError(f"{self.name} has no {file}.")
        return (self.folder / file).read_bytes()

    def json(self, file: str) -> Any:
        try:
            return json.loads(self.read(file))
        except ValueError as error:
            raise UsageError(f"{file} of {self.name} is damaged: {error}.") from None

    def settings(self, file: str, required: bool = False) -> Settings:
        values = self.json(file) if required or self.has(file) else {}
        return Settings(values, f"{file} of {self.name}")

    def weights(self, base: str) -> Weights:
        """`base` begins the tensors' names in some checkpoints of a family, and is left off."""
        files = self._weight_files(_SAFETENSORS)
        if not files:
            if not self._is_local:
                torch_for(self.name)  # before a long download
            files = self._weight_files(_PICKLED)
        if not files:
            raise FileNotFoundError(f"{self.name} has neither {_SAFETENSORS} nor {_PICKLED}.")
        return Weights([self.folder / file for file in files], base, self.name)

    def _weight_files(self, whole: str) -> list[str]:
        """That file, or its shards, or none."""
        files, ending = [whole], Path(whole).suffix
        if self.has(whole + _INDEX) and not self.has(whole):
            index = self.settings(whole + _INDEX)
            files = sorted(set(index["weight_map"].values()))
            if not all(re.fullmatch(rf"[\w.-]+\{ending}", file) for file in files):
                raise index.refusal("weight_map", f"shards must be {ending} files beside it")
        if not self._is_local:  # the folder is named after its commit
            _download(self.name, self.folder.name, files)
        return [] if files == [whole] and not self.has(whole) else files


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files)
        )
    except HFValidationError:
        raise FileNotFoundError(
            f"{name} is neither a folder nor a name on the hub, such as google-t5/t5-small."
        ) from None
    except Exception as error:  # each HTTP library that the hub has used raises its own kinds
        raise OSError(
            f"{name} is not a folder, and could not be fetched from the hub. Check the name, any "
            "revision and the connection; a private or gated model needs `hf auth login`. The "
            f"hub's client says: {error}"
        ) from error
