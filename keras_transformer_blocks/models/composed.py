"""A model of a backbone, a head and an objective, and how those meet `compile()` and `fit()`."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.compiling import without_collecting
from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.strategies import replica_context, replicas_of
from keras_transformer_blocks.backend.tensors import Tensor, on_tensorflow, values_unknown
from keras_transformer_blocks.backend.workers import workers_of
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.dot_product import lengths_up_to
from keras_transformer_blocks.models import batches
from keras_transformer_blocks.models.backbones import Backbone
from keras_transformer_blocks.models.heads import Head, VocabularyHead
from keras_transformer_blocks.training.adversary import worst_shift
from keras_transformer_blocks.training.loss import check_labels
from keras_transformer_blocks.training.objective import Compiled, Objective

# About 20 blocks. A deeper model's step takes many minutes to compile.
_MOST_WEIGHTS_FOR_CPU_XLA = 300
_being_called: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar(
    "called", default=()
)


class ComposedModel(keras.Model):
    """`head(backbone(inputs))`, trained by an objective. A subclass supplies those three."""

    _objective: Objective | None = None
    batch_parts = 1  # a step runs its batch in so many, one after another, and updates once
    longest_row: int | None = None  # while a task feeds it, whose ids need no checks
    adversary: float | None = None  # the size of its shifts, while a task trains it against one

    def _compose_backbone(self) -> Backbone:
        raise NotImplementedError

    def _compose_head(self) -> Head:
        raise NotImplementedError

    def _new_objective(self, compiled: Compiled) -> Objective:
        raise NotImplementedError

    def _default_optimizer(self) -> keras.Optimizer:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (backbone_of(self).padded(args[0]), *args[1:])
        token = _being_called.set((*_being_called.get(), id(self)))
        try:
            return super().__call__(*args, **kwargs)
        finally:
            _being_called.reset(token)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        return head_of(self)(backbone_of(self)(inputs, training), training)

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        backbone = backbone_of(self)
        return None if head_of(self).pooling else backbone.tokens.is_real(backbone.side(inputs))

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
        if self.compiled and objective.is_per_token and objective.for_keras.metrics is None:
            # Keras would keep the last metrics, which nothing updates any more.
            objective.for_keras = Compiled(metrics=[])
        self._objective, self._jit_compile_argument = objective, jit_compile
        super().compile(
            optimizer=self._default_optimizer() if optimizer is None else optimizer,
            **objective.for_keras._asdict(),
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=False if on_tensorflow() and jit_compile == "auto" else jit_compile,
            auto_scale_loss=auto_scale_loss,
        )
        objective.attach(self, super().metrics)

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
    def metrics(self) -> list[keras.Metric]:
        # A subclass's own loss is one that only Keras's tracker would see.
        if self._objective is None or overrides(self, "compute_loss", "train_step", "test_step"):
            return super().metrics
        return self._objective.shown(super().metrics)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        self._check_labels(x, y)
        return self._compiled.compute_loss(self, x, y, y_pred, sample_weight, training)

    def _check_labels(self, x: Any, y: Tensor) -> None:
        """TensorFlow checks in its step, and JAX gives NaN."""
        if keras.backend.backend() == "torch":
            for _, labels, size in self._compiled.id_labels(x, y):
                check_labels(labels, size)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        return self._compiled.compute_metrics(self, x, y, y_pred, sample_weight)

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

    @contextlib.contextmanager
    def _as_fed(self) -> Iterator[None]:
        """What is known of a task's batches spares tracing, and waiting for the device."""
        if self.longest_row is None:
            yield
            return
        with lengths_up_to(self.longest_row), values_unknown():
            yield

    def train_step(self, *args: Any) -> Any:
        with self._as_fed():
            return self._train_step(*args)

    def test_step(self, *args: Any) -> Any:
        with self._as_fed():
            return self._test_step(*args)

    def _train_step(self, *args: Any) -> Any:
        sums = functools.partial(self._sums, training=True)
        is_ours = can_split_batches(self) and bool(self.trainable_weights or on_tensorflow())
        if keras.backend.backend() == "jax":
            from keras_transformer_blocks.backend import jax_step

            state, data = args
            with jax_step.counting(self.optimizer, state[2]):
                if is_ours:
                    return jax_step.minimize(self, sums, state, data, self.batch_parts)
                return super().train_step(state, data)
        if on_tensorflow():
            from keras_transformer_blocks.backend.tensorflow_step import minimize, with_xla_if_fixed
        else:
            from keras_transformer_blocks.backend.torch_step import is_one_process, minimize

            is_ours = is_ours and is_one_process()

        def in_parts(data: Any) -> dict[str, Tensor]:
            minimize(self, sums, data, self.batch_parts)
            return self.get_metrics_result()

        data, step = self._checked(*args), in_parts if is_ours else super().train_step
        if not on_tensorflow():
            return step(data)
        with without_collecting():
            return (with_xla_if_fixed(step, data) if self._gains_by_xla() else step)(data)

    def _test_step(self, *args: Any) -> Any:
        if keras.backend.backend() == "jax":
            from keras_transformer_blocks.backend import jax_step

            sums = functools.partial(self._sums, training=False)
            return (
                jax_step.evaluate(self, sums, *args) if self._fuses() else super().test_step(*args)
            )
        data = self._checked(*args)
        if not self._fuses():
            return super().test_step(data)
        self._sums(data, training=False)
        return self.get_metrics_result()

    def _gains_by_xla(self) -> bool:
        # A model that pools gets batches of many lengths.
        if self._jit_compile_argument != "auto" or not (
            self._compiled.is_per_token and backbone_of(self).suits_xla
        ):
            return False
        # On a CPU, a user's own loss or metric is not expected to run under XLA.
        return has_gpu() or (
            self._fuses() and len(self.trainable_weights) <= _MOST_WEIGHTS_FOR_CPU_XLA
        )

    def _fuses(self) -> bool:
        own = ("call", "compute_loss", "compute_metrics", "train_step", "test_step")
        has_table = isinstance(head_of(self), VocabularyHead)
        return has_table and self._compiled.can_fuse and not overrides(self, *own)

    def _sums(self, data: Any, training: bool) -> tuple[Tensor, Tensor]:
        """The summed loss, and the count of what was summed. It also updates the metrics."""
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        head, objective = head_of(self), self._compiled
        if isinstance(head, VocabularyHead) and self._fuses():
            hidden, table = head.factors(backbone_of(self)(inputs, training).states)
            return objective.fused_sums(labels, hidden, table, weights, self.losses)
        if training and self.adversary is not None and not overrides(self, "call"):
            logits = self._against(self.adversary, inputs, labels)
        else:
            logits = self(inputs, training=training)
        return objective.sums(self, inputs, labels, logits, weights)

    def _against(self, size: float, inputs: Any, labels: Tensor) -> Tensor:
        """The logits under an adversary's shift, which takes the place of dropout."""
        backbone = backbone_of(self)
        tokens, side = backbone.tokens, backbone.side(inputs)

        def logits(shift: Tensor) -> Tensor:
            shifted = dataclasses.replace(backbone, tokens=dataclasses.replace(tokens, shift=shift))
            return head_of(self)(shifted(inputs, False), False)

        loss = functools.partial(self._compiled.loss, labels)
        vectors, real = tokens.embedding(side.ids), tokens.is_real(side)
        return logits(worst_shift(logits, loss, vectors, real, size, self.weights))

    def _checked(self, data: Any) -> Any:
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
        ids = [*backbone_of(self).id_inputs(inputs), *self._compiled.id_labels(inputs, labels)]
        return after_checking_ids(data, ids)

    def _preparation(self, class_weight: Any = None) -> batches.Preparation:
        ignored = 0 if self._objective is None else self._objective.ignored_label
        table = None if class_weight is None else self._compiled.class_weights(class_weight)
        return batches.Preparation(backbone_of(self).padded, ignored, table)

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


def backbone_of(model: ComposedModel) -> Any:
    return model._compose_backbone()


def head_of(model: ComposedModel) -> Any:
    return model._compose_head()


def is_being_called(model: ComposedModel) -> bool:
    return id(model) in _being_called.get()


def is_built(model: ComposedModel) -> bool:
    """Keras sets `model.built` even where a first call fails."""
    return model.built and all(stack.built for stack in backbone_of(model).stacks)


def overrides(model: ComposedModel, *methods: str) -> bool:
    """Whether a user's subclass has its own version of any of these."""
    return any(getattr(type(model), name) is not getattr(ComposedModel, name) for name in methods)


def can_split_batches(model: ComposedModel) -> bool:
    """Whether the loss is a mean that this package can weigh, part by part."""
    objective = model._compiled
    own = ["compute_loss", "train_step", *(["test_step"] if objective.is_per_token else [])]
    return objective.is_mean and not overrides(model, *own)
