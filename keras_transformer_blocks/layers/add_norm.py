"""The residual connection, its dropout, and where its normalization goes."""

import inspect
import warnings
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.choices import NORM_PLACEMENTS
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
    with_mask,
)
from keras_transformer_blocks.layers.depth import residual_weight
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.normalization import new_norm
from keras_transformer_blocks.layers.options import NORMALIZATIONS
from keras_transformer_blocks.layers.padding import clean_padding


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
        normalization: "layer"; "rms" for `γ x / sqrt(mean(x²) + ε)`; or None for only the sum.
        dropout: Rate of dropout on the sublayer's output.
        epsilon: Added to the variance.

    Call:
        inputs: `x`, of shape `(batch, ..., features)`. The output has its shape and its mask.
        sublayer_output: `f(x)`, of the same shape.
        padding_mask: `(batch, length)`, for the `sublayer` and the output.
        context, context_padding_mask: For a `sublayer` whose call has a `context`.

    Example:
        >>> x = np.ones((2, 5, 16))
        >>> ktb.layers.AddNorm()(x, ktb.layers.FeedForward(64)(x)).shape
        TensorShape([2, 5, 16])
        >>> ktb.layers.AddNorm(ktb.layers.FeedForward(64), norm_placement="pre")(x).shape
        TensorShape([2, 5, 16])
    """

    def __init__(
        self,
        sublayer: keras.Layer | None = None,
        *,
        norm_placement: str = "post",
        num_residuals: float = 2,
        normalization: str | None = "layer",
        dropout: float = 0.0,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sublayer is not None and not isinstance(sublayer, keras.Layer):
            raise invalid("sublayer", f"must be a Keras layer; got {sublayer!r}.")
        self.sublayer = sublayer
        self._gave_sublayer_input = False
        self.norm_placement = checks.check_choice("norm_placement", norm_placement, NORM_PLACEMENTS)
        self.num_residuals = checks.check_positive("num_residuals", num_residuals)
        if normalization is not None:
            checks.check_choice("normalization", normalization, NORMALIZATIONS)
        self.normalization = normalization
        self.dropout = checks.check_rate("dropout", dropout)
        self.epsilon = checks.check_positive("epsilon", epsilon)
        self.norm = self._new_norm("norm")
        self.sublayer_dropout = Dropout(self.dropout, dtype=self.dtype_policy)

    def _new_norm(self, name: str) -> keras.Layer:
        if self.normalization is None:
            return keras.layers.Identity(dtype=self.dtype_policy, name=name)
        return new_norm(self.normalization, self.epsilon, self.dtype_policy, name)

    def _new_final_norm(self) -> keras.Layer | None:
        """The norm that a stack needs at its end, where the residual stream has had none."""
        return self._new_norm("final_norm") if self.norm_placement == "pre" else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sublayer: Any = self.sublayer
        if not _takes_context(sublayer) or len(args) > 2:
            return super().__call__(*args, **kwargs)
        call = dict(zip(("inputs", "context"), args, strict=False)) | kwargs
        if not sublayer.built:  # here, because `build` does not get the context's shape
            given = [call[name] for name in ("inputs", "context") if call.get(name) is not None]
            widths = [checks.check_sequence(self, tuple(each.shape)) for each in given]
            sublayer(*(keras.KerasTensor((None, None, n), self.compute_dtype) for n in widths))
        return super().__call__(call.pop("inputs"), **call)

    def build(self, input_shape: Shape) -> None:
        self._width = checks.check_features(self, input_shape)
        self.norm.build(input_shape)
        if self.sublayer is not None and not (self.sublayer.built or _takes_context(self.sublayer)):
            self.sublayer(keras.KerasTensor(input_shape, self.compute_dtype))

    def sublayer_input(self, inputs: Tensor) -> Tensor:
        """What the sublayer reads: `LayerNorm(inputs)` for pre-norm, `inputs` for post-norm."""
        # Through `__call__`, so that a functional model records this layer and not its norm.
        return self(inputs, _before_sublayer=True)

    @takes_keras_masks
    def call(
        self,
        inputs: Tensor,
        sublayer_output: Tensor = None,
        *,
        padding_mask: Tensor = None,
        _before_sublayer: bool = False,
        training: bool | None = None,
        context: Tensor = None,
        context_padding_mask: Tensor = None,
    ) -> Tensor:
        checks.check_features(self, inputs.shape, self._width)
        inputs = clean_padding(inputs, padding_mask)
        pre_norm = self.norm_placement == "pre"
        if _before_sublayer:
            self._gave_sublayer_input = True
            # A copy, because Keras attaches the mask to whichever tensor is returned.
            return self.norm(ops.copy(inputs)) if pre_norm else ops.copy(inputs)
        if (self.sublayer is None) == (sublayer_output is None):
            raise UsageError(
                "AddNorm needs either the sublayer's output, as in `AddNorm()(x, sublayer(x))`, "
                "or the sublayer, as in `AddNorm(sublayer)(x)`."
            )
        if context is not None and not _takes_context(self.sublayer):
            raise invalid(
                "context", "is for a sublayer with one: `AddNorm(CrossAttention(4))(x, context)`."
            )
        if self.sublayer is not None:
            normalized = self(inputs, _before_sublayer=True, padding_mask=padding_mask)
            others = [] if context is None else [with_mask(context, context_padding_mask)]
            sublayer_output = self.sublayer(normalized, *others)
        if pre_norm and not self._gave_sublayer_input:
            warnings.warn(
                "This pre-norm AddNorm normalizes nothing, because its sublayer did not read "
                "`add_norm.sublayer_input(x)`. Use that, or `AddNorm(sublayer, ...)(x)`.",
                stacklevel=2,
            )
        if not checks.shapes_match(inputs.shape, sublayer_output.shape):
            raise UsageError(
                f"AddNorm adds the sublayer's output to its input, so their shapes must be equal; "
                f"got {tuple(sublayer_output.shape)} and {tuple(inputs.shape)}."
            )
        if self.norm_placement == "deep":
            inputs = inputs * residual_weight(self.num_residuals)
        sublayer_output = clean_padding(sublayer_output, padding_mask)
        total = ops.add(inputs, self.sublayer_dropout(sublayer_output, training=training))
        return total if pre_norm else self.norm(total)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "sublayer": keras.saving.serialize_keras_object(self.sublayer),
            "norm_placement": self.norm_placement,
            "num_residuals": self.num_residuals,
            "normalization": self.normalization,
            "dropout": self.dropout,
            "epsilon": self.epsilon,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AddNorm":
        sublayer = keras.saving.deserialize_keras_object(config["sublayer"])
        return cls(**{**config, "sublayer": sublayer})


def _takes_context(sublayer: keras.Layer | None) -> bool:
    return sublayer is not None and "context" in inspect.signature(sublayer.call).parameters
