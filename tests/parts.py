"""Layers as a user would write them, to stand in for the package's own."""

import keras
from keras import ops

register = keras.saving.register_keras_serializable(package="tests")


@register
class Experts(keras.Layer):
    """Two experts, with a loss that balances them. It has no `build`, and insists on rank 3."""

    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.width = width
        self.router = keras.layers.Dense(2, dtype=self.dtype_policy)
        self.experts = keras.layers.Dense(2 * width, "tanh", dtype=self.dtype_policy)

    def call(self, inputs):
        assert len(inputs.shape) == 3
        gates, (first, second) = (
            ops.softmax(self.router(inputs)),
            ops.split(self.experts(inputs), 2, -1),
        )
        self.add_loss(ops.sum(ops.square(ops.cast(ops.mean(gates, (0, 1)), "float32") - 0.3)))
        return gates[..., :1] * first + gates[..., 1:] * second

    def get_config(self):
        return {**super().get_config(), "width": self.width}


@register
class SoftCap(keras.Layer):
    """Caps the logits, and takes off a trained share of the distance from query to key."""

    def build(self, shape):
        self.slope = self.add_weight((shape[1], 1, 1), keras.initializers.Constant(0.2))

    def call(self, logits, query_positions, key_positions):
        distances = ops.expand_dims(query_positions, (1, 3)) - ops.expand_dims(
            key_positions, (1, 2)
        )
        return 2 * ops.tanh(logits / 2) - self.slope * ops.cast(distances, logits.dtype)


@register
class ByColumn(keras.Layer):
    """A logit modifier that counts the queries itself, and so needs them all at once."""

    def call(self, logits):
        return logits * ops.cumsum(ops.ones_like(logits), axis=2)


@register
class RunningSum(keras.Layer):
    """Causal, but it mixes positions. Its weight starts at 0, which hides that at first."""

    def build(self, shape):
        self.gain = self.add_weight((shape[-1],), "zeros")

    def call(self, inputs):
        return self.gain * ops.tanh(ops.cumsum(inputs, axis=1) + 1)


@register
class SteppingSum(RunningSum):
    """The same with a cache. Neither `call` nor `step` knows of padding."""

    def call(self, inputs):
        return super().call(inputs)

    def new_cache(self, batch_size, max_length):
        return {
            "sum": ops.zeros((batch_size, 1, self.gain.shape[0])),
            "count": ops.zeros((batch_size,)),
        }

    def step(self, inputs, cache):
        sums = cache["sum"] + ops.cumsum(inputs, axis=1)
        count = cache["count"] + ops.cast(ops.shape(inputs)[1], "float32")
        return self.gain * ops.tanh(sums + 1), {"sum": sums[:, -1:], "count": count}


@register
class Wrapped(keras.Layer):
    """A block of a user's own around a layer that can step, whose cache it passes through."""

    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, inputs):
        return inputs + self.inner(inputs)

    def new_cache(self, batch_size, max_length):
        return self.inner.new_cache(batch_size, max_length)

    def step(self, inputs, cache):
        outputs, cache = self.inner.step(inputs, cache)
        return inputs + outputs, cache

    def get_config(self):
        return {**super().get_config(), "inner": keras.saving.serialize_keras_object(self.inner)}

    @classmethod
    def from_config(cls, config):
        return cls(**{**config, "inner": keras.saving.deserialize_keras_object(config["inner"])})
