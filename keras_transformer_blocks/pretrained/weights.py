"""Moving a checkpoint's tensors into a model, one at a time, with each accounted for."""

import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.pretrained.tensor_files import tensors_in
from keras_transformer_blocks.pretrained.transfer import Layout, Transfer

_ROWS_AT_ONCE = 2048


class Weights(Transfer):
    """A checkpoint's tensors, by their names without the `base`."""

    def __init__(self, files: Sequence[Path], base: str, owner: str) -> None:
        self._owner = owner
        self._stored = {
            _usual_name(each.name, base): each for path in files for each in tensors_in(path, owner)
        }
        self._unread = set(self._stored)
        self._assigned: set[int] = set()
        self.without_bias = "(?!)"  # a pattern of the biases that stay 0, as the model has none

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def take(self, *names: str, rows: slice = slice(None)) -> np.ndarray:
        """In float32. Several names are those under which one shared tensor may be stored."""
        first, *others = self._present(names)
        self._unread.difference_update(names)
        values = self._stored[first].read(rows)
        for other in others:
            if not np.array_equal(values, self._stored[other].read(rows)):
                raise UsageError(
                    f"`{first}` and `{other}` of {self._owner} differ, which is not supported: "
                    "these layers share one tensor for both."
                )
        return values

    def _present(self, names: Sequence[str]) -> list[str]:
        if found := [name for name in names if name in self]:
            return found
        raise UsageError(f"{self._owner} lacks the tensor `{names[0]}`.")

    def ties(self, output: str, embeddings: Sequence[str], by_config: bool) -> bool:
        """Whether the output table is the embedding. As in transformers, the tensors decide."""
        if output not in self or not any(name in self for name in embeddings):
            return by_config
        return by_config and all(
            np.array_equal(self.take(output, rows=rows), self.take(*embeddings, rows=rows))
            for rows in _in_parts(self._stored[output].shape[0])
        )

    def _claim(self, variable: keras.Variable, shape: Sequence[int], name: str) -> None:
        if tuple(variable.shape) != tuple(shape):
            raise UsageError(
                f"`{name}` of {self._owner} gives the shape {tuple(shape)}, but its config.json "
                f"implies {tuple(variable.shape)}."
            )
        self._assigned.add(id(variable))

    def move_table(self, variable: keras.Variable, *names: str) -> None:
        """In parts, because a vocabulary's table may be half of a model."""
        for name in self._present(names):
            self._claim(variable, self._stored[name].shape, name)
        if not on_tensorflow():  # whose variables alone can be assigned in parts
            return variable.assign(self.take(*names))
        for rows in _in_parts(variable.shape[0]):
            variable.value[rows].assign(self.take(*names, rows=rows))

    def move(self, variables: Sequence[keras.Variable], name: str, layout: Layout) -> None:
        if name not in self and re.fullmatch(self.without_bias, name):
            self._assigned.update(map(id, variables))
            return
        parts = layout.unpacked(self.take(name), len(variables))
        for variable, values in zip(variables, parts, strict=True):
            self._claim(variable, values.shape, name)
            variable.assign(values)

    def finish(self, model: keras.Model, unused: Sequence[str] = ()) -> None:
        """`unused` has a pattern for each kind of tensor that transformers ignores too."""
        left = sorted(n for n in self._unread if not any(re.fullmatch(p, n) for p in unused))
        if left:
            raise UsageError(
                f"{self._owner} has {len(left)} tensors that no layer here would use, so its "
                f"outputs could differ: {', '.join(self._stored[name].name for name in left[:5])}."
            )
        if empty := [weight.path for weight in model.weights if id(weight) not in self._assigned]:
            raise UsageError(f"{self._owner} has no tensor for {', '.join(empty[:5])}.")


def _in_parts(count: int) -> list[slice]:
    return [slice(n, min(n + _ROWS_AT_ONCE, count)) for n in range(0, count, _ROWS_AT_ONCE)]


def _usual_name(stored: str, base: str) -> str:
    name = stored.removeprefix(base)
    # Checkpoints that came from TensorFlow 1 kept its names for a norm's weights.
    return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
