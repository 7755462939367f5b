"""Single layers inside a model of your own, on sensor readings instead of text.

Each synthetic series has its own length and two spikes, one on each channel. The model says which
spike came first, which takes both attention and positions.

    python examples/time_series.py
"""

import keras
import numpy as np

import keras_transformer_blocks as ktb

LONGEST = 40


def make_series(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    series, labels = np.zeros((count, LONGEST, 2), "float32"), np.zeros(count, "float32")
    for row in range(count):
        length = rng.integers(10, LONGEST + 1)  # the rest of the row stays zero: padding
        first, second = rng.choice(length, 2, replace=False)
        series[row, :length] = rng.normal(0, 0.2, (length, 2))
        series[row, [first, second], [0, 1]] += 3
        labels[row] = first < second
    return series, labels


def make_model() -> keras.Model:
    readings = keras.Input((None, 2))
    x = keras.layers.Masking()(readings)  # every later layer sees this mask
    x = keras.layers.Dense(32)(x)
    x = ktb.layers.SinusoidalPositionalEncoding()(x)
    # A block from its parts...
    x = ktb.layers.AddNorm()(x, ktb.layers.MultiHeadSelfAttention(num_heads=4)(x))
    x = ktb.layers.AddNorm()(x, ktb.layers.FeedForward(intermediate_dim=64)(x))
    # ...and the same as one layer.
    x = ktb.layers.EncoderBlock(num_heads=4, intermediate_dim=64)(x)
    x = keras.layers.GlobalAveragePooling1D()(x)
    return keras.Model(readings, keras.layers.Dense(1, activation="sigmoid")(x))


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = make_model()
    model.compile(keras.optimizers.Adam(2e-3), "binary_crossentropy", metrics=["accuracy"])
    model.fit(*make_series(4000, rng), epochs=5, verbose=2)
    _, accuracy = model.evaluate(*make_series(1000, rng), verbose=0)
    print(f"Accuracy on new series: {accuracy:.3f}")


if __name__ == "__main__":
    main()
