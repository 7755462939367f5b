"""How a model that predicts a token at each position compiles and trains."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.devices import has_gpu
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.heads import OutputBias
from keras_transformer_blocks.training.loss import TokenCrossEntropy
from keras_transformer_blocks.training.objective import Objective, is_mean
from keras_transformer_blocks.training.optimizers import default_optimizer

# About 20 blocks. A deeper model's step takes many minutes to compile.
_MOST_WEIGHTS_FOR_CPU_XLA = 300


class TokenModel(BaseModel):
    """A model whose logits are `hidden states @ output tableᵀ`, and that ignores padding."""

    _label_smoothing = 0.1
    _default_metrics: tuple[str, ...] = ("accuracy", "perplexity")
    _objective: Objective | None = None

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        """(batch, length, hidden_dim)"""
        raise NotImplementedError

    def _output_table(self) -> Tensor:
        """(vocabulary_size, hidden_dim)"""
        raise NotImplementedError

    def _add_output_bias(self, wanted: bool) -> None:
        self.output_bias = wanted
        self.head_bias = OutputBias(self._num_outputs(), name="output_bias") if wanted else None

    def _with_output_bias(self, logits: Tensor) -> Tensor:
        # Losses need float32, and TF Serving's REST API cannot carry 16-bit floats.
        logits = ops.cast(logits, "float32")
        return logits if self.head_bias is None else self.head_bias(logits)

    def _logits(self, hidden: Tensor) -> Tensor:
        table = ops.cast(self._output_table(), hidden.dtype)
        return self._with_output_bias(ops.matmul(hidden, ops.transpose(table)))

    def _num_outputs(self) -> int:
        return self._output_table().shape[0]

    def _ignored_label(self) -> int:
        return self.padding_id

    def _counted_labels(self, inputs: Any, labels: Tensor) -> Tensor:
        """The labels, with the ignored label wherever the inputs say that one does not count."""
        return labels

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        return self._logits(self._hidden_states(inputs, training))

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
            loss: By default a `ktb.training.TokenCrossEntropy`. Any loss gets labels
                `(batch, length)` and logits `(batch, length, vocabulary_size)`, and should
                return one value per token.
            metrics: With the default loss, by default accuracy and perplexity.
            jit_compile: On TensorFlow, "auto" compiles the first batch's shape with XLA and runs
                other shapes without, so that varying lengths never recompile.
        """
        on_tensorflow = keras.backend.backend() == "tensorflow"
        if loss is None:
            # A model that was trained without smoothing would spend a short run on learning it.
            smoothing = self._label_smoothing if self.fine_tuning_rate is None else 0.0
            loss = TokenCrossEntropy(smoothing, padding_id=self._ignored_label())
        self._objective = Objective(
            loss,
            loss_weights,
            metrics,
            weighted_metrics,
            self._ignored_label(),
            self._default_metrics,
        )
        self._jit_compile_argument = jit_compile
        if optimizer is None:
            optimizer = default_optimizer(self._pace())
        super().compile(
            optimizer=optimizer,
            metrics=[*self._objective.metrics, *self._objective.weighted_metrics] or None,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=False if on_tensorflow and jit_compile == "auto" else jit_compile,
            auto_scale_loss=auto_scale_loss,
        )
        self.loss = self._objective.loss
        # The objective updates the metrics. Keras holds them too, because its callbacks look only
        # there for whether `val_accuracy` should rise or fall.
        if self._objective.metrics or self._objective.weighted_metrics:
            holder = super().metrics[1]
            holder.build(keras.KerasTensor((None, None)), keras.KerasTensor((None, None, None)))

    def get_compile_config(self) -> dict[str, Any]:
        if self._objective is None:
            return {}
        ours = {**self._objective.arguments, "jit_compile": self._jit_compile_argument}
        return {**super().get_compile_config(), **keras.saving.serialize_keras_object(ours)}

    @property
    def _compiled_objective(self) -> Objective:
        if self._objective is None:
            raise ValueError("Call `compile()` first.")
        return self._objective

    @property
    def metrics(self) -> list[keras.Metric]:
        if self._objective is None:
            return super().metrics
        keras_loss, *others = super().metrics
        loss = keras_loss if self._has_own_loss() else self._objective.mean_loss
        return [loss, *others]

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        labels = self._counted_labels(x, y)
        return self._compiled_objective.loss_from_logits(labels, y_pred, sample_weight, self.losses)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        self._compiled_objective.update_metrics(self._counted_labels(x, y), y_pred, sample_weight)
        return self.get_metrics_result()

    def train_step(self, *args: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            return super().train_step(*args)
        from keras_transformer_blocks.training import tensorflow_step

        (data,) = args
        data = self._with_checked_ids(data)
        fuses = self._fuses()
        step = self._own_train_step if self._can_split_batches() else super().train_step
        # On a CPU, a user's own loss or metric is not expected to run under XLA.
        gains_on_cpu = fuses and len(self.trainable_weights) <= _MOST_WEIGHTS_FOR_CPU_XLA
        if self._jit_compile_argument == "auto" and (gains_on_cpu or has_gpu()):
            step = tensorflow_step.with_xla_if_fixed(step, data)
        return step(data)

    def test_step(self, *args: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            return super().test_step(*args)
        (data,) = args
        data = self._with_checked_ids(data)
        if not self._fuses():
            return super().test_step(data)
        self._fused_sums(data, training=False)
        return self.get_metrics_result()

    def _has_own_loss(self) -> bool:
        """Whether a subclass may compute another loss, which only Keras's tracker would see."""
        return self._overrides(TokenModel, "compute_loss", "train_step", "test_step")

    def _fuses(self) -> bool:
        customized = self._has_own_loss() or self._overrides(TokenModel, "call", "compute_metrics")
        return self._compiled_objective.can_fuse and not customized

    def _can_split_batches(self) -> bool:
        return is_mean(self.loss) and not self._has_own_loss()

    def _training_sums(self, data: Any) -> tuple[Tensor, Tensor]:
        if self._fuses():
            return self._fused_sums(data, training=True)
        inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        logits = self(inputs, training=True)
        self.compute_metrics(inputs, labels, logits, sample_weight)
        counted = self._counted_labels(inputs, labels)
        objective = self._compiled_objective
        return objective.sums_from_logits(counted, logits, sample_weight, self.losses)

    def _fused_sums(self, data: Any, training: bool) -> tuple[Tensor, Tensor]:
        inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        hidden, table = self._hidden_states(inputs, training), self._output_table()
        if self.head_bias is not None:  # a bias is the weight of a feature that is always 1
            hidden = ops.concatenate([hidden, ops.ones_like(hidden[..., :1])], axis=-1)
            table = ops.concatenate([table, ops.expand_dims(self.head_bias.bias, 1)], axis=1)
        objective = self._compiled_objective
        return objective.fused_sums(labels, hidden, table, sample_weight, self.losses)

    def _with_checked_ids(self, data: Any) -> Any:
        from keras_transformer_blocks.training import tensorflow_step

        if self.jit_compile:
            return data  # XLA ignores assertions
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        ids = self._id_inputs(inputs)
        if labels is not None:
            labels = self._compiled_objective.without_ignored(self._counted_labels(inputs, labels))
            labels = ops.where(ops.equal(labels, self._ignored_label()), 0, labels)
            ids.append(("labels", labels, self._num_outputs()))
        return tensorflow_step.after_checking_ids(data, ids)
