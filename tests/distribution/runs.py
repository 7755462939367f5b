"""Trains several small models under one strategy: `python -m tests.distribution.runs KIND OUT`."""

import sys

import keras
import numpy as np
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.data.synthetic import synthetic_pairs
from keras_transformer_blocks.models.copying import copy_model
from tests.helpers import pad, randomize, small_transformer

# Three rows, so the replicas differ in rows as in tokens, and a batch of one leaves one empty.
SOURCES = pad([[5, 6, 3], [7, 3], [8, 9, 10, 11, 3], [4, 3]])
TARGETS = pad([[2, 4, 5, 6, 7, 8], [2, 8, 9, 9], [2], [2, 5]])
LABELS = pad([[4, 5, 6, 7, 8, 3], [8, 9, 9, 3], [3], [5, 3]])


def plain_fit(model, inputs, labels, **compiling):
    randomize(model).compile(keras.optimizers.SGD(0.5, global_clipnorm=0.5), **compiling)
    arrays = {"x": inputs, "y": labels, "batch_size": 3, "verbose": 0}
    history = model.fit(**arrays, epochs=2, shuffle=False).history["loss"]
    return model, [*history, model.evaluate(**arrays, return_dict=True)["loss"]]


def task_fit(kind, **fitting):
    pairs = synthetic_pairs(50)
    size = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "intermediate_dim": 16}
    task = kind.from_examples(pairs, **size, dropout=0.0)
    randomize(task.model)
    history = task.fit(pairs[:40], pairs[40:], epochs=2, seed=0, verbose=False, **fitting).history
    return task.model, history["loss"] + history["val_loss"]


CASES = {
    "fused loss": lambda: plain_fit(small_transformer(dropout=0.0), (SOURCES, TARGETS), LABELS),
    "own loss": lambda: plain_fit(
        ktb.models.CausalLM(12, 16, 1, 2, 16, dropout=0.0),
        TARGETS,
        LABELS,
        loss="sparse_categorical_crossentropy",
    ),
    "rows": lambda: plain_fit(
        ktb.models.SequenceClassifier(12, 16, 1, 2, 16, dropout=0.0),
        SOURCES,
        np.array([0, 1, 1, 0]),
    ),
    "contrastive": lambda: task_fit(ktb.tasks.TextEmbedder, batch_tokens=256),
    "accumulated": lambda: task_fit(ktb.tasks.Translator, batch_tokens=96, accumulate=2),
}


def strategy_for(kind):
    if kind == "workers":
        return tf.distribute.MultiWorkerMirroredStrategy()
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def trained(names):
    """Each case's weights and losses, and the last model."""
    results = {}
    for name in names:
        model, losses = CASES[name]()
        results[name] = np.concatenate([weight.ravel() for weight in model.get_weights()])
        results[f"{name}: losses"] = losses
    return results, model


def main(kind, out, *names):
    with (strategy := strategy_for(kind)).scope():
        results, model = trained(names or CASES)
    if kind != "workers" or strategy.cluster_resolver.task_id == 0:
        copy_model(model).save(f"{out}.keras")  # as a task's `save` does, without the other worker
    np.savez(out, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
