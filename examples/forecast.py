"""A forecaster that decodes step by step with the key-value cache, on any backend.

It learns to give each series' next value, from whole series at once. To forecast, it reads the
history in one step, and then feeds each of its own values back in.

    python examples/forecast.py
"""

import keras
import numpy as np
from keras import ops

import keras_transformer_blocks as ktb

HISTORY, HORIZON = 32, 16


def make_series(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, length, 1): noisy waves, each of its own period and phase."""
    periods, phases = rng.uniform(8, 20, (count, 1)), rng.uniform(0, 1, (count, 1))
    waves = np.sin(2 * np.pi * (np.arange(HISTORY + HORIZON) / periods + phases))
    return (waves + rng.normal(0, 0.02, waves.shape))[..., None].astype("float32")


class Forecaster(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.embed = keras.layers.Dense(32)
        self.decoder = ktb.layers.Decoder(
            2, 4, 64, cross_attention=False, position="rotary", norm_placement="pre"
        )
        self.head = keras.layers.Dense(1)

    def call(self, series):
        """For each value, the one after it."""
        return self.head(self.decoder(self.embed(series)))

    def forecast(self, history, horizon: int):
        """(batch, length, 1) to the (batch, horizon, 1) values that follow."""
        batch, length = ops.shape(history)[:2]
        cache = self.decoder.new_cache(batch, length + horizon)
        values, latest = [], history
        for _ in range(horizon):
            y, cache = self.decoder.step(self.embed(latest), cache)
            latest = self.head(y[:, -1:])
            values.append(latest)
        return ops.concatenate(values, axis=1)


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    series, epochs = make_series(4000, rng), 8
    model = Forecaster()
    model.compile(keras.optimizers.Adam(5e-3), "mse")
    schedule = ktb.training.BudgetScheduler(warmup_steps=50)
    model.fit(series[:, :-1], series[:, 1:], epochs=epochs, callbacks=[schedule], verbose=2)

    history, future = np.split(make_series(500, rng), [HISTORY], axis=1)
    forecast = ops.convert_to_numpy(model.forecast(history, HORIZON))
    print(f"Mean error of repeating the last value: {np.abs(history[:, -1:] - future).mean():.3f}")
    print(f"Mean error of the forecast: {np.abs(forecast - future).mean():.3f}")


if __name__ == "__main__":
    main()
