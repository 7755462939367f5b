"""Optimizers with settings that suit a transformer of a given width."""

import inspect
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.choices import OPTIMIZERS
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable
from keras_transformer_blocks.training.muon import StackedMuon

_ADAMW = {"beta_2": 0.98, "global_clipnorm": 1.0}
_WEIGHT_DECAY, _STRONGEST_DECAY = 0.05, 0.6
_FASTEST, _FASTEST_LORA = 8e-3, 4e-3
_ON_TORCH = keras.backend.backend() == "torch"
# On PyTorch, Keras makes an object of another class, which updates all variables at once.
_AdamW: Any = keras.optimizers.AdamW
_AdamW = type(_AdamW.__new__(_AdamW)) if _ON_TORCH else _AdamW


@serializable
class WarmupAdamW(_AdamW):
    """AdamW whose first updates grow linearly to full size.

    The warm-up is not a schedule object, so that `learning_rate` stays a variable that callbacks
    such as `ReduceLROnPlateau` can set.
    """

    learning_rate: Any
    weight_decay: Any

    def __init__(self, warmup_steps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warmup_steps = warmup_steps

    def _share(self) -> Tensor:
        return ops.minimum(ops.cast(self.iterations + 1, "float32") / self.warmup_steps, 1.0)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, ops.multiply(learning_rate, self._share()))

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if not _ON_TORCH:
            return super().apply(grads, trainable_variables)
        # That class has no `update_step`. Decay follows the rate, but takes no part in the warm-up.
        rate, decay, share = ops.copy(self.learning_rate), self.weight_decay, self._share()
        self.learning_rate, self.weight_decay = rate * share, decay and decay / share
        try:
            super().apply(grads, trainable_variables)
        finally:
            self.learning_rate, self.weight_decay = rate, decay

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "warmup_steps": self.warmup_steps}


class OptimizerDefaults(NamedTuple):
    """The learning rates, warm-up and weight decay that suit a model."""

    peak_rate: float
    muon_rate: float
    warmup_steps: int
    weight_decay: float

    @classmethod
    def from_scratch(cls, hidden_dim: int, norm_placement: str) -> "OptimizerDefaults":
        """Wider models need smaller steps, and post-norm ones diverge sooner."""
        caution = 1 if norm_placement == "pre" else 2
        adamw, muon = (min(scale / hidden_dim, _FASTEST) / caution for scale in (0.5, 0.9))
        return cls(adamw, muon, caution * hidden_dim, _WEIGHT_DECAY)

    @classmethod
    def for_fine_tuning(cls, rate: float, with_lora: bool) -> "OptimizerDefaults":
        """An adapter starts at zero, and takes larger steps. Decay would undo the pretraining."""
        rate = max(min(16 * rate, _FASTEST_LORA), rate) if with_lora else rate
        return cls(rate, rate, 50, 0.0)


def default_optimizer(defaults: OptimizerDefaults) -> keras.Optimizer:
    """For a run of unknown length: no decay follows, so the rate is half the peak."""
    return WarmupAdamW(
        defaults.warmup_steps,
        learning_rate=defaults.peak_rate / 2,
        weight_decay=defaults.weight_decay,
        **_ADAMW,
    )


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """In float16, Keras wraps the optimizer in one that scales the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def weight_decay_over(steps: float, learning_rate: float) -> float:
    """The decay under which a weight forgets in about so many steps, within sound limits."""
    return min(max(1 / (learning_rate * steps), _WEIGHT_DECAY), _STRONGEST_DECAY)


def rate_for_larger_batch(rate: float, factor: int) -> float:
    """By the root of the factor, the usual rule for Adam."""
    return max(min(rate * factor**0.5, _FASTEST), rate)


def has_scaled_muon() -> bool:
    """Since Keras 3.13, Muon scales its steps to AdamW's size, which the rates here assume."""
    return "rms_rate" in inspect.signature(keras.optimizers.Muon).parameters


def named_optimizer(
    name: str, learning_rate: float, decay: float, spares_norms: bool
) -> keras.Optimizer:
    """For a run in which `BudgetScheduler` gives the warm-up and the decay of the rate."""
    if checks.check_choice("optimizer", name, OPTIMIZERS) == "adamw":
        optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=decay, **_ADAMW)
    elif not has_scaled_muon():
        raise UsageError(f'Muon needs Keras 3.13 or later, not {keras.__version__}. Use "adamw".')
    else:
        optimizer = StackedMuon(
            learning_rate,
            adam_beta_2=_ADAMW["beta_2"],
            adam_lr_ratio=1.0,
            weight_decay=decay,
            adam_weight_decay=decay,
            global_clipnorm=_ADAMW["global_clipnorm"],
        )
    if spares_norms:  # strong decay would shrink the norms' gains, and the logits with them
        optimizer.exclude_from_weight_decay(var_names=["gamma", "beta", "bias"])
    return optimizer
