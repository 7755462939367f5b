"""Scales that keep a deep stack trainable. `depth` is its number of residual connections."""

from typing import Any

import keras

_SHALLOW = 12


def residual_weight(depth: float) -> float:
    """DeepNorm's α (Wang et al. 2022): `(2N)^(1/4)`, or `(3N)^(1/4)` with cross-attention."""
    return depth**0.25


def initializer_gain(norm_placement: str, depth: float) -> float:
    """The scale of the two matrices that a sublayer's output passes through."""
    if norm_placement == "deep":
        return (4 * depth) ** -0.25  # DeepNorm's β
    if norm_placement == "pre":
        # However deep the stack, its sublayers together add no more variance than a shallow one's.
        return min(_SHALLOW / depth, 1.0) ** 0.25
    return 1.0


def encoder_depth(encoder_layers: int, decoder_layers: int) -> float:
    """The depth that gives DeepNorm's α and β for an encoder that a decoder reads."""
    return 0.81**4 * encoder_layers * decoder_layers**0.25


def scaled_dense(
    owner: Any, name: str, inputs: int, outputs: int, gain: float = 1.0, activation: Any = None
) -> keras.Layer:
    """A built `Dense` with the `use_bias` and dtype of `owner`, and Glorot weights times `gain`."""
    # Not EinsumDense: Muon treats only 2-D kernels as matrices.
    dense = keras.layers.Dense(
        outputs,
        activation=activation,
        use_bias=owner.use_bias,
        kernel_initializer=keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform"),
        dtype=owner.dtype_policy,
        name=name,
    )
    dense.build((None, inputs))
    return dense
