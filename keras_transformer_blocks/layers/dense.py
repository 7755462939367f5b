"""The projections inside attention and the feed-forward network."""

from typing import Any

import keras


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
