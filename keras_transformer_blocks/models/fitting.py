"""How a model and its objective meet Keras's `compile()` and `fit()`."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.compiling import keras_allows_xla, without_collecting
from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.strategies import replica_context, replicas_of, share_of_mean
from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.base import declared, parameters_of
from keras_transformer_blocks.models import batches
from keras_transformer_blocks.training.loss import check_labels
from keras_transformer_blocks.training.objective import Compiled, Objective, StepOptions
from keras_transformer_blocks.training.token_objective import TokenObjective

# About 20 blocks. A deeper model's step takes many minutes to compile.
_MOST_WEIGHTS_FOR_CPU_XLA = 300


@dataclasses.dataclass(frozen=True)
class Pass:
    """The argument `pass_` of a model's `call`, by which this package asks for more or less."""

    longest: int | None = None  # a bound on the length, from a caller that has checked the ids
    features_only: bool = False  # stop before the head
    shift: Tensor = None  # to add to the embeddings
    scores: list[Any] | None = None  # to which each stack appends its attention scores


USUAL = Pass()  # not a default argument, which Keras would trace as a tensor on JAX


class FittedModel(keras.Model):
    """Trained by an objective. A subclass gives `_new_objective`, and what a step asks of it."""

    _objective: Objective | None = None

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """As `keras.Model.compile`, but every argument is optional and padding never counts.

        Args:
            optimizer: By default AdamW with a warm-up, at a rate that suits the model's width.
            loss: By default cross-entropy. With an output for each token, a loss gets labels
                `(batch, length)` and logits `(batch, length, classes)`, and should return one
                value per token.
            metrics: With the default loss, by default accuracy and, over a vocabulary, perplexity.
            jit_compile: On TensorFlow, "auto" uses XLA for at most the first batch's shape, so that
                varying lengths never recompile.
        """
        objective = self._new_objective(Compiled(loss, loss_weights, metrics, weighted_metrics))
        self._objective, self._jit_compile_argument = objective, jit_compile
        if self.compiled and self._token_objective and objective.for_keras.metrics is None:
            # Keras would keep the last metrics, which nothing updates any more.
            objective.for_keras = Compiled(metrics=[])
        super().compile(
            optimizer=self._default_optimizer() if optimizer is None else optimizer,
            **objective.for_keras._asdict(),
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=False if on_tensorflow() and jit_compile == "auto" else jit_compile,
            auto_scale_loss=auto_scale_loss,
        )
        if self._token_objective:
            self._token_objective.attach(self, super().metrics)

    def get_compile_config(self) -> dict[str, Any]:
        if self._objective is None:
            return {}
        ours = {**self._objective.to_store._asdict(), "jit_compile": self._jit_compile_argument}
        return {**super().get_compile_config(), **keras.saving.serialize_keras_object(ours)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self._build_optimizer()

    def make_train_function(self, force: bool = False) -> Any:
        self._build_optimizer()  # otherwise its new variables make the step trace twice
        return super().make_train_function(force)

    def _build_optimizer(self) -> None:
        if is_built(self) and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    @property
    def _compiled(self) -> Objective:
        if self._objective is None:
            raise UsageError("Call `compile()` first.")
        return self._objective

    @property
    def _token_objective(self) -> TokenObjective | None:
        """The objective, if it takes the place of Keras's handling of the loss and the metrics."""
        return self._objective if isinstance(self._objective, TokenObjective) else None

    @property
    def metrics(self) -> list[keras.Metric]:
        # A subclass's own loss is one that only Keras's tracker would see.
        if not self._token_objective or overrides(self, "compute_loss", "train_step", "test_step"):
            return super().metrics
        return [self._token_objective.mean_loss, *super().metrics[1:]]

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        self._check_labels(x, y)
        if (objective := self._token_objective) is None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        total, count = objective.loss_sums(x, y, y_pred, sample_weight, self.losses)
        return share_of_mean(total, count) if objective.is_mean else total

    def _check_labels(self, x: Any, y: Tensor) -> None:
        """TensorFlow checks in its step, and JAX gives NaN. A task has checked its own."""
        if keras.backend.backend() == "torch" and self._compiled.step.longest_row is None:
            for _, labels, size in self._compiled.id_labels(x, y):
                check_labels(labels, size)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        if (objective := self._token_objective) is None:
            return super().compute_metrics(x, y, y_pred, sample_weight)
        objective.update_metrics(x, y, y_pred, sample_weight)
        return self.get_metrics_result()

    @functools.wraps(keras.Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> Any:
        return batches.call_prepared(super().fit, self._preparation, args, kwargs)

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return batches.call_prepared(super().evaluate, self._preparation, args, kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return batches.call_prepared(super().predict, self._preparation, args, kwargs)

    @functools.wraps(keras.Model.train_on_batch)
    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return batches.call_prepared(super().train_on_batch, self._preparation, args, kwargs)

    @functools.wraps(keras.Model.test_on_batch)
    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return batches.call_prepared(super().test_on_batch, self._preparation, args, kwargs)

    def train_step(self, *args: Any) -> Any:
        sums = functools.partial(self._sums, training=True)
        parts = self._compiled.step.accumulation_steps
        is_ours = can_split_batches(self) and bool(self.trainable_weights or on_tensorflow())
        if keras.backend.backend() == "jax":
            from keras_transformer_blocks.backend import jax_step

            state, data = args
            with jax_step.counting(self.optimizer, state[2]):
                if is_ours:
                    return jax_step.minimize(self, sums, state, data, parts)
                return super().train_step(state, data)
        if on_tensorflow():
            from keras_transformer_blocks.backend.tensorflow_step import minimize, with_xla_if_fixed
        else:
            from keras_transformer_blocks.backend.torch_step import is_one_process, minimize

            is_ours = is_ours and is_one_process()

        def in_parts(data: Any) -> dict[str, Tensor]:
            minimize(self, sums, data, parts)
            return self.get_metrics_result()

        data, step = self._with_checked_ids(*args), in_parts if is_ours else super().train_step
        if not on_tensorflow():
            return step(data)
        with without_collecting():
            return (with_xla_if_fixed(step, data) if self._gains_by_xla() else step)(data)

    def test_step(self, *args: Any) -> Any:
        if keras.backend.backend() == "jax":
            from keras_transformer_blocks.backend import jax_step

            sums = functools.partial(self._sums, training=False)
            return (
                jax_step.evaluate(self, sums, *args) if self._fuses() else super().test_step(*args)
            )
        data = self._with_checked_ids(*args)
        if not self._fuses():
            return super().test_step(data)
        self._sums(data, training=False)
        return self.get_metrics_result()

    def _gains_by_xla(self) -> bool:
        # A model that pools gets batches of many lengths.
        is_wanted = self._jit_compile_argument == "auto" and self._token_objective is not None
        if not (is_wanted and self._suits_xla() and keras_allows_xla(self)):
            return False
        # On a CPU, a user's own loss or metric is not expected to run under XLA.
        return has_gpu() or (
            self._fuses() and len(self.trainable_weights) <= _MOST_WEIGHTS_FOR_CPU_XLA
        )

    def _fuses(self) -> bool:
        own = ("compute_loss", "compute_metrics", "train_step", "test_step")
        is_plain = not (has_own_call(self) or self.activity_regularizer or overrides(self, *own))
        can_fuse = self._token_objective is not None and self._token_objective.can_fuse
        return is_plain and can_fuse and hasattr(self, "_factors")

    def _sums(self, data: Any, training: bool) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed. It also updates the metrics."""
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        objective, how = self._compiled, Pass(self._compiled.step.longest_row, self._fuses())
        if training and objective.step.forward is not None:
            outputs = objective.step.forward(inputs, labels, how)
        else:
            outputs = self(inputs, training=training, **declared(self.call, pass_=how))
        if not how.features_only:
            return objective.sums(self, inputs, labels, outputs, weights)
        assert isinstance(objective, TokenObjective)
        hidden, table = self._factors(outputs)
        return objective.fused_sums(labels, hidden, table, weights, self.losses)

    def _with_checked_ids(self, data: Any) -> Any:
        """A batch, available once its ids are known to be in their vocabularies."""
        if not on_tensorflow():
            self._check_labels(*keras.utils.unpack_x_y_sample_weight(data)[:2])
            return data
        from keras_transformer_blocks.backend.tensorflow_step import after_checking_ids

        data = self._preparation().of_batch(data)  # a generator's may be ragged
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        if not is_built(self):
            self(inputs, training=False)
        if self.jit_compile:
            return data  # XLA ignores assertions
        ids = [*self._id_inputs(inputs), *self._compiled.id_labels(inputs, labels)]
        return after_checking_ids(data, ids)

    def _preparation(self, class_weight: Any = None) -> batches.Preparation:
        if (objective := self._token_objective) is None:  # then Keras itself applies `class_weight`
            return batches.Preparation(self._padded, 0, None)
        table = None if class_weight is None else objective.class_weights(class_weight)
        return batches.Preparation(self._padded, objective.ignored_label, table)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The one private method of Keras that is overridden here (keras#20585).

        To learn the shapes, it averages a batch over the replicas. That fails for several workers,
        and for replicas with unequally many rows. One replica's share has the same information.
        """
        if iterator is not None and replicas_of(self) > 1:
            *_, shares = next(iter(iterator))
            data_batch = self.distribute_strategy.experimental_local_results(next(shares))[0]
            iterator = None
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)

    def get_metrics_result(self) -> dict[str, Any]:
        logs = super().get_metrics_result()
        if replica_context() is None or workers_of(self).count == 1:
            return logs
        # Over workers, Keras averages a step's logs along an axis, which scalars do not have.
        return {name: ops.expand_dims(value, 0) for name, value in logs.items()}


@contextlib.contextmanager
def stepping_with(model: FittedModel, options: StepOptions) -> Iterator[None]:
    """While a task trains a compiled model. Its steps are traced anew afterwards."""
    objective = model._compiled
    objective.step = options
    try:
        yield
    finally:
        objective.step = StepOptions()
        model.train_function = model.test_function = None


def is_built(model: FittedModel) -> bool:
    """Keras sets `model.built` even where a first call fails."""
    return model.built and all(stack.built for stack in model.stacks)


def usual_call(model: FittedModel) -> Any:
    """The `call` that the model's class has in this package."""
    calls = (vars(kind)["call"] for kind in type(model).__mro__[::-1] if "call" in vars(kind))
    return next(each for each in calls if "pass_" in parameters_of(each))


def has_own_call(model: FittedModel) -> bool:
    """Whether a user's subclass has a `call`, which this package cannot take apart."""
    return type(model).call is not usual_call(model)


def overrides(model: FittedModel, *methods: str) -> bool:
    """Whether a user's subclass has its own version of any of these."""
    return any(getattr(type(model), name) is not getattr(FittedModel, name) for name in methods)


def can_split_batches(model: FittedModel) -> bool:
    """Whether the loss is a mean that this package can weigh, part by part."""
    own = ["compute_loss", "train_step", *(["test_step"] if model._token_objective else [])]
    return model._compiled.is_mean and not overrides(model, *own)
