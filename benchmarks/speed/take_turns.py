"""One side of `beside_commit`. For each line that it reads, it times a piece of work."""

import json
import sys
import time
from pathlib import Path

from benchmarks.speed import work


def for_each_line(function) -> None:
    for line in sys.stdin:
        started = time.perf_counter()
        texts = function(json.loads(line))
        print(json.dumps({"seconds": time.perf_counter() - started, "texts": texts}), flush=True)


def export(folder: Path) -> None:
    from benchmarks.speed import prepare

    prepare.translation(folder, {})


def serve(folder: Path) -> None:
    import tensorflow as tf

    from tests.serving.as_server import answer, disable_xla

    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder / "translator" / "1"))

        def translate(texts: list[str]) -> list[str]:
            reply = answer(session, loaded.signature_def["serving_default"], {"text": texts})
            return [text.decode() for text in reply["text"]]

        for_each_line(translate)


def train(folder: Path) -> None:
    import keras_transformer_blocks as ktb

    pairs = ktb.data.read_pairs(folder / "train.en.gz", folder / "train.de.gz")
    task = ktb.tasks.Translator.from_examples(pairs)
    batches = task.dataset(pairs, batch_tokens=work.BATCH_TOKENS, seed=0).take(1)
    inputs, labels = next(iter(batches))
    task.model.compile()

    def step(_: None) -> None:
        task.model.train_on_batch(inputs, labels)

    for_each_line(step)


if __name__ == "__main__":
    {"export": export, "serve": serve, "train": train}[sys.argv[1]](Path(sys.argv[2]))
