"""Single layers in a user's own model: the time of a step of plain `fit()`, beside Keras's own.

    python -m benchmarks.layers [vit experts block]

A machine's speed drifts, so the models take turns, and each figure is a median.
"""

import argparse
import time

import keras
import numpy as np

import keras_transformer_blocks as ktb

L, stock = ktb.layers, keras.layers
_ROUNDS, _SECONDS_A_TURN = 7, 0.5


def seconds_a_step(models: list[keras.Model], x: np.ndarray) -> list[float]:
    """Each model learns to give zeros for the one batch `x`."""
    y = np.zeros((len(x), *models[0].output_shape[1:]), "float32")

    def timed(model: keras.Model, steps: int) -> float:
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: ends.append(time.perf_counter())
        )
        data = (np.concatenate([each] * (steps + 1)) for each in (x, y))
        model.fit(*data, batch_size=len(x), callbacks=[clock], verbose=0, shuffle=False)
        return (ends[-1] - ends[0]) / steps

    for model in models:
        model.compile("adam", "mse")
    counts = [max(int(_SECONDS_A_TURN / timed(model, 1)), 1) for model in models]
    rounds = [list(map(timed, models, counts)) for _ in range(_ROUNDS)]
    return np.median(rounds, axis=0).tolist()


def stock_block(x: keras.KerasTensor, heads: int, inner: int) -> keras.KerasTensor:
    """A pre-norm block with GELU, as the examples of Keras write it."""
    width = x.shape[-1]
    y = stock.LayerNormalization(epsilon=1e-5)(x)
    x = x + stock.MultiHeadAttention(heads, width // heads)(y, y)
    y = stock.LayerNormalization(epsilon=1e-5)(x)
    return x + stock.Dense(width)(stock.Dense(inner, "gelu")(y))


class StockTokens(keras.Layer):
    """A table of positions, and a class token in front."""

    def build(self, shape: tuple) -> None:
        self.positions = self.add_weight(shape[1:], "random_normal")
        self.token = self.add_weight((1, 1, shape[2]), "random_normal")

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        tokens = keras.ops.tile(self.token, (keras.ops.shape(x)[0], 1, 1))
        return keras.ops.concatenate([tokens, x + self.positions], axis=1)


def vit() -> None:
    depth, width, heads, inner = 4, 192, 3, 768
    images = keras.Input((32, 32, 3))
    x = L.LearnedTokens(1)(L.PatchEmbedding(4, width, position="learned")(images))
    x = L.Encoder(depth, heads, inner, norm_placement="pre", activation="gelu")(x)
    ours = keras.Model(images, stock.Dense(10)(L.Pooling("first")(x)))
    x = StockTokens()(stock.Reshape((64, width))(stock.Conv2D(width, 4, 4)(images)))
    for _ in range(depth):
        x = stock_block(x, heads, inner)
    theirs = keras.Model(images, stock.Dense(10)(stock.LayerNormalization()(x)[:, 0]))
    assert ours.count_params() == theirs.count_params()
    own, other = seconds_a_step([ours, theirs], _floats(32, 32, 32, 3))
    print(f"ViT: {own:.3f} s a step, {other / own:.2f} times as fast as from Keras's layers")


def experts() -> None:
    models = [
        # The norm makes the step compute the layer's gradient for its input, as in a stack.
        keras.Sequential([keras.Input((128, 256)), L.AddNorm(layer, norm_placement="pre")])
        for layer in (L.MixtureOfExperts(8, 1024, top_k=2), L.FeedForward(1024))
    ]
    mixed, single = seconds_a_step(models, _floats(32, 128, 256))
    print(f"Eight experts, two a token: {mixed:.3f} s a step, {mixed / single:.2f} times one FFN's")


def block() -> None:
    for length in (64, 256, 2048, 8192):
        x = keras.Input((length, 128))
        ours = L.EncoderBlock(4, 512, norm_placement="pre", activation="gelu")(x)
        models = [keras.Model(x, y) for y in (ours, stock_block(x, 4, 512))]
        own, other = seconds_a_step(models, _floats(max(2048 // length, 1), length, 128))
        print(f"A block at {length:,} tokens: {own:.3f} s, {other / own:.2f} times Keras's speed")


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape).astype("float32")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (vit, experts, block)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    for name in parser.parse_args().parts or parts:
        parts[name]()
