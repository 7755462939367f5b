"""A file of a checkpoint's tensors: safetensors, or one that PyTorch pickled."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks.errors import MissingPackageError, UsageError

_FLOATS = ("F16", "BF16", "F32", "F64")
_SAFE_TORCH = "2.6"  # Before it, a file could run code despite `weights_only` (CVE-2025-32434).


class Stored(NamedTuple):
    """A tensor that is still in its file."""

    name: str
    shape: Sequence[int]
    read: Callable[[slice], np.ndarray]  # those rows, in float32


def tensors_in(path: Path, owner: str) -> list[Stored]:
    return (_safetensors if path.suffix == ".safetensors" else _pickled)(path, owner)


def _safetensors(path: Path, owner: str) -> list[Stored]:
    import safetensors

    @contextlib.contextmanager
    def opened() -> Iterator[Any]:
        """For each read, because the pages of an open file count as the process's memory."""
        try:
            with safetensors.safe_open(path, "numpy") as tensors:
                yield tensors
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise _damaged(path, owner, error) from None

    def read(name: str, rows: slice) -> np.ndarray:
        with opened() as tensors:
            tensor = tensors.get_slice(name)
            if tensor.get_dtype() not in _FLOATS:
                raise _not_float(name, owner, tensor.get_dtype())
            return tensor[rows].astype("float32", copy=False)

    with opened() as tensors:
        names = tensors.keys()
        return [Stored(n, tensors.get_slice(n).get_shape(), partial(read, n)) for n in names]


def _pickled(path: Path, owner: str) -> list[Stored]:
    torch = torch_for(owner)
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path.name} of {owner} is damaged, or holds more than tensors. Code from a "
            "checkpoint is never run."
        ) from None
    except Exception as error:  # a broken pickle can raise any kind
        raise _damaged(path, owner, error) from None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise UsageError(f"{path.name} of {owner} does not hold a model's tensors by name.")

    def read(name: str, rows: slice) -> np.ndarray:
        tensor = tensors[name]
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise _not_float(name, owner, tensor.dtype)
        return tensor[rows].detach().float().numpy()

    return [Stored(name, tensor.shape, partial(read, name)) for name, tensor in tensors.items()]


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
