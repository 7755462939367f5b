"""This package's measurements. The first argument names one."""

import gzip
import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
import sacrebleu
from keras import ops

import keras_transformer_blocks as ktb
from benchmarks.gpu import work
from keras_transformer_blocks.backend.devices import has_gpu


def device() -> dict:
    """Its peak is the best rate of a large matrix product."""
    size, dtype = 8192 if has_gpu() else 1024, ktb.training.preferred_dtype().removeprefix("mixed_")
    matrix = keras.random.normal((size, size), dtype=dtype)

    def products() -> None:
        float([ops.matmul(matrix, matrix) for _ in range(10)][-1][0, 0])

    peak = 10 * 2 * size**3 / work.seconds_of(products) / 1e12
    return {
        "backend": keras.backend.backend(),
        "GPU": has_gpu(),
        "dtype": dtype,
        "peak TFLOP/s": peak,
    }


def precision() -> dict:
    """One step of plain gradient descent from the same weights, with padding."""
    source, target, labels = work.batch("small")
    source[0, 40:] = target[1, 50:] = labels[1, 50:] = 0
    losses, steps, first = [], [], None
    for dtype in ("float32", "mixed_bfloat16"):
        model = ktb.models.Transformer(500, 128, 1, 2, 256, dtype=dtype)
        model.set_weights(first := first or model.get_weights())
        model.compile(keras.optimizers.SGD(1.0))
        losses.append(model.train_on_batch((source, target), labels)[0])
        moves = (new - old for new, old in zip(model.get_weights(), first, strict=True))
        steps.append(np.concatenate([each.ravel() for each in moves]))
    error = float(np.linalg.norm(steps[1] - steps[0]) / np.linalg.norm(steps[0]))
    gap = float(abs(losses[1] - losses[0]))
    return {"loss differs by": gap, "gradient's error": error, "agrees": gap < 0.05 and error < 0.1}


def _seconds_a_step(model: keras.Model, inputs: object, labels: np.ndarray) -> float:
    """Of plain `fit()`, on one batch again and again."""

    class Again(keras.utils.PyDataset):
        num_batches = work.STEPS

        def __getitem__(self, index: int) -> tuple:
            return inputs, labels

    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(Again(), epochs=2, callbacks=[clock], verbose=0)
    return (ends[1] - ends[0]) / work.STEPS


def speed(preset: str, size: str, peak: str) -> dict:
    dtype = ktb.training.preferred_dtype()
    model = ktb.models.Transformer(**work.sizes(preset, size), dropout=0.1, dtype=dtype)
    model.compile(keras.optimizers.AdamW(1e-4))
    source, target, labels = work.batch(size)
    return work.figures(preset, size, peak, _seconds_a_step(model, (source, target), labels))


def attention(size: str, kind: str) -> dict:
    length, width, heads = (32_768, 512, 8) if size == "full" else (1100, 16, 1)
    dtype = ktb.training.preferred_dtype()
    layers = {
        "causal": [ktb.layers.MaskedSelfAttention(heads, dtype=dtype)],
        "windowed": [ktb.layers.MaskedSelfAttention(heads, sliding_window=128, dtype=dtype)],
        "padded": [keras.layers.Masking(), ktb.layers.MultiHeadSelfAttention(heads, dtype=dtype)],
    }[kind]
    model = keras.Sequential(
        [keras.layers.Dense(width, use_bias=False, dtype=dtype), *layers, keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse")
    x = np.random.default_rng(0).normal(size=(1, length, 1)).astype("float32")
    if kind == "padded":
        x[:, -length // 8 :] = 0
    return {"tokens": length, "seconds": _seconds_a_step(model, x, x)}


def multi30k(folder: str, minutes: str, size: str) -> dict:
    def pairs(split: str) -> list[tuple[str, str]]:
        paths = (Path(folder, f"{split}.{language}.gz") for language in ("en", "de"))
        sides = [gzip.decompress(path.read_bytes()).decode().splitlines() for path in paths]
        return list(zip(*sides, strict=True))[: None if size == "full" else 64]

    training, validation, test = map(pairs, ("train", "val", "test_2016_flickr"))
    small = {} if size == "full" else {"hidden_dim": 16, "num_layers": 1}
    task = ktb.tasks.Translator.from_examples(
        training, dtype=ktb.training.preferred_dtype(), **small
    )
    length = float(minutes) if size == "full" else 0.02
    task.fit(training, validation, minutes=length, seed=0)
    # Not `task.predict`, which needs TensorFlow.
    sources = task.tokenizer.encode(source for source, _ in test)
    found = task.model.generate([[*ids, task.tokenizer.end_id] for ids in sources], beams=4)
    texts = task.tokenizer.decode(ops.convert_to_numpy(found["ids"]))
    bleu = sacrebleu.corpus_bleu(texts, [[target for _, target in test]]).score
    return {"minutes": length, "steps": task.history[-1]["step"], "BLEU": bleu}


if __name__ == "__main__":
    parts = {each.__name__: each for each in (device, precision, speed, attention, multi30k)}
    print(json.dumps(parts[sys.argv[1]](*sys.argv[2:])))
