"""The options of a block, declared once for blocks, stacks and models."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import keras

from keras_transformer_blocks.layers import checks

NORM_PLACEMENTS = ("post", "pre")
Activation = str | Callable[..., Any] | None

_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "autocast", "activity_regularizer", "input_shape")


def get_activation(activation: Activation | dict[str, Any]) -> Callable[..., Any]:
    try:
        return keras.activations.get(activation)
    except (TypeError, ValueError):
        raise ValueError(
            "`activation` must be a function or the name of a Keras activation, such as 'relu' "
            f"or 'gelu'; got {activation!r}."
        ) from None


@dataclasses.dataclass(frozen=True)
class BlockOptions:
    """See `EncoderBlock` for what each option means."""

    num_heads: int
    intermediate_dim: int
    head_dim: int | None = None
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    activation: Activation = "relu"
    use_bias: bool = True
    norm_placement: str = "post"
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        # The sublayers check the rest, but would report each of these as `dropout`.
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            checks.check_rate(name, getattr(self, name))

    @classmethod
    def split(
        cls, owner: type, num_heads: int, intermediate_dim: int, kwargs: dict[str, Any]
    ) -> tuple["BlockOptions", dict[str, Any]]:
        """Divide the keyword arguments of `owner` into block options and Keras's own."""
        names = [field.name for field in dataclasses.fields(cls)]
        own = [name for name in inspect.signature(owner).parameters if name != "options"]
        known = dict.fromkeys([*own, *names, *_KERAS_ARGUMENTS])
        checks.check_known_options(owner.__name__, kwargs, known)
        options = {name: value for name, value in kwargs.items() if name in names}
        options["activation"] = get_activation(options.get("activation", cls.activation))
        rest = {name: value for name, value in kwargs.items() if name not in names}
        return cls(num_heads, intermediate_dim, **options), rest

    def as_kwargs(self) -> dict[str, Any]:
        return dict(vars(self))

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), "activation": keras.activations.serialize(self.activation)}
