"""Series, images and video, cut into patches, as a sequence."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import asserted
from keras_transformer_blocks.errors import invalid, mistake
from keras_transformer_blocks.layers import checks, grid_positions
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.dense import new_projection
from keras_transformer_blocks.layers.masks import as_bool, over_first_axes, zero_padding
from keras_transformer_blocks.layers.sequence_layer import SequenceLayer, sequence_call

Sizes = int | Sequence[int]


@serializable
class PatchEmbedding(SequenceLayer):
    """Cuts a series, an image or a video into patches, and projects each to a vector.

    Args:
        patch_size: One size for all axes, or one for each.
        hidden_dim: Width of the vectors.
        position: "learned" adds a trained vector for each place of the grid, and resizes that
            table for an input of another size. "sinusoidal" gives each axis an equal share of the
            features. By default none.
        input_size: The size that a learned table is made for. By default the first input's.
        use_bias, kernel_initializer, kernel_regularizer: As in `Dense`.

    Call:
        inputs: `(batch, one to three axes, channels)`, to `(batch, patches, hidden_dim)`. The
            last of those axes runs fastest.
        padding_mask: The input's shape without the channels. By default the mask that it carries.
            A patch is padding if all of it is, and positions span only a row's real patches.

    Example:
        >>> ktb.layers.PatchEmbedding(4, 32, position="learned")(np.ones((2, 16, 12, 3))).shape
        TensorShape([2, 12, 32])
    """

    def __init__(
        self,
        patch_size: Sizes,
        hidden_dim: int,
        position: str | None = None,
        *,
        input_size: Sizes | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.patch_size = _checked_sizes("patch_size", patch_size)
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        if position is not None:
            checks.check_choice("position", position, ("learned", "sinusoidal"))
        if input_size is not None and position != "learned":
            raise invalid("input_size", 'is only for `position="learned"`.')
        self.position = position
        self.input_size = None if input_size is None else _checked_sizes("input_size", input_size)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def build(self, input_shape: Shape) -> None:
        self._width = self._check_shape(input_shape)
        self._patch = _for_each_axis("patch_size", self.patch_size, input_shape)
        grid = self._grid(input_shape[1:-1])
        if self.position == "sinusoidal" and self.hidden_dim < 2 * len(grid):
            raise invalid("hidden_dim", "needs two features for each axis's sinusoidal positions.")
        sizes = (math.prod(self._patch) * self._width, self.hidden_dim)
        own = {"use_bias": self.use_bias, "dtype": self.dtype_policy}
        self.projection = new_projection(self, "projection", sizes, **own)
        if self.position != "learned":
            return
        if self.input_size is not None:
            grid = self._grid(_for_each_axis("input_size", self.input_size, input_shape))
        if None in grid:
            raise invalid("input_size", f"must be given: a table cannot be made for {input_shape}.")
        start = keras.initializers.RandomNormal(stddev=self.hidden_dim**-0.5)
        shape = (*grid, self.hidden_dim)
        self.embeddings = self.add_weight(shape, start, name="embeddings", autocast=False)

    def _check_shape(self, shape: Shape, width: int | None = None, argument: str = "inputs") -> int:
        width = checks.check_features(self, shape, width)
        axes = [len(self._patch)] if self.built else [1, 2, 3]
        if len(shape) - 2 not in axes:
            raise mistake(
                "inputs",
                f"PatchEmbedding needs `inputs` with {' or '.join(map(str, axes))} axes between "
                f"the batch and the channels; got {tuple(shape)}.",
            )
        return width

    def _grid(self, sizes: Sequence[Any]) -> list[Any]:
        """The number of patches along each axis."""
        both = list(zip(sizes, self._patch, strict=True))
        if any(isinstance(size, int) and size % patch for size, patch in both):
            raise mistake("patch_size", self._undivided(f"the size {tuple(sizes)}"))
        return [None if size is None else size // patch for size, patch in both]

    def _undivided(self, size: str) -> str:
        return f"`patch_size={self.patch_size}` does not divide {size}. Pad, crop or resize it."

    @sequence_call
    def call(self, inputs: Tensor, *, padding_mask: Tensor = None) -> Tensor:
        self._check_shape(inputs.shape, self._width)
        real = None
        if padding_mask is not None:
            mask, inputs = as_bool("padding_mask", padding_mask, inputs)
            mask = over_first_axes("padding_mask", mask, inputs)
            inputs, real = zero_padding(inputs, mask), self._real_patches(mask)
        rows, *sizes, _ = ops.shape(inputs)
        grid = self._grid(sizes)
        for size, patch in zip(sizes, self._patch, strict=True):
            if ops.is_tensor(size):
                inputs = asserted(inputs, ops.equal(size % patch, 0), self._undivided("the input"))
        x = self.projection(self._patches(inputs, grid))
        if self.position == "learned":
            x += ops.cast(grid_positions.learned(self.embeddings, grid, real), x.dtype)
        if self.position == "sinusoidal":
            x += ops.cast(grid_positions.sinusoidal(self.hidden_dim, grid, real), x.dtype)
        return ops.reshape(x, (rows, math.prod(grid), self.hidden_dim))

    def _patches(self, x: Tensor, grid: list[Any]) -> Tensor:
        """To `(batch, *grid, values)`, with a patch's values in the order of a `Conv`'s kernel."""
        rows, channels, rank = ops.shape(x)[0], x.shape[-1], len(grid)
        divided = [size for pair in zip(grid, self._patch, strict=True) for size in pair]
        x = ops.reshape(x, (rows, *divided[:-1], divided[-1] * channels))
        x = ops.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2)))
        return ops.reshape(x, (rows, *grid, math.prod(self._patch) * channels))

    def _real_patches(self, mask: Tensor) -> Tensor:
        values = ops.expand_dims(ops.cast(mask, "float32"), -1)
        return ops.max_pool(values, self._patch, self._patch, data_format="channels_last") > 0

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        if previous_mask is None:
            return None
        real = self._real_patches(over_first_axes("padding_mask", previous_mask, inputs))
        return keras.layers.Flatten("channels_last")(real)  # no op takes two unknown sizes

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._check_shape(input_shape, self._width)
        patch = _for_each_axis("patch_size", self.patch_size, input_shape)
        sizes: Any = input_shape[1:-1]
        if self.built:
            self._grid(sizes)
        count = None if None in sizes else math.prod(sizes) // math.prod(patch)
        return input_shape[0], count, self.hidden_dim

    def _arguments(self) -> dict[str, Any]:
        names = ("patch_size", "hidden_dim", "position", "input_size", "use_bias")
        return serialized(self, *names, "kernel_initializer", "kernel_regularizer")


def _checked_sizes(name: str, sizes: Any) -> Sizes:
    if isinstance(sizes, list | tuple):
        return [checks.check_count(name, size) for size in sizes]
    return checks.check_count(name, sizes)


def _for_each_axis(name: str, sizes: Sizes, shape: Shape) -> tuple[int, ...]:
    axes = len(shape) - 2
    if not isinstance(sizes, int) and len(sizes) != axes:
        raise invalid(name, f"has {len(sizes)} sizes, but inputs of {tuple(shape)} need {axes}.")
    return (sizes,) * axes if isinstance(sizes, int) else tuple(sizes)
