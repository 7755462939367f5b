"""The projections inside attention and the feed-forward network."""

import json
from collections.abc import MutableMapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.sequence_layer import SequenceLayer

_QUANTIZATION = "quantization"


class Projection(keras.layers.Dense):
    """A `Dense` of one 2-D product, whose LoRA is cheap and still learns after it was reloaded.

    Keras saves an adapter merged and loads both of its factors as zeros, which get no gradient.
    """

    @property
    def base_kernel(self) -> keras.Variable:
        if not self.lora_enabled:
            return self.kernel
        return next(weight for weight in self.weights if weight.name == "kernel")

    @property
    def adapter(self) -> list[keras.Variable]:
        return [self.lora_kernel_a, self.lora_kernel_b] if self.lora_enabled else []

    def times_kernel(self, inputs: Tensor) -> Tensor:
        """The product with the kernel, as rows. A copy for an export computes it otherwise."""
        return ops.matmul(as_rows(inputs), self.base_kernel)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # As rows. On a CPU, XLA otherwise sums the bias's gradient many times slower.
        outputs = self.times_kernel(inputs)
        if self.lora_enabled:
            # `x W + (x A) B`. Keras's `x (W + A B)` needs the gradient of a whole kernel.
            first, second = (ops.cast(factor, self.compute_dtype) for factor in self.adapter)
            narrow = ops.matmul(as_rows(inputs), first) * self._adapter_scale()
            outputs += ops.matmul(narrow, second)
        if self.use_bias:
            outputs = ops.add(outputs, self.bias)
        if len(inputs.shape) != 2:
            is_one_position = len(inputs.shape) == 3 and inputs.shape[1] == 1  # needs no shape op
            outer = (-1, 1) if is_one_position else ops.shape(inputs)[:-1]
            outputs = ops.reshape(outputs, (*outer, self.units))
        if self.activation is keras.activations.silu and on_tensorflow() and not training:
            # TensorFlow's own registers a gradient at each trace, and so never frees the graph.
            return outputs * ops.sigmoid(outputs)
        return (_gelu if self.activation is keras.activations.gelu else self.activation)(outputs)

    def _adapter_scale(self) -> float:
        return self.lora_alpha / self.lora_rank

    def quantize(self, mode: str | None = None, type_check: bool = True, **options: Any) -> None:
        # Keras would skip a subclass, but its quantized call computes what this one does.
        super().quantize(mode, type_check=False, **options)

    def merged_variables(self) -> dict[str, Any]:
        """For `load_own_variables`, with any adapter merged into the kernel."""
        store: dict[str, Any] = {}
        super().save_own_variables(store)
        if self.lora_enabled and not self.quantization_mode:  # Keras rounds to the compute dtype
            kernel, first, second = (each.numpy() for each in (self.base_kernel, *self.adapter))
            store["0"] = kernel + self._adapter_scale() * first @ second
        return {**store, **self._quantization_note()}

    def _quantization_note(self) -> dict[str, np.ndarray]:
        """Stored with the weights, since no config of the layers around this one could hold it."""
        if not self.quantization_mode:
            return {}
        config = keras.saving.serialize_keras_object(getattr(self, "quantization_config", None))
        note = json.dumps({"mode": self.quantization_mode, "config": config})
        return {_QUANTIZATION: np.frombuffer(note.encode(), "uint8")}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        if self.lora_enabled:
            own = {weight.name: weight for weight in self.weights}
        else:
            own = {}
            super().save_own_variables(own)
        for name, value in {**own, **self._quantization_note()}.items():
            store[name] = value

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        stored = {name: store[name] for name in store.keys()}  # noqa: SIM118
        wanted, replaced = self._quantization_of(stored), self.base_kernel
        if wanted["mode"] != self.quantization_mode:
            if self.quantization_mode:
                return self._load_and_quantize(stored, wanted["mode"])
            self._quantize_as(wanted)
        self._load(stored)
        if self.base_kernel is not replaced:
            # A graph that was traced before still reads it, and would go on with the old values.
            kernel = np.full(replaced.shape, np.nan)
            if self.quantization_mode == "int8":
                kernel = self.base_kernel.numpy() / self.kernel_scale.numpy()
            replaced.assign(kernel)

    def _load(self, stored: dict[str, Any]) -> None:
        if "lora_kernel_a" in stored:
            if not self.lora_enabled:
                rank = stored["lora_kernel_a"].shape[1]
                raise UsageError(f"These weights have adapters. Call `enable_lora({rank})` first.")
            for weight in self.weights:
                weight.assign(stored[weight.name])
            return
        drawn = [(factor, factor.numpy()) for factor in self.adapter[:1]]
        super().load_own_variables(stored)
        for factor, value in drawn:
            factor.assign(value)

    def _quantization_of(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Pop and return the quantization metadata. Format 1 stored none for an int8 head."""
        if _QUANTIZATION in stored:
            return json.loads(np.asarray(stored.pop(_QUANTIZATION)).tobytes())
        is_quantized = "0" in stored and len(stored) > 1 + self.use_bias
        return {
            "mode": (self.quantization_mode or "int8") if is_quantized else None,
            "config": None,
        }

    def _quantize_as(self, note: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(note["config"])
        self.quantize(note["mode"], **({} if config is None else {"config": config}))

    def _load_and_quantize(self, stored: dict[str, Any], mode: str | None) -> None:
        """Float weights, into a layer that is quantized already."""
        if mode is not None or "0" not in stored:
            raise UsageError(
                f"This layer is quantized to {self.quantization_mode}, and these weights are "
                "stored otherwise. Load them into a new model."
            )
        plain = Projection(self.units, use_bias=self.use_bias, dtype="float32", name=self.name)
        plain.build((None, stored["0"].shape[0]))
        plain.load_own_variables(stored)
        plain._quantize_as(self._quantization_of(self._quantization_note()))
        self.load_own_variables(plain.merged_variables())


def as_rows(x: Tensor) -> Tensor:
    return x if len(x.shape) == 2 else ops.reshape(x, (-1, x.shape[-1]))


def _gelu(x: Tensor) -> Tensor:
    """`x Φ(x)`. TensorFlow's own goes through `erfc`, which ONNX lacks but 16 bits need."""
    if not on_tensorflow() or x.dtype != "float32":
        return keras.activations.gelu(x)
    return x * 0.5 * (ops.erf(x * 0.5**0.5) + 1)


def new_projection(
    settings: Any, name: str, sizes: tuple[int, int], gain: float = 1.0, **arguments: Any
) -> Projection:
    """A built `Dense` with the initializer, times `gain`, and the regularizer of `settings`."""
    initializer = keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform")  # Glorot's
    if (given := settings.kernel_initializer) is not None:
        # A copy, since one initializer gives the same numbers at each call.
        own = (
            type(given).from_config(given.get_config()) if hasattr(given, "from_config") else given
        )
        initializer = own if gain == 1 else lambda shape, dtype: own(shape, dtype=dtype) * gain
    arguments |= {"kernel_initializer": initializer, "name": name}
    # Not EinsumDense: Muon treats only 2-D kernels as matrices.
    dense = Projection(sizes[1], kernel_regularizer=settings.kernel_regularizer, **arguments)
    dense.build((None, sizes[0]))
    return dense


class ProjectingLayer(SequenceLayer):
    """What attention and the feed-forward network share: the options of their projections."""

    def __init__(
        self,
        *,
        dropout: float = 0.0,
        use_bias: bool | str = True,
        initializer_gain: float = 1.0,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dropout = checks.check_rate("dropout", dropout)
        is_name = isinstance(use_bias, str)
        self.use_bias = checks.check_choice("use_bias", use_bias, ["qkv"]) if is_name else use_bias
        self.initializer_gain = checks.check_positive("initializer_gain", initializer_gain)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def _projection(self, name: str, *sizes: Any, scaled: bool = False, **more: Any) -> Projection:
        gain = self.initializer_gain if scaled else 1.0
        has_bias = name in ("query", "key", "value") if self.use_bias == "qkv" else self.use_bias
        more |= {"use_bias": has_bias, "dtype": self.dtype_policy}
        return new_projection(self, name, sizes, gain, **more)

    def _arguments(self) -> dict[str, Any]:
        names = ("dropout", "use_bias", "initializer_gain", "kernel_initializer")
        return serialized(self, *names, "kernel_regularizer")
