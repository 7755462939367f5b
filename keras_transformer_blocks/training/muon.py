"""Keras's Muon, with all matrices of one shape in one computation."""

import collections
import math
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.strategies import current_strategy
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.layers.base import Tensor, serializable


@serializable
class StackedMuon(keras.optimizers.Muon):
    """Matrix by matrix, the iteration would be a third of a small model's ops."""

    def build(self, var_list: Any) -> None:
        if not self.built:
            super().build(var_list)
            self._waiting = _Waiting(var_list)

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        super().apply(grads, trainable_variables)
        while self.built and self._waiting.by_shape:
            _, updates = self._waiting.by_shape.popitem()
            self._update_together(*zip(*updates, strict=True))

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._waiting.places.get(id(variable))
        is_plain = not (self.gradient_accumulation_steps or self.use_ema or current_strategy())
        is_plain = is_plain and not self._waiting.has_constraints
        if index is None or not is_plain or self.adam_velocities[index] is not None:
            return super().update_step(gradient, variable, learning_rate)
        update = (gradient, variable, self.momentums[index], learning_rate)
        self._waiting.by_shape[tuple(variable.shape)].append(update)

    def _update_together(self, gradients: Any, variables: Any, momentums: Any, rates: Any) -> None:
        gradient = ops.stack(list(gradients))
        momentum = gradient + self.momentum * ops.stack([each.value for each in momentums])
        direction = gradient + self.momentum * momentum if self.nesterov else momentum
        scale = self.rms_rate * math.sqrt(max(gradient.shape[1:])) if self.rms_rate else 1.0
        steps = self.zeropower_via_newtonschulz5(direction, self.ns_steps) * (scale * rates[0])
        parts = zip(variables, ops.unstack(steps), momentums, ops.unstack(momentum), strict=True)
        for variable, step, old, new in parts:
            self.assign_sub(variable, step)
            self.assign(old, new)


class _Waiting:
    """The updates of one step. Keras does not look inside a plain object."""

    def __init__(self, variables: Any) -> None:
        self.by_shape: dict[tuple[int, ...], list[Any]] = collections.defaultdict(list)
        self.has_constraints = any(each.constraint is not None for each in variables)
        # On TensorFlow, `update_step` gets the variable inside Keras's.
        given = (each.value if on_tensorflow() else each for each in variables)
        self.places = {id(each): index for index, each in enumerate(given)}
