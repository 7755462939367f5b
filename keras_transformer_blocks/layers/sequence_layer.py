"""A layer over sequences, and how the outermost one checks and cleans its arguments, once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, as_int32, is_float, is_ragged
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    Shape,
    carried_mask,
    declared,
    told_by_keras,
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
_CLEANED_BY = dict.fromkeys(("inputs", "positions"), "padding_mask")
_CLEANED_BY |= dict.fromkeys(("context", "values"), "context_padding_mask")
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
        if type(self).call is not with_clean_arguments:  # Keras told only a subclass's `call`
            mask, training = told_by_keras(arguments["inputs"])
            told = {"padding_mask": mask, "training": training}
            told |= {"context_padding_mask": carried_mask(arguments.get("context"))}
            arguments |= {n: v for n, v in told.items() if n in names and arguments.get(n) is None}
        arguments["inputs"] = ops.cast(arguments["inputs"], self.compute_dtype)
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
        for name in ("padding_mask", "context_padding_mask", "attention_mask"):
            if name in given:
                given[name], given["inputs"] = as_bool(name, given[name], given["inputs"])
        for name, mask in _CLEANED_BY.items():
            if name in given:
                x = given[name]
                if name == "positions":
                    x = ops.cast(x, "float32") if is_float(x) else as_int32(x)
                else:
                    x = ops.cast(x, self.compute_dtype)
                given[name] = zero_padding(x, given.get(mask))
        for name in self._masked_keys():
            if name in given:
                given[name] = without_hidden_keys(given[name], given.get("attention_mask"))
        return {**given, "checked_": Checked()}

    def _at_real_positions(self, outputs: Any, padding_mask: Tensor) -> Any:
        return outputs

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


class Chain(SequenceLayer):
    """Parts in a row, some of which may read a context: a block or a stack."""

    has_cross_attention: bool

    def _note_widths(self, shape: Shape, context_shape: Shape | None) -> None:
        self._width = self._check_shape(shape)
        checks.check_context(self.has_cross_attention, context_shape is not None)
        if context_shape is not None:
            self._context_width = self._check_shape(context_shape, None, "context")

    def _at_real_positions(self, outputs: Any, padding_mask: Tensor) -> Any:
        """Zeros at the padding. Through several norms, a gradient there would overflow."""
        if padding_mask is None:
            return outputs
        y, *others = outputs if isinstance(outputs, tuple) else (outputs,)
        y = y * ops.cast(ops.expand_dims(padding_mask, -1), y.dtype)
        return (y, *others) if others else y


def _padded(x: Any) -> Any:
    """A ragged sequence as a padded one with its mask. Anything else stays."""
    if not is_ragged(x):
        return x
    dense = ops.convert_to_tensor(x.to_tensor())
    steps = ops.arange(ops.shape(dense)[1], dtype="int32")
    return with_mask(dense, steps < ops.cast(x.row_lengths(), "int32")[:, None])
