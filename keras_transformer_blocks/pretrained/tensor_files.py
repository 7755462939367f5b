"""A file of a checkpoint's tensors: safetensors, or one that PyTorch pickled."""

import contextlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from keras_transformer_blocks.errors import MissingPackageError, UsageError

_FLOATS = ("F16", "BF16", "F32", "F64")
_SAFE_TORCH = "2.6"  # Before it, a file could run code despite `weights_only` (CVE-2025-32434).


class TensorFile(Protocol):
    names: list[str]

    def shape(self, name: str) -> tuple[int, ...]: ...

    def read(self, name: str, rows: slice) -> np.ndarray:
        """In float32."""


def open_tensors(path: Path, owner: str) -> TensorFile:
    return (_Safetensors if path.suffix == ".safetensors" else _Pickled)(path, owner)


class _Safetensors:
    def __init__(self, path: Path, owner: str) -> None:
        self._path, self._owner = path, owner
        with self._open() as tensors:
            self.names = tensors.keys()

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        """For each read, because the pages of an open file count as the process's memory."""
        import safetensors

        try:
            with safetensors.safe_open(self._path, "numpy") as tensors:
                yield tensors
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise _damaged(self._path, self._owner, error) from None

    def shape(self, name: str) -> tuple[int, ...]:
        with self._open() as tensors:
            return tuple(tensors.get_slice(name).get_shape())

    def read(self, name: str, rows: slice) -> np.ndarray:
        with self._open() as tensors:
            tensor = tensors.get_slice(name)
            if tensor.get_dtype() not in _FLOATS:
                raise _not_float(name, self._owner, tensor.get_dtype())
            return tensor[rows].astype("float32", copy=False)


class _Pickled:
    def __init__(self, path: Path, owner: str) -> None:
        torch, self._owner = torch_for(owner), owner
        try:
            self._tensors = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise UsageError(
                f"{path.name} of {owner} is damaged, or holds more than tensors. Code from a "
                "checkpoint is never run."
            ) from None
        except Exception as error:  # a broken pickle can raise any kind
            raise _damaged(path, owner, error) from None
        tensors = self._tensors.values() if isinstance(self._tensors, dict) else [None]
        if not all(map(torch.is_tensor, tensors)):
            raise UsageError(f"{path.name} of {owner} does not hold a model's tensors by name.")
        self.names = list(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._tensors[name].shape)

    def read(self, name: str, rows: slice) -> np.ndarray:
        tensor = self._tensors[name]
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise _not_float(name, self._owner, tensor.dtype)
        return tensor[rows].detach().float().numpy()


def torch_for(owner: str) -> Any:
    with contextlib.suppress(ImportError):
        import torch

        if torch.__version__ >= _SAFE_TORCH:  # which compares as a version
            return torch
    raise MissingPackageError(
        f"{owner} has no model.safetensors, and reading pytorch_model.bin needs PyTorch "
        f"{_SAFE_TORCH} or later. Run `pip install torch`. Or, if the hub lists a pull request "
        "that adds safetensors, name it with `--revision refs/pr/N` (in Python, `revision=`)."
    )


def _damaged(path: Path, owner: str, error: Exception) -> UsageError:
    cause = str(error).partition("\n")[0][:200] or type(error).__name__
    return UsageError(f"{path.name} of {owner} is missing or damaged ({cause}). Fetch it again.")


def _not_float(name: str, owner: str, dtype: Any) -> UsageError:
    return UsageError(f"`{name}` of {owner} is {dtype}, not one of {_FLOATS}.")
