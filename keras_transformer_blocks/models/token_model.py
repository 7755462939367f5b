"""How a model that predicts a token at each position compiles and trains."""

import functools
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.options import BlockOptions
from keras_transformer_blocks.training.objective import Objective
from keras_transformer_blocks.training.optimizers import default_optimizer


class TokenModel(keras.Model):
    """A model whose logits are `hidden states @ output tableᵀ`, and that ignores padding."""

    hidden_dim: int
    padding_id: int
    options: BlockOptions
    _objective: Objective | None = None

    def _hidden_states(self, inputs: Any, training: bool | None) -> Tensor:
        """(batch, length, hidden_dim)"""
        raise NotImplementedError

    def _output_table(self) -> Tensor:
        """(vocabulary_size, hidden_dim)"""
        raise NotImplementedError

    def _id_inputs(self, inputs: Any) -> list[tuple[str, Tensor, int]]:
        """The name, tensor and vocabulary size of each input that holds token ids."""
        raise NotImplementedError

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        hidden = self._hidden_states(inputs, training)
        logits = ops.matmul(hidden, ops.transpose(ops.cast(self._output_table(), hidden.dtype)))
        # Losses need float32, and TF Serving's REST API cannot carry 16-bit floats.
        return ops.cast(logits, "float32")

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
            loss: By default `ktb.training.TokenCrossEntropy()`. Any loss gets labels
                `(batch, length)` and logits `(batch, length, vocabulary_size)`, and should
                return one value per token.
            metrics: With the default loss, by default accuracy and perplexity.
            jit_compile: On TensorFlow, "auto" compiles the first batch's shape with XLA and runs
                other shapes without, so that varying lengths never recompile.
        """
        on_tensorflow = keras.backend.backend() == "tensorflow"
        self._objective = Objective(loss, loss_weights, metrics, weighted_metrics, self.padding_id)
        self._jit_compile_argument = jit_compile
        if optimizer is None:
            optimizer = default_optimizer(self.hidden_dim, self.options.norm_placement)
        super().compile(
            optimizer=optimizer,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=False if on_tensorflow and jit_compile == "auto" else jit_compile,
            auto_scale_loss=auto_scale_loss,
        )
        self.loss = self._objective.loss

    def get_compile_config(self) -> dict[str, Any]:
        if self._objective is None:
            return {}
        ours = {**self._objective.arguments, "jit_compile": self._jit_compile_argument}
        return {**super().get_compile_config(), **keras.saving.serialize_keras_object(ours)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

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
        return [loss, *self._objective.metrics, *self._objective.weighted_metrics, *others]

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        return self._compiled_objective.loss_from_logits(y, y_pred, sample_weight, self.losses)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        self._compiled_objective.update_metrics(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def make_train_function(self, force: bool = False) -> Any:
        if not self.optimizer.built:  # otherwise its new variables make the step trace twice
            self.optimizer.build(self.trainable_variables)
        return super().make_train_function(force)

    def train_step(self, *args: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            return super().train_step(*args)
        from keras_transformer_blocks.training import tensorflow_step

        (data,) = args
        data = self._with_checked_ids(data)
        fuses = self._fuses()
        step = self._fused_train_step if fuses else super().train_step
        # On a CPU, a user's own loss or metric is not expected to run under XLA.
        if self._jit_compile_argument == "auto" and (fuses or tensorflow_step.has_gpu()):
            step = tensorflow_step.with_xla_if_fixed(step, data)
        return step(data)

    def test_step(self, *args: Any) -> Any:
        if keras.backend.backend() != "tensorflow":
            return super().test_step(*args)
        (data,) = args
        data = self._with_checked_ids(data)
        if not self._fuses():
            return super().test_step(data)
        self._fused_loss(data, training=False)
        return self.get_metrics_result()

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(TokenModel, name) for name in methods)

    def _has_own_loss(self) -> bool:
        """Whether a subclass may compute another loss, which only Keras's tracker would see."""
        return self._overrides("compute_loss", "train_step", "test_step")

    def _fuses(self) -> bool:
        customized = self._has_own_loss() or self._overrides("call", "compute_metrics")
        return self._compiled_objective.can_fuse and not customized

    def _fused_loss(self, data: Any, training: bool) -> Tensor:
        inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        hidden = self._hidden_states(inputs, training)
        return self._compiled_objective.fused_loss(
            labels, hidden, self._output_table(), sample_weight, self.losses
        )

    def _fused_train_step(self, data: Any) -> dict[str, Tensor]:
        from keras_transformer_blocks.training import tensorflow_step

        tensorflow_step.minimize(self, functools.partial(self._fused_loss, data, training=True))
        return self.get_metrics_result()

    def _with_checked_ids(self, data: Any) -> Any:
        from keras_transformer_blocks.training import tensorflow_step

        if self.jit_compile:
            return data  # XLA ignores assertions
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        ids = self._id_inputs(inputs)
        if labels is not None:
            labels = self._compiled_objective.without_ignored(labels)
            ids.append(("labels", labels, self._output_table().shape[0]))
        return tensorflow_step.after_checking_ids(data, ids)
