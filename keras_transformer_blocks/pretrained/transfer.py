"""Walking a table of weight names, which is the same for an import and for the way back."""

import abc
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

# From a layer's attribute path to its name in the checkpoint, less `.weight`. Several paths are
# those of layers that it stores as one, in that order.
Table = Mapping[Any, str]
QUERY_KEY_VALUE = tuple(f"self_attention.{each}_dense" for each in ("query", "key", "value"))


class Layout(NamedTuple):
    """How one stored tensor holds some variables."""

    transposed: bool = False
    groups: int = 1  # such as heads. Each has a share of every variable, one after the other.
    first_row: int = 0  # those before it are never read
    offset: float = 0.0  # a variable is this plus what is stored
    is_a_row: bool = False  # a vector that is stored as a matrix

    def unpacked(self, stored: np.ndarray, count: int) -> list[np.ndarray]:
        stored = stored.ravel() if self.is_a_row else stored
        whole = (stored.T if self.transposed else stored)[self.first_row :]
        whole = whole + self.offset if self.offset else whole
        if count == 1:
            return [whole]
        shares = np.array_split(whole, self.groups * count, -1)
        return [np.concatenate(shares[index::count], -1) for index in range(count)]

    def packed(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        by_group = zip(*(np.split(part, self.groups, -1) for part in parts), strict=True)
        whole = np.concatenate([share for group in by_group for share in group], -1) - self.offset
        whole = np.pad(whole, [(self.first_row, 0), *[(0, 0)] * (whole.ndim - 1)])
        whole = whole[None] if self.is_a_row else whole
        return np.ascontiguousarray(whole.T if self.transposed else whole)


class Transfer(abc.ABC):
    """Between a model and a checkpoint. Its subclass decides in which direction."""

    has_linear_kernels = True  # (outputs, inputs), as PyTorch's `Linear` stores them
    gain_offset = 0.0  # Gemma stores a norm's gain less 1
    fused_groups = 1  # GPT-NeoX stores queries, keys and values head by head

    @abc.abstractmethod
    def move(self, variables: Sequence[keras.Variable], name: str, layout: Layout) -> None:
        """Between these variables and the one tensor that holds them."""

    @abc.abstractmethod
    def move_table(self, variable: keras.Variable, *names: str) -> None:
        """For a large one, which may be stored under any of several names."""

    def layers(self, owner: keras.Layer, table: Table, start: str = "") -> None:
        for key, name in table.items():
            paths, groups = ([key], 1) if isinstance(key, str) else (key, self.fused_groups)
            weights = (operator.attrgetter(path)(owner).weights for path in paths)
            for variables in zip(*weights, strict=True):
                kind = variables[0].name
                transposed = kind == "kernel" and self.has_linear_kernels
                layout = Layout(transposed, groups, offset=self.gain_offset * (kind == "gamma"))
                ending = "bias" if kind in ("bias", "beta") else "weight"
                self.move(variables, f"{start}{name}.{ending}", layout)

    def blocks(self, stack: keras.Layer, table: Table, start: str) -> None:
        for index, block in enumerate(stack.blocks):
            self.layers(block, table, f"{start}.{index}.")
