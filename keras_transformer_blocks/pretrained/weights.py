"""Moving a checkpoint's tensors into a model, one at a time, with each accounted for."""

import contextlib
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.errors import UsageError

_FLOATS = ("F16", "BF16", "F32", "F64")
_ROWS_AT_ONCE = 2048


class Weights:
    """A table maps a layer's attribute path to its name in the checkpoint, less `.weight`."""

    def __init__(self, files: Sequence[Path], base: str, owner: str) -> None:
        self._owner = owner
        self._places: dict[str, tuple[Path, str]] = {}
        for file in files:
            with self._open(file) as tensors:
                stored_names = tensors.keys()
            self._places |= {_usual_name(stored, base): (file, stored) for stored in stored_names}
        self._unread = set(self._places)
        self._assigned: set[int] = set()

    @contextlib.contextmanager
    def _open(self, file: Path) -> Iterator[Any]:
        import safetensors

        try:
            with safetensors.safe_open(file, "numpy") as tensors:
                yield tensors
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise UsageError(
                f"{file.name} of {self._owner} is missing or damaged ({error}). Fetch it again."
            ) from None

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def take(self, *names: str, rows: slice = slice(None)) -> np.ndarray:
        """In float32. Several names are those under which one shared tensor may be stored."""
        first, *others = self._present(names)
        values = self._read(first, rows)
        for other in others:
            if not np.array_equal(values, self._read(other, rows)):
                raise UsageError(
                    f"`{first}` and `{other}` of {self._owner} differ, which is not supported: "
                    "these layers share one tensor for both."
                )
        return values

    def _present(self, names: Sequence[str]) -> list[str]:
        if found := [name for name in names if name in self]:
            return found
        raise UsageError(f"{self._owner} lacks the tensor `{names[0]}`.")

    @contextlib.contextmanager
    def _stored(self, name: str) -> Iterator[Any]:
        # Opened for each read, because the pages of an open file count as the process's memory.
        file, stored = self._places[name]
        with self._open(file) as tensors:
            yield tensors.get_slice(stored)

    def _read(self, name: str, rows: slice) -> np.ndarray:
        with self._stored(name) as tensor:
            if (dtype := tensor.get_dtype()) not in _FLOATS:
                raise UsageError(f"`{name}` of {self._owner} is {dtype}, not one of {_FLOATS}.")
            self._unread.discard(name)
            return tensor[rows].astype("float32", copy=False)

    def ties(self, output: str, embeddings: Sequence[str], by_config: bool) -> bool:
        """Whether the output table is the embedding. As in transformers, the tensors decide."""
        if output not in self or not any(name in self for name in embeddings):
            return by_config
        return by_config and np.array_equal(self.take(output), self.take(*embeddings))

    def _claim(self, variable: keras.Variable, shape: Sequence[int], name: str) -> None:
        if tuple(variable.shape) != tuple(shape):
            raise UsageError(
                f"`{name}` of {self._owner} gives the shape {tuple(shape)}, but its config.json "
                f"implies {tuple(variable.shape)}."
            )
        self._assigned.add(id(variable))

    def assign(self, variable: keras.Variable, values: np.ndarray, name: str) -> None:
        self._claim(variable, values.shape, name)
        variable.assign(values)

    def fill_shared(self, variable: keras.Variable, *names: str) -> None:
        """In parts, because a vocabulary's table may be half of a model."""
        for name in self._present(names):
            with self._stored(name) as tensor:
                self._claim(variable, tensor.get_shape(), name)
        if not on_tensorflow():  # whose variables alone can be assigned in parts
            return variable.assign(self.take(*names))
        for start in range(0, variable.shape[0], _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, variable.shape[0]))
            variable.value[rows].assign(self.take(*names, rows=rows))

    def fill(
        self, owner: keras.Layer, table: Mapping[str, str], start: str = "", transposed: bool = True
    ) -> None:
        """Kernels are `transposed` where PyTorch's `Linear` stored them: (outputs, inputs)."""
        for path, ending in table.items():
            for variable in operator.attrgetter(path)(owner).weights:
                part = "bias" if variable.name in ("bias", "beta") else "weight"
                name = f"{start}{ending}.{part}"
                values = self.take(name)
                turns = transposed and variable.name == "kernel"
                self.assign(variable, values.T if turns else values, name)

    def fill_blocks(
        self, stack: keras.Layer, table: Mapping[str, str], start: str, transposed: bool = True
    ) -> None:
        for index, block in enumerate(stack.blocks):
            self.fill(block, table, f"{start}.{index}.", transposed)

    def finish(self, model: keras.Model, unused: Sequence[str] = ()) -> None:
        """`unused` has a pattern for each kind of tensor that transformers ignores too."""
        left = sorted(n for n in self._unread if not any(re.fullmatch(p, n) for p in unused))
        if left:
            raise UsageError(
                f"{self._owner} has {len(left)} tensors that no layer here would use, so its "
                f"outputs could differ: {', '.join(self._places[name][1] for name in left[:5])}."
            )
        if empty := [weight.path for weight in model.weights if id(weight) not in self._assigned]:
            raise UsageError(f"{self._owner} has no tensor for {', '.join(empty[:5])}.")


def _usual_name(stored: str, base: str) -> str:
    name = stored.removeprefix(base)
    # Checkpoints that came from TensorFlow 1 kept its names for a norm's weights.
    return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
