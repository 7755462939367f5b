"""What the layers share to fit into Keras: registration, and Keras's implicit masks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, is_ragged
from keras_transformer_blocks.layers import position_values

Shape: TypeAlias = tuple[int | None, ...]

# Saved files name classes by this package and the class name, so neither may change.
serializable = keras.saving.register_keras_serializable(package="keras_transformer_blocks")


def takes_keras_masks(call: Callable[..., Any]) -> Callable[..., Any]:
    """Default `padding_mask` and `context_padding_mask` to the masks that the tensors carry.

    Keras hands a mask only to an argument that `call` declares: `mask` when the call has one
    tensor, `<argument>_mask` when it has more. This declares all of those, in one place.
    """
    signature = inspect.signature(call)
    fills = {"mask": "padding_mask", "inputs_mask": "padding_mask"}
    if "context" in signature.parameters:
        fills["context_mask"] = "context_padding_mask"

    @functools.wraps(call)
    def call_with_masks(self: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        for keras_name, our_name in fills.items():
            carried = kwargs.pop(keras_name, None)
            if kwargs.get(our_name) is None:
                kwargs[our_name] = carried
        return call(self, *args, **kwargs)

    declared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in fills
    ]
    call_with_masks.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), *declared]
    )
    return call_with_masks


class SequenceLayer(keras.layers.Layer):
    """A layer whose output has the shape and the padding of its first input."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(_padded, args))
        kwargs = {name: _padded(value) for name, value in kwargs.items()}
        kwargs = position_values.protected(self, kwargs)
        # Keras attaches `mask` to the output, so later layers see an explicit padding mask too.
        if kwargs.get("padding_mask") is not None:
            kwargs["mask"] = kwargs["padding_mask"]
        return super().__call__(*args, **kwargs)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        if previous_mask is None or keras.backend.standardize_dtype(previous_mask.dtype) == "bool":
            return previous_mask
        return ops.cast(previous_mask, "bool")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("return_attention_scores"):
            # `compute_output_shape` cannot see this flag, so Keras traces `call` instead.
            return keras.Operation.compute_output_spec(self, *args, **kwargs)
        return super().compute_output_spec(*args, **kwargs)


class _MaskReader(keras.layers.Layer):
    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return mask

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None


class _MaskWriter(SequenceLayer):
    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return ops.copy(inputs)  # or the caller's own tensor would get the mask


def carried_mask(x: Tensor) -> Tensor:
    """The mask that Keras attached to `x`, or None. Only a layer's `call` is told it."""
    return _MaskReader(autocast=False, name="mask_reader")(x) if ops.is_tensor(x) else None


def with_mask(x: Tensor, mask: Tensor) -> Tensor:
    """`x`, carrying this mask to the layers that read it."""
    return x if mask is None else _MaskWriter(autocast=False, name="mask_writer")(x, mask=mask)


def _padded(x: Any) -> Any:
    """A ragged sequence as a padded one with its mask. Anything else stays."""
    if not is_ragged(x):
        return x
    dense = x.to_tensor()
    steps = ops.arange(ops.shape(dense)[1], dtype="int32")
    return with_mask(
        ops.convert_to_tensor(dense), steps < ops.cast(x.row_lengths(), "int32")[:, None]
    )
