"""A layer over sequences, and how the outermost one checks and cleans its arguments, once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, is_float, is_ragged
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    Shape,
    declared,
    outer_training,
    parameters_of,
    with_mask,
)
from keras_transformer_blocks.layers.composite import Composite
from keras_transformer_blocks.layers.masks import as_bool, without_hidden_keys, zero_padding

Call = Callable[..., Any]
# Keras gives `mask` to a call with one tensor, and `<argument>_mask` to one with more.
_KERAS_MASKS = {
    "mask": "padding_mask",
    "inputs_mask": "padding_mask",
    "context_mask": "context_padding_mask",
}
# The arguments with a value for each position of `inputs`, and of `context`
_PER_TOKEN = {
    "inputs": ("padding_mask", "segment_ids", "positions"),
    "context": ("context_padding_mask", "context_segment_ids"),
}
_NEED_TRACING = ("return_attention_scores", "return_hidden_states", "attention_bias")


@dataclasses.dataclass(frozen=True)
class Checked:
    """The argument `checked_`, by which an outer layer says that it has checked the others."""

    longest: int | None = None  # a bound on the length, which spares tracing the blockwise path
    skips_padding: bool = False  # a sliding window counts only real tokens, as a model's does


def sequence_call(call: Call) -> Call:
    """Give `call` the masks that its tensors carry and, if it has `checked_`, clean arguments."""
    signature = inspect.signature(call)
    names = list(signature.parameters)[1:]
    fills = {keras_name: ours for keras_name, ours in _KERAS_MASKS.items() if ours in names}

    @functools.wraps(call)
    def with_clean_arguments(self: SequenceLayer, *args: Any, **arguments: Any) -> Any:
        arguments.update(zip(names, args, strict=False))
        for keras_name, ours in fills.items():
            carried = arguments.pop(keras_name, None)
            if arguments.get(ours) is None:
                arguments[ours] = carried
        arguments["inputs"] = ops.cast(arguments["inputs"], self.compute_dtype)
        if "training" in names and "training" not in parameters_of(self.call):  # a subclass's
            arguments.setdefault("training", outer_training(arguments["inputs"]))
        if "checked_" not in names or arguments.get("checked_") is not None:
            return call(self, **arguments)
        arguments = self._cleaned(arguments)
        return self._at_real_positions(call(self, **arguments), arguments.get("padding_mask"))

    extra = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in fills]
    every = sorted([*signature.parameters.values(), *extra], key=lambda each: each.kind)
    vars(with_clean_arguments).update(__signature__=signature.replace(parameters=every), casts=True)
    return with_clean_arguments


def takes(*names: str) -> Callable[[Call], Call]:
    """As `sequence_call`, for a `call(self, inputs, ..., **arguments)` with these keyword names."""

    def spelled_out(call: Call) -> Call:
        *own, _ = inspect.signature(call).parameters.values()
        for name in (*names, "training", "checked_"):
            default = False if name.startswith("return_") else None
            own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
        vars(call)["__signature__"] = inspect.Signature(own)
        return sequence_call(call)

    return spelled_out


class SequenceLayer(Composite):
    """A layer whose output has the shape and the padding of its first input."""

    _takes_any_rank = False
    _zeroes_padding = False
    _width: int | None = None
    _context_width: int | None = None

    def __init__(self, **kwargs: Any) -> None:
        # Keras would round positions and biases to 16 bits. `sequence_call` casts only the inputs.
        super().__init__(**{"autocast": not hasattr(self.call, "casts"), **kwargs})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(_padded, args))
        kwargs = {name: _padded(value) for name, value in kwargs.items()}
        # Keras attaches `mask` to the output, so later layers see an explicit padding mask too.
        return super().__call__(
            *args, **kwargs | declared(self.call, mask=kwargs.get("padding_mask"))
        )

    def _cleaned(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments, checked, with boolean masks, and with zeros at the padding.

        A mask alone is not enough: a score of 0 times a NaN is NaN, and so is a weight's gradient.
        """
        given = {name: value for name, value in arguments.items() if value is not None}
        self._check_call(given)
        for name in sorted(
            given.keys() & {"padding_mask", "context_padding_mask", "attention_mask"}
        ):
            given[name], given["inputs"] = as_bool(name, given[name], given["inputs"])
        for name in sorted(given.keys() & {"inputs", "context", "values", "positions"}):
            side = "context_" if name in ("context", "values") else ""
            dtype = self.compute_dtype
            if name == "positions":
                dtype = "float32" if is_float(given[name]) else "int32"
            given[name] = zero_padding(
                ops.cast(given[name], dtype), given.get(f"{side}padding_mask")
            )
        for name in self._masked_keys():
            if name in given:
                given[name] = without_hidden_keys(given[name], given.get("attention_mask"))
        return {**given, "checked_": Checked()}

    def _at_real_positions(self, outputs: Any, padding_mask: Tensor) -> Any:
        """Where several norms follow each other, a gradient through padding would overflow."""
        if not self._zeroes_padding or padding_mask is None:
            return outputs
        y, *others = outputs if isinstance(outputs, tuple) else (outputs,)
        y = y * ops.cast(ops.expand_dims(padding_mask, -1), y.dtype)
        return (y, *others) if others else y

    def _masked_keys(self) -> tuple[str, ...]:
        """The sequences that are the keys of an `attention_mask`."""
        return ("inputs",)

    def _check_shape(self, shape: Shape, width: int | None = None, argument: str = "inputs") -> int:
        """Return the number of features, which must be `width` if that is given."""
        check = checks.check_features if self._takes_any_rank else checks.check_sequence
        return check(self, shape, width, argument)

    def _check_call(self, given: dict[str, Any]) -> None:
        for sequence, width in (("inputs", self._width), ("context", self._context_width)):
            if sequence in given:
                self._check_shape(given[sequence].shape, width, sequence)
                for name in () if self._takes_any_rank else _PER_TOKEN[sequence]:
                    checks.check_per_token(name, given.get(name), given[sequence])
        if "context" not in given:
            return
        if ("segment_ids" in given) != ("context_segment_ids" in given):
            raise UsageError("Give both `segment_ids` and `context_segment_ids`, or neither.")
        rows, others = given["inputs"].shape[0], given["context"].shape[0]
        if not checks.shapes_match((rows,), (others,)):
            message = f"`inputs` and `context` must have the same batch size; got {rows} and "
            raise mistake("context", f"{message}{others}.")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        if previous_mask is None or keras.backend.standardize_dtype(previous_mask.dtype) == "bool":
            return previous_mask
        return ops.cast(previous_mask, "bool")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self._width is not None:
            self._check_shape(input_shape, self._width)
        return tuple(input_shape)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        # `compute_output_shape` cannot see these arguments, so Keras traces `call` instead.
        if any(kwargs.get(name) is not None for name in _NEED_TRACING):
            return keras.Operation.compute_output_spec(self, *args, **kwargs)
        return super().compute_output_spec(*args, **kwargs)


def _padded(x: Any) -> Any:
    """A ragged sequence as a padded one with its mask. Anything else stays."""
    if not is_ragged(x):
        return x
    dense = ops.convert_to_tensor(x.to_tensor())
    steps = ops.arange(ops.shape(dense)[1], dtype="int32")
    return with_mask(dense, steps < ops.cast(x.row_lengths(), "int32")[:, None])
