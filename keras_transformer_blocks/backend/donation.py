"""JAX reuses the memory of a step's variables for its results, so a failed step loses them."""

import contextlib
from collections.abc import Callable, Iterator

import keras
import numpy as np


@contextlib.contextmanager
def keeping_weights(model: keras.Model, after_restoring: Callable[[], None]) -> Iterator[None]:
    """Around `fit`. If an error takes the weights, they get their earlier values back.

    Those wait in the host's memory. The variables of the optimizer and the metrics stay lost.
    """
    if keras.backend.backend() != "jax":
        yield
        return
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    values = [np.array(each.value) for each in variables]
    try:
        yield
    except BaseException:
        model.jax_state_sync()
        if not all(map(_has_value, variables)):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
            after_restoring()
        raise


def _has_value(variable: keras.Variable) -> bool:
    try:
        variable.value.block_until_ready()
    except (RuntimeError, TypeError, ValueError):  # deleted, taken by Keras, or a failed result
        return False
    return True
