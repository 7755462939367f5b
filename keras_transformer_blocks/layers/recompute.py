"""Computing activations again for the gradient, instead of keeping them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, is_float
from keras_transformer_blocks.errors import UsageError


def recomputed(
    layers: Sequence[keras.Layer], function: Callable[..., Tensor], **arguments: Any
) -> Tensor:
    """`function(**arguments)`, which runs `layers`, with their losses and their changes of state.

    A bare `keras.remat` would draw new dropout masks in the second pass, and give wrong gradients.
    Here both passes read the variables as they were beforehand.
    """
    names = [name for name, each in arguments.items() if ops.is_tensor(each) and is_float(each)]
    weights = [each for layer in layers for each in layer.trainable_variables]
    others = [
        v for each in layers for v in (*each.non_trainable_variables, *each.metrics_variables)
    ]
    before = [ops.copy(variable.value) for variable in others]
    changed: list[int] = []
    losses: list[Tensor] = []

    def pure(*tensors: Tensor) -> tuple[Tensor, ...]:
        state = zip([*weights, *others], [*tensors[len(names) :], *before], strict=True)
        with keras.StatelessScope(list(state), collect_losses=True) as scope:
            known, old = len(scope.state_mapping), list(map(scope.get_current_value, others))
            outputs = function(**arguments | dict(zip(names, tensors, strict=False)))
        if len(scope.state_mapping) > known:
            raise UsageError(
                "A recomputed part changes a variable that it does not hold, and that change would "
                "be lost. To draw random numbers, give it a `keras.random.SeedGenerator`."
            )
        new = list(map(scope.get_current_value, others))
        changed[:] = [index for index, each in enumerate(new) if each is not old[index]]
        # As floats, since a gradient is asked of every output. A seed changes by a small count.
        changes = (ops.stop_gradient(ops.cast(new[i] - old[i], "float32")) for i in changed)
        losses[:] = scope.losses
        return outputs, *changes, *(ops.cast(ops.sum(each), "float32") for each in losses)

    # Given a variable itself, eager TensorFlow would count its gradient twice.
    values = (ops.copy(ops.convert_to_tensor(each)) for each in weights)
    outputs, *rest = keras.remat(pure)(*(arguments[name] for name in names), *values)
    for index, change in zip(changed, rest, strict=False):
        others[index].assign(before[index] + ops.cast(change, before[index].dtype))
    for loss, inner in zip(rest[len(changed) :], losses, strict=True):
        layers[0].add_loss(loss)
        # Keras knows a layer's losses by their `id`, which a later loss must not inherit.
        weakref.finalize(loss, id, inner)
    return outputs
