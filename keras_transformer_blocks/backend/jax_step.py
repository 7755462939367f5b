"""A training step on JAX, where every variable's value is an argument and a result."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import keras
from keras import ops

from keras_transformer_blocks.backend.tensors import LossSums, Tensor

_iterations: contextvars.ContextVar[Tensor] = contextvars.ContextVar("iterations", default=None)


@contextlib.contextmanager
def counting(optimizer: keras.Optimizer, values: list[Tensor]) -> Iterator[None]:
    """Around a step. Keras shows a forward pass none of the optimizer's variables."""
    with keras.StatelessScope(list(zip(optimizer.variables, values, strict=True))):
        token = _iterations.set(ops.convert_to_tensor(optimizer.iterations))
    try:
        yield
    finally:
        _iterations.reset(token)


def iterations() -> Tensor:
    """None outside a step."""
    return _iterations.get()


def minimize(
    model: keras.Model, loss_sums: LossSums, state: Any, data: Any, parts: int
) -> tuple[dict[str, Tensor], Any]:
    """Take the step that the whole batch gives, however it is split into `parts`."""
    weights, others, of_optimizer, of_metrics = state
    changing = [*model.non_trainable_variables, *model.metrics_variables]
    variables = [*model.trainable_variables, *changing, *model.optimizer.variables]

    def mean_loss(weights: Any, values: Any, part: Any) -> Any:
        mapping = zip(variables, [*weights, *values, *of_optimizer], strict=True)
        with keras.StatelessScope(list(mapping), collect_losses=True) as scope:
            total, count = loss_sums(part)
            loss = model.optimizer.scale_loss(ops.divide_no_nan(total, count))
        return loss, (count, list(map(scope.get_current_value, changing)))

    def add_part(carried: Any, part: Any) -> Any:
        sums, total, values = carried
        gradients, (count, values) = jax.grad(mean_loss, has_aux=True)(weights, values, part)
        sums = [old + new * count for old, new in zip(sums, gradients, strict=True)]
        return (sums, total + count, values), None

    values = [*others, *of_metrics]
    if parts == 1:
        gradients, (_, values) = jax.grad(mean_loss, has_aux=True)(weights, values, data)
    else:
        rows = jax.tree.leaves(data)[0].shape[0]
        carried = (list(map(ops.zeros_like, weights)), 0.0, values)
        if rows % parts:  # each part then has a shape of its own
            for index in range(min(parts, rows)):
                carried, _ = add_part(carried, jax.tree.map(lambda t, i=index: t[i::parts], data))
                carried, data = jax.lax.optimization_barrier((carried, data))  # one at a time
        else:
            split = jax.tree.map(lambda t: t.reshape(-1, parts, *t.shape[1:]).swapaxes(0, 1), data)
            carried, _ = jax.lax.scan(add_part, carried, split)
        sums, count, values = carried
        gradients = [ops.divide_no_nan(each, count) for each in sums]
    weights, of_optimizer = model.optimizer.stateless_apply(of_optimizer, gradients, weights)
    with keras.StatelessScope(list(zip(changing, values, strict=True))):
        logs = model.get_metrics_result()
    return logs, (weights, values[: len(others)], of_optimizer, values[len(others) :])


def evaluate(
    model: keras.Model, loss_sums: LossSums, state: Any, data: Any
) -> tuple[dict[str, Tensor], Any]:
    groups = (model.trainable_variables, model.non_trainable_variables, model.metrics_variables)
    mapping = [pair for both in zip(groups, state, strict=True) for pair in zip(*both, strict=True)]
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        loss_sums(data)
        logs = model.get_metrics_result()
    return logs, tuple(list(map(scope.get_current_value, group)) for group in groups)
