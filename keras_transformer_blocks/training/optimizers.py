"""Optimizers with settings that suit a transformer of a given width."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor, serializable

OPTIMIZERS = ("adamw", "muon")
_ADAMW = {"beta_2": 0.98, "weight_decay": 0.05, "global_clipnorm": 1.0}
_STRONGEST_DECAY = 0.6


@serializable
class WarmupAdamW(keras.optimizers.AdamW):
    """AdamW whose first updates grow linearly to full size.

    The warm-up is not a schedule object, so that `learning_rate` stays a variable that callbacks
    such as `ReduceLROnPlateau` can set.
    """

    def __init__(self, warmup_steps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warmup_steps = warmup_steps

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        share = ops.minimum(ops.cast(self.iterations + 1, "float32") / self.warmup_steps, 1.0)
        super().update_step(gradient, variable, ops.multiply(learning_rate, share))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "warmup_steps": self.warmup_steps}


def peak_learning_rate(hidden_dim: int, norm_placement: str) -> float:
    """Wider models need smaller steps, and post-norm ones diverge sooner."""
    rate = min(0.5 / hidden_dim, 8e-3)
    return rate if norm_placement == "pre" else rate / 2


def warmup_steps(hidden_dim: int, norm_placement: str) -> int:
    return hidden_dim if norm_placement == "pre" else 2 * hidden_dim


def default_optimizer(hidden_dim: int, norm_placement: str) -> keras.Optimizer:
    """For a run of unknown length: no decay follows, so the rate is half the peak."""
    return WarmupAdamW(
        warmup_steps(hidden_dim, norm_placement),
        learning_rate=peak_learning_rate(hidden_dim, norm_placement) / 2,
        **_ADAMW,
    )


def weight_decay_over(steps: float, learning_rate: float) -> float:
    """The decay under which a weight forgets in about so many steps, within sound limits."""
    return min(max(1 / (learning_rate * steps), _ADAMW["weight_decay"]), _STRONGEST_DECAY)


def named_optimizer(
    name: str, learning_rate: float, strong_decay: float | None = None
) -> keras.Optimizer:
    """For a run in which `BudgetSchedule` gives the warm-up and the decay of the rate."""
    decay = _ADAMW["weight_decay"] if strong_decay is None else strong_decay
    if checks.check_choice("optimizer", name, OPTIMIZERS) == "adamw":
        optimizer = keras.optimizers.AdamW(learning_rate, **{**_ADAMW, "weight_decay": decay})
    else:
        optimizer = keras.optimizers.Muon(
            learning_rate,
            adam_beta_2=_ADAMW["beta_2"],
            adam_lr_ratio=1.0,
            weight_decay=decay,
            adam_weight_decay=decay,
            global_clipnorm=_ADAMW["global_clipnorm"],
        )
    if strong_decay is not None:  # it would shrink the norms' gains, and the logits with them
        optimizer.exclude_from_weight_decay(var_names=["gamma", "beta", "bias"])
    return optimizer
