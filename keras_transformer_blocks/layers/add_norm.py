"""The residual connection, its dropout, and where its normalization goes."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import dtype_of, is_float
from keras_transformer_blocks.choices import NORM_PLACEMENTS
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    Shape,
    Tensor,
    accepted,
    carried_mask,
    serializable,
    with_mask,
)
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.depth import residual_weight
from keras_transformer_blocks.layers.dropout import Dropout, DropPath
from keras_transformer_blocks.layers.masks import zero_padding
from keras_transformer_blocks.layers.normalization import NORMALIZATIONS, new_norm
from keras_transformer_blocks.layers.parts import (
    as_part,
    build_part,
    call_part,
    takes_context,
)
from keras_transformer_blocks.layers.sequence_layer import Checked, SequenceLayer, sequence_call


@serializable
class AddNorm(SequenceLayer):
    """The residual connection around a sublayer `f`, with layer normalization.

    Post-norm is `LayerNorm(x + f(x))` and pre-norm is `x + f(LayerNorm(x))`. Both are written
    `add_norm(x, f(add_norm.sublayer_input(x)))`; for post-norm, `add_norm(x, f(x))` is the same.

    Args:
        sublayer: A layer to use as `f`. The call is then just `add_norm(x)`, as `Sequential` needs,
            or `add_norm(x, context)` around a `CrossAttention`.
        norm_placement: "post", "pre", or "deep" for DeepNorm: `LayerNorm(α x + f(x))`.
        num_residuals: For DeepNorm, the residual connections in the whole stack, by default those
            of one block. `α` is its fourth root.
        normalization: "layer"; "rms" for `γ x / sqrt(mean(x²) + ε)`; a layer of your own; or None
            for only the sum.
        dropout: Rate of dropout on the sublayer's output.
        epsilon: Added to the variance.
        layer_scale: Multiply `f(x)` by a trained vector, `scale`, that starts at this value.
        drop_path: Rate at which training leaves `f(x)` out for a whole row of the batch.
        normalize_output: Also normalize `f(x)` itself, by a second norm, `output_norm`.

    Call:
        inputs: `x`, of shape `(batch, ..., features)`. The output has its shape and its mask.
        sublayer_output: `f(x)`, of the same shape.
        padding_mask: `(batch, length)`, for the `sublayer` and the output.
        context, context_padding_mask: For a `sublayer` whose call has a `context`.
        **arguments: For the `sublayer`, such as `attention_mask`. What it returns beside its
            output, such as attention scores, is returned too.

    Example:
        >>> x = np.ones((2, 5, 16))
        >>> ktb.layers.AddNorm()(x, ktb.layers.FeedForward(64)(x)).shape
        TensorShape([2, 5, 16])
        >>> ktb.layers.AddNorm(ktb.layers.FeedForward(64), norm_placement="pre")(x).shape
        TensorShape([2, 5, 16])
    """

    _takes_any_rank = True

    def __init__(
        self,
        sublayer: keras.Layer | None = None,
        *,
        norm_placement: str = "post",
        num_residuals: float = 2,
        normalization: Any = "layer",
        dropout: float = 0.0,
        epsilon: float = 1e-5,
        layer_scale: float | None = None,
        drop_path: float = 0.0,
        normalize_output: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sublayer = as_part("sublayer", sublayer, None)
        self.norm_placement = checks.check_choice("norm_placement", norm_placement, NORM_PLACEMENTS)
        self.num_residuals = checks.check_positive("num_residuals", num_residuals)
        self.dropout = checks.check_rate("dropout", dropout)
        self.epsilon = checks.check_positive("epsilon", epsilon)
        self.layer_scale = checks.check_optional_number("layer_scale", layer_scale)
        self.scale: Any = None
        self.drop_path = checks.check_rate("drop_path", drop_path)
        norm = self.normalization = as_part("normalization", normalization, *NORMALIZATIONS, None)
        dtype = self.dtype_policy
        self.norm = new_norm(norm, epsilon, dtype, "norm") if isinstance(norm, str) else norm
        self.output_norm = (
            new_norm(norm, epsilon, dtype, "output_norm") if normalize_output else None
        )
        self.sublayer_dropout = Dropout(self.dropout, dtype=dtype, name="dropout")
        self.path_dropout = (
            DropPath(drop_path, dtype=dtype, name="drop_path") if drop_path else None
        )
        self._is_bypassed = norm_placement == "pre" and sublayer is None and norm is not None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("_before_sublayer") and not isinstance(args[0], keras.KerasTensor):
            return self.sublayer_input(args[0])  # as a functional model runs it
        if self._is_bypassed:
            raise UsageError(
                "This pre-norm AddNorm would normalize nothing, because its sublayer did not read "
                "`add_norm.sublayer_input(x)`. Use that, or `AddNorm(sublayer, ...)(x)`."
            )
        if takes_context(self.sublayer) and len(args) == 2:
            args, kwargs = args[:1], {**kwargs, "context": args[-1]}
        if self.sublayer is not None and not self.sublayer.built and len(args) == 1:
            # Here, because `build` gets only the shape of the first input.
            self._check_shape(tuple(args[0].shape))
            x, own = keras.tree.map_structure(
                _placeholder, (args[0], accepted(self.sublayer, kwargs))
            )
            self.sublayer(x, **own)
        return super().__call__(*args, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._width = self._check_shape(input_shape)
        if self.layer_scale is not None:
            start = keras.initializers.Constant(self.layer_scale)
            self.scale = self.add_weight((self._width,), start, name="gamma", autocast=False)
        for norm in filter(None, (self.norm, self.output_norm)):
            build_part("normalization", norm, self.compute_dtype, input_shape)
        if self.sublayer is not None and not (self.sublayer.built or takes_context(self.sublayer)):
            build_part("sublayer", self.sublayer, self.compute_dtype, input_shape)

    def sublayer_input(self, inputs: Tensor) -> Tensor:
        """What the sublayer reads: `LayerNorm(inputs)` for pre-norm, `inputs` for post-norm."""
        self._is_bypassed = False
        if isinstance(inputs, keras.KerasTensor):  # a functional model must record this layer
            return self(inputs, _before_sublayer=True)
        if not self.built:
            self.build(tuple(inputs.shape))
        self._check_shape(inputs.shape, self._width)
        mask = carried_mask(inputs)
        x = zero_padding(ops.cast(inputs, self.compute_dtype), mask)
        return with_mask(self._before(x, padding_mask=mask), mask)

    def _before(self, x: Tensor, **arguments: Any) -> Tensor:
        """`sublayer_input`, for clean inputs."""
        return self._normalized(x, **arguments) if self.norm_placement == "pre" else x

    def _normalized(self, x: Tensor, **arguments: Any) -> Tensor:
        if self.norm is None:
            return x
        return ops.cast(call_part(self.norm, x, **arguments), self.compute_dtype)

    def _masked_keys(self) -> tuple[str, ...]:
        return ()  # the sublayer knows them

    @sequence_call
    def call(
        self,
        inputs: Tensor,
        sublayer_output: Tensor = None,
        *,
        padding_mask: Tensor = None,
        training: bool | None = None,
        context: Tensor = None,
        context_padding_mask: Tensor = None,
        return_attention_scores: bool | None = None,
        _before_sublayer: bool = False,
        checked_: Checked | None = None,
        **arguments: Any,
    ) -> Tensor:
        if (self.sublayer is None) == (sublayer_output is None):
            raise UsageError(
                "AddNorm needs either the sublayer's output, as in `AddNorm()(x, sublayer(x))`, "
                "or the sublayer, as in `AddNorm(sublayer)(x)`."
            )
        if context is not None and not takes_context(self.sublayer):
            raise invalid(
                "context", "is for a sublayer with one: `AddNorm(CrossAttention(4))(x, context)`."
            )
        arguments |= {"return_attention_scores": True} if return_attention_scores else {}
        shared, y = {"padding_mask": padding_mask, "training": training}, sublayer_output
        known = {} if y is not None else accepted(self.sublayer, arguments)
        if unknown := sorted(arguments.keys() - known.keys()):
            raise invalid(unknown[0], "is for a `sublayer` whose `call` takes it.")
        if self.sublayer is not None:
            arguments |= {**shared, "context_padding_mask": context_padding_mask}
            y = call_part(self.sublayer, self._before(inputs, **shared), context, **arguments)
        y, *others = y if isinstance(y, tuple) else (y,)
        if not checks.shapes_match(inputs.shape, y.shape):
            raise UsageError(
                f"AddNorm adds the sublayer's output to its input, so their shapes must be equal; "
                f"got {tuple(y.shape)} and {tuple(inputs.shape)}."
            )
        y = self._add(inputs, zero_padding(y, padding_mask), **shared)
        return (y, *others) if others else y

    def _add(self, x: Tensor, y: Tensor, **arguments: Any) -> Tensor:
        """`LayerNorm(x + y)`, or with pre-norm the sum alone."""
        training = arguments["training"]
        if self.output_norm is not None:
            y = call_part(self.output_norm, y, **arguments)
        y = self.sublayer_dropout(ops.cast(y, x.dtype), training=training)
        if self.layer_scale is not None:
            y = y * ops.cast(self.scale, y.dtype)
        if self.path_dropout is not None:
            y = self.path_dropout(y, training=training)
        if self.norm_placement == "deep":
            x = x * residual_weight(self.num_residuals)
        return x + y if self.norm_placement == "pre" else self._normalized(x + y, **arguments)

    def _arguments(self) -> dict[str, Any]:
        names = ("sublayer", "norm_placement", "num_residuals", "normalization", "dropout")
        own = {"normalize_output": self.output_norm is not None}
        return serialized(self, *names, "epsilon", "layer_scale", "drop_path") | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AddNorm":
        layer = super().from_config(config)
        layer._is_bypassed = False  # a stored model computes what it was trained to
        return layer


def _placeholder(x: Any) -> Any:
    if not hasattr(x, "shape"):
        return x
    return keras.KerasTensor(tuple(x.shape), "float32" if is_float(x) else dtype_of(x))
