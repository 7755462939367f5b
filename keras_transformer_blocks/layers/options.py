"""The options of a block, declared once for blocks, stacks and models."""

import dataclasses
from collections.abc import Collection
from typing import Any

import keras

from keras_transformer_blocks.errors import check_known_options, invalid
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.base import parameters_of
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.normalization import NORMALIZATIONS
from keras_transformer_blocks.layers.parts import as_part

DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")

# Which options make which part. A block passes them on under these names, but for the dropouts.
OF_PROJECTIONS = ("use_bias", "kernel_initializer", "kernel_regularizer")
_OF_HEADS = ("num_heads", "head_dim", "num_key_value_heads", "attention_scale", "qk_norm")
OF_ATTENTION = (*_OF_HEADS, "blockwise_threshold", "epsilon", "attention_dropout", *OF_PROJECTIONS)
OF_SELF_ATTENTION = (
    "position",
    "max_wavelength",
    "sliding_window",
    "logit_modifier",
    *OF_ATTENTION,
)
OF_FEED_FORWARD = ("intermediate_dim", "activation", "activation_dropout", *OF_PROJECTIONS)
OF_ADD_NORM = (
    "norm_placement",
    "dropout",
    "epsilon",
    "layer_scale",
    "drop_path",
    "normalize_output",
)
OF_STACKS = ("attention_position", "global_every", "global_max_wavelength")

# A config has these only where they are set, so that it equals that of a stored checkpoint.
_SELDOM_SET = {"normalize_first", "kernel_initializer", "kernel_regularizer", "qk_norm", *OF_STACKS}
_SELDOM_SET |= {"logit_modifier", "layer_scale", "drop_path", "normalize_output", "parallel"}
_IN_ATTENTION = ("rotary", "alibi", "relative")

_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "autocast", "activity_regularizer", "input_shape")


@dataclasses.dataclass(frozen=True)
class BlockOptions:
    """See `EncoderBlock` for what each option means."""

    num_heads: int | None = None
    intermediate_dim: int | None = None
    head_dim: int | None = None
    num_key_value_heads: int | None = None
    attention_scale: float | None = None
    sliding_window: int | None = None
    position: Any = None
    max_wavelength: float = 10000.0
    max_length: int = 512
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    activation: Activation = "relu"
    use_bias: bool | str = True
    norm_placement: str = "post"
    normalization: Any = "layer"
    epsilon: float = 1e-5
    num_residuals: float | None = None
    recompute: bool = False
    blockwise_threshold: int | None = 1024
    normalize_first: bool = True
    attention_position: str | None = None
    global_every: int | None = None
    global_max_wavelength: float | None = None
    qk_norm: str | None = None
    logit_modifier: Any = None
    kernel_initializer: Any = None
    kernel_regularizer: Any = None
    layer_scale: float | None = None
    drop_path: float = 0.0
    normalize_output: bool = False
    parallel: bool = False

    def __post_init__(self) -> None:
        # The sublayers check the rest, but would report each of these as `dropout`.
        for name in (*DROPOUTS, "drop_path"):
            checks.check_rate(name, getattr(self, name))
        checks.check_optional_positive("num_residuals", self.num_residuals)
        if self.epsilon != 1e-5 and not (isinstance(self.normalization, str) or self.qk_norm):
            raise invalid("epsilon", "would not be used, because `normalization` is a layer.")
        checks.check_count("max_length", self.max_length)
        checks.check_positive("max_wavelength", self.max_wavelength)
        if not self.normalize_first and self.norm_placement != "pre":
            raise invalid("normalize_first", 'can be False only with `norm_placement="pre"`.')
        if self.normalize_output and not self.normalize_first:
            raise invalid("normalize_output", "does not go with `normalize_first=False`.")
        if self.parallel and self.norm_placement != "pre":
            raise invalid("parallel", 'can be True only with `norm_placement="pre"`.')
        if self.attention_position is not None:
            checks.check_choice("attention_position", self.attention_position, _IN_ATTENTION)
        every = checks.check_optional_count("global_every", self.global_every)
        if every is not None and self.sliding_window is None:
            raise invalid("global_every", "needs a `sliding_window` for the other blocks.")
        if checks.check_optional_positive("global_max_wavelength", self.global_max_wavelength):
            is_rotary = "rotary" in (self.position, self.attention_position)
            if self.global_every is None or not is_rotary:
                raise invalid("global_max_wavelength", 'needs `global_every`, and "rotary".')

    @classmethod
    def split(cls, owner: type, **kwargs: Any) -> tuple["BlockOptions", dict[str, Any]]:
        """Divide the keyword arguments of `owner` into block options and Keras's own."""
        names = [field.name for field in dataclasses.fields(cls)]
        own = [
            parameter.name
            for kind in owner.__mro__
            if issubclass(kind, keras.Layer)
            for parameter in parameters_of(vars(kind).get("__init__", lambda: None)).values()
            if parameter.default is not parameter.empty or parameter.annotation is int
        ]
        check_known_options(
            owner.__name__, kwargs, dict.fromkeys([*own, *names, *_KERAS_ARGUMENTS])
        )
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        for name, read in _READERS.items():
            options[name] = read(options.get(name, getattr(cls, name)))
        return cls(**options), kwargs

    def pick(self, *names: str) -> dict[str, Any]:
        """These options as a part's arguments, or all of them."""
        return {name: getattr(self, name) for name in names or vars(self)}

    def check_used(self, used: Collection[str], reason: str) -> None:
        """Refuse an option that is set, but is not among those that a part is made with."""
        for name, value in self.pick().items():
            usual = getattr(BlockOptions, name)
            if name not in used and value not in (usual, _READERS.get(name, str)(usual)):
                raise invalid(name, f"would not be used, because {reason}.")

    def get_config(self) -> dict[str, Any]:
        is_set = [
            name for name in _SELDOM_SET if getattr(self, name) != getattr(BlockOptions, name)
        ]
        names = [name for name in vars(self) if name not in _SELDOM_SET or name in is_set]
        names.remove("activation")
        return serialized(self, *names) | {"activation": serialize_activation(self.activation)}


# From what a caller or a config gives, to the value that the options hold
_READERS: dict[str, Any] = {
    "activation": get_activation,
    "position": position_option.check,
    "normalization": lambda value: as_part("normalization", value, *NORMALIZATIONS),
    "logit_modifier": lambda value: as_part("logit_modifier", value, None),
    "kernel_initializer": keras.initializers.get,
    "kernel_regularizer": keras.regularizers.get,
}
