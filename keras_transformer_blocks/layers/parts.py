"""Using a part, which may be any Keras layer: taking it, building it, and calling it."""

import warnings
from typing import Any

import keras

from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.errors import invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    Shape,
    accepted,
    declared,
    parameters_of,
    with_mask,
)
from keras_transformer_blocks.layers.masks import count_from_first_real, zero_padding
from keras_transformer_blocks.layers.trial import is_marked_position_wise, trial_of

# What keeps positions apart. A part that mixes positions may not go without these.
_RESTRICTIONS = ("segment_ids", "attention_mask", "attention_bias")


def as_part(name: str, value: Any, *others: Any) -> Any:
    """The layer that an argument gives, or its config stands for, unless it is among `others`."""
    if isinstance(value, dict):
        value = keras.saving.deserialize_keras_object(value)
    if not isinstance(value, keras.Layer) and value not in others:
        also = "".join(f", or {each!r}" for each in others)
        raise invalid(name, f"must be a Keras layer{also}; got {value!r}.")
    return value


def copy_part(part: Any, **changes: Any) -> Any:
    """A layer like `part`, with weights of its own that start as those of `part`."""
    if not isinstance(part, keras.Layer):
        return part
    copy = type(part).from_config({**part.get_config(), **changes})
    if part.weights:
        copy.build_from_config(part.get_build_config())
        copy.set_weights(part.get_weights())
    return copy


def build_part(
    name: str, part: keras.Layer, dtype: str, shape: Shape, context_shape: Shape | None = None
) -> None:
    """Build `part` by a call on placeholders, and check that it keeps the shape of its input."""
    if isinstance(part, keras.layers.MultiHeadAttention) and context_shape is None:
        raise invalid(name, "gets one input. Use `MultiHeadSelfAttention.from_keras(layer)`.")
    if context_shape is not None and not takes_context(part):
        _, _, *positional = (
            p for p in parameters_of(part.call).values() if p.kind <= p.VAR_POSITIONAL
        )
        if not positional:
            raise invalid(
                name, f"is called with `(x, context)`, but {type(part).__name__} takes one input."
            )
    if getattr(part, "has_cross_attention", False) and not part.built:
        part.build(shape, context_shape)  # Keras could not, for a subclass's other argument names
    y = call_on_placeholders(part, dtype, shape, context_shape)
    if not checks.shapes_match(found := getattr(y, "shape", ()), shape):
        raise invalid(
            name,
            f"must keep the shape of its input, but {type(part).__name__} turns {tuple(shape)} "
            f"into {tuple(found) or 'several tensors'}.",
        )


def call_on_placeholders(
    part: keras.Layer, dtype: str, shape: Shape, context_shape: Shape | None = None
) -> Any:
    """Keras builds a layer without a `build` by tracing it, so it gets what a real call has."""
    x = keras.KerasTensor(shape, dtype)
    context = None if context_shape is None else keras.KerasTensor(context_shape, dtype)
    at = keras.KerasTensor(shape[:2] if len(shape) == 3 else (None, None), "int32")
    told = dict.fromkeys(("positions", "query_positions", "key_positions"), at)
    needed = dict.fromkeys(("padding_mask", "context_padding_mask", "training", *_RESTRICTIONS))
    return _call(part, x, context, declared(part.call, **needed, **told))


def call_part(part: keras.Layer, x: Tensor, context: Tensor = None, **arguments: Any) -> Any:
    """`part(x)` or `part(x, context)`, with those of the `arguments` that its `call` declares.

    A part that does not declare `padding_mask` gets zeros at the padding, and Keras's own mask.
    """
    mask, named = arguments.get("padding_mask"), parameters_of(part.call)
    is_marked = is_marked_position_wise(part)
    if "positions" in named and arguments.get("positions") is None and not is_marked:
        first = mask if getattr(part, "skip_leading_padding", True) else None
        arguments["positions"] = None if "checked_" in named else count_from_first_real(x, first)
    given = accepted(part, arguments)
    for name in (*_RESTRICTIONS, "context_segment_ids"):
        if arguments.get(name) is not None and name not in named:
            _check_keeps_apart(name, part, x, context, is_told=name in given)
    if arguments.get("training") is not None:  # Keras passes it on, also where it is not declared
        given["training"] = arguments["training"]
    if context is not None and "context_padding_mask" not in given:
        context = with_mask(context, arguments.get("context_padding_mask"))
    is_told = "padding_mask" in named
    if mask is None or is_marked or (is_told and part.supports_masking):
        return _call(part, x, context, given)
    with warnings.catch_warnings():  # the caller puts the mask back
        warnings.filterwarnings("ignore", ".*does not support masking")
        if is_told:
            return _call(part, x, context, given)
        x = with_mask(zero_padding(x, mask), mask)
        y = _call(part, x, context, given | declared(part.call, mask=mask))
    return y if isinstance(y, tuple) else zero_padding(y, mask)  # of zeros it may have made NaN


def call_for_scores(part: keras.Layer, x: Tensor, **arguments: Any) -> tuple[Tensor, Any]:
    """As `call_part`, with the attention scores, or None if none are asked for or it has none."""
    outputs = call_part(part, x, **arguments)
    name = "return_attention_scores"
    return outputs if arguments.get(name) and name in parameters_of(part.call) else (outputs, None)


def _check_keeps_apart(
    name: str, part: keras.Layer, x: Tensor, context: Any, is_told: bool
) -> None:
    """Refuse a part that would let positions see each other in spite of the argument `name`.

    One that `is_told` of it through `**kwargs` may still drop it, which a trial shows.
    """
    if context is not None and is_told:
        return
    if (
        context is not None
        or trial_of(part, x.shape[-1], apart_by=is_told and name).mixes_positions
    ):
        raise mistake(
            name,
            f"{type(part).__name__} mixes positions, but its `call` does not take `{name}`, so it "
            f"would ignore them. Declare that argument, or leave `{name}` out.",
        )


def takes_context(part: keras.Layer | None) -> bool:
    """True if `part` is to be called with a second sequence."""
    declares = part is not None and "context" in parameters_of(part.call)
    return getattr(part, "has_cross_attention", declares)


def _call(part: keras.Layer, x: Tensor, context: Tensor, given: dict[str, Any]) -> Any:
    """A context goes by its name, or else in second place."""
    if context is None:
        return part(x, **given)
    if takes_context(part):
        return part(x, context=context, **given)
    return part(x, context, **given)
