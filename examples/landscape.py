"""What residual connections do to the loss surface of a deep stack.

The same eight blocks are trained with and without them, to tell whether the first token of a
synthetic sequence comes again.

    python examples/landscape.py [--blocks 8] [--epochs 12] [--points 25] [--out landscape.png]
"""

import argparse

import keras
import numpy as np

import keras_transformer_blocks as ktb

TOKENS, LENGTH = 12, 8


def make_examples(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    ids = rng.integers(1, TOKENS, (count, LENGTH))
    return ids, (ids[:, 1:] == ids[:, :1]).any(axis=1).astype("int32")


def make_model(blocks: int, residual: bool) -> keras.Model:
    keras.utils.set_random_seed(0)
    ids = keras.Input((LENGTH,), dtype="int32")
    x = ktb.layers.TokenEmbedding(TOKENS, 32, scale_embeddings=True, padding_id=None)(ids)
    x = ktb.layers.SinusoidalPositionalEncoding()(x)
    for _ in range(blocks):
        for sublayer in ktb.layers.MultiHeadSelfAttention(4), ktb.layers.FeedForward(64):
            if residual:
                x = ktb.layers.AddNorm()(x, sublayer(x))
            else:
                x = keras.layers.LayerNormalization(epsilon=1e-5)(sublayer(x))
    model = keras.Model(ids, keras.layers.Dense(2)(x[:, 0]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3), loss, metrics=["accuracy"])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"blocks": 8, "epochs": 12, "points": 25, "out": "landscape.png"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    training, unseen = make_examples(4096, rng), make_examples(256, rng)
    models = {}
    for title, residual in (("With residual connections", True), ("Without", False)):
        model = models[title] = make_model(arguments.blocks, residual)
        schedule = ktb.training.BudgetScheduler(warmup_steps=100)
        model.fit(*training, 64, arguments.epochs, callbacks=[schedule], verbose=0)
        loss, accuracy = model.evaluate(*unseen, batch_size=256, verbose=0)
        print(f"{title}: loss {loss:.3f}, accuracy {accuracy:.1%} on new sequences")
    figure = ktb.plots.landscape(models, *unseen, points=arguments.points, batch_size=256)
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()
