"""The options of a block, declared once for blocks, stacks and models."""

import dataclasses
import inspect
from typing import Any

from keras_transformer_blocks.errors import check_known_options
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)

NORMALIZATIONS = ("layer", "rms")
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")

_PACKAGE = __name__.partition(".")[0]
_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "autocast", "activity_regularizer", "input_shape")


@dataclasses.dataclass(frozen=True)
class BlockOptions:
    """See `EncoderBlock` for what each option means."""

    num_heads: int
    intermediate_dim: int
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
    use_bias: bool = True
    norm_placement: str = "post"
    normalization: str = "layer"
    epsilon: float = 1e-5
    num_residuals: float | None = None
    recompute: bool = False
    blockwise_threshold: int | None = 1024

    def __post_init__(self) -> None:
        # The sublayers check the rest, but would report each of these as `dropout`.
        for name in DROPOUTS:
            checks.check_rate(name, getattr(self, name))
        checks.check_count("max_length", self.max_length)
        checks.check_positive("max_wavelength", self.max_wavelength)

    @classmethod
    def split(
        cls, owner: type, num_heads: int, intermediate_dim: int, kwargs: dict[str, Any]
    ) -> tuple["BlockOptions", dict[str, Any]]:
        """Divide the keyword arguments of `owner` into block options and Keras's own."""
        names = [field.name for field in dataclasses.fields(cls)]
        ours = [kind for kind in owner.__mro__ if kind.__module__.startswith(_PACKAGE)]
        own = [
            parameter.name
            for kind in ours
            for parameter in inspect.signature(kind).parameters.values()
            if parameter.kind is parameter.KEYWORD_ONLY or parameter.annotation is int
        ]
        known = dict.fromkeys([*own, *names, *_KERAS_ARGUMENTS])
        check_known_options(owner.__name__, kwargs, known)
        options = {name: value for name, value in kwargs.items() if name in names}
        options["activation"] = get_activation(options.get("activation", cls.activation))
        options["position"] = position_option.check(options.get("position"))
        rest = {name: value for name, value in kwargs.items() if name not in names}
        return cls(num_heads, intermediate_dim, **options), rest

    def as_kwargs(self, **changes: Any) -> dict[str, Any]:
        return {**vars(self), **changes}

    def get_config(self) -> dict[str, Any]:
        return self.as_kwargs(
            activation=serialize_activation(self.activation),
            position=position_option.serialize(self.position),
        )
