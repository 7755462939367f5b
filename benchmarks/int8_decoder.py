"""What int8 costs a language model: its perplexity, and how often a batch changes a row's output.

TF_ENABLE_ONEDNN_OPTS=1 python -m benchmarks.int8_decoder ../shared/data
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_transformer_blocks as ktb
from benchmarks.speed.work import GENERATOR
from keras_transformer_blocks.serving.served_model import for_export
from tests.serving.as_server import answer, disable_xla

PASSAGES, LENGTH = 32, 128
PROMPTS, BATCH, NEW_TOKENS = 24, 8, 64


def perplexity(model: keras.Model, ids: np.ndarray) -> float:
    losses = [
        keras.losses.sparse_categorical_crossentropy(rows[:, 1:], model(rows[:, :-1]), True)
        for rows in np.split(ids, len(ids) // BATCH)
    ]
    return float(np.exp(np.mean(losses)))


def alone_and_together(export: Path, prompts: list[str]) -> None:
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(export))

        def written(texts: list[str]) -> list[bytes]:
            return answer(session, loaded.signature_def["serving_default"], {"text": texts})["text"]

        together = [text for own in np.reshape(prompts, (-1, BATCH)) for text in written(list(own))]
        alone = [written([prompt])[0] for prompt in prompts]
    changed = sum(a != b for a, b in zip(alone, together, strict=True))
    print(f"{changed} of {len(prompts)} outputs change in a batch")


def main(data: Path) -> None:
    task = ktb.pretrained.load(GENERATOR)
    lines = (data / "newstest2014/newstest2014.en").read_text("utf-8").split("\n")
    passages = (" ".join(lines[50 * at : 50 * at + 20]) for at in range(PASSAGES))
    ids = np.array([row[:LENGTH] for row in task.tokenizer.encode(passages)])
    in_int8, _ = for_export(task.model, "int8", run=None)
    exact, rounded = perplexity(task.model, ids), perplexity(in_int8, ids)
    print(f"Perplexity: {exact:.2f} in float32, {rounded:.2f} in int8, {rounded / exact - 1:+.1%}")
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "quantize": "int8"}
    with tempfile.TemporaryDirectory() as folder:
        export = task.export(folder, signatures=["serving_default"], **options)
        alone_and_together(export, [" ".join(line.split()[:8]) for line in lines[::50][:PROMPTS]])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
