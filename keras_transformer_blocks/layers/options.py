"""The options of a block, declared once for blocks, stacks and models."""

import dataclasses
import inspect
from typing import Any

from keras_transformer_blocks.errors import check_known_options, invalid
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)

NORMALIZATIONS = ("layer", "rms")
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")

# Of stacks alone
STACK_OPTIONS: dict[str, Any] = dict.fromkeys(
    ("attention_position", "global_every", "global_max_wavelength")
)
# A config has these only where they are set, so that it equals that of a stored checkpoint.
_SELDOM_SET = {**STACK_OPTIONS, "normalize_first": True}
_IN_ATTENTION = ("rotary", "alibi", "relative")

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
    normalize_first: bool = True
    attention_position: str | None = None
    global_every: int | None = None
    global_max_wavelength: float | None = None

    def __post_init__(self) -> None:
        # The sublayers check the rest, but would report each of these as `dropout`.
        for name in DROPOUTS:
            checks.check_rate(name, getattr(self, name))
        checks.check_count("max_length", self.max_length)
        checks.check_positive("max_wavelength", self.max_wavelength)
        if not self.normalize_first and self.norm_placement != "pre":
            raise invalid("normalize_first", 'can be False only with `norm_placement="pre"`.')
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
        config = self.as_kwargs(
            activation=serialize_activation(self.activation),
            position=position_option.serialize(self.position),
        )
        return {n: v for n, v in config.items() if n not in _SELDOM_SET or v != _SELDOM_SET[n]}
