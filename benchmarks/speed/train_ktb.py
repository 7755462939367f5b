"""Plain `fit()` on a task's packed batches."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_transformer_blocks as ktb
from benchmarks.speed import work
from benchmarks.speed.keras_fit import adamw, fit_until_done

_SIZES = ("vocabulary_size", "hidden_dim", "num_layers", "num_heads", "intermediate_dim")


def best_matrix_product_rate() -> float:
    """In floating-point operations a second, with or without XLA."""
    size = 2048
    matrix = tf.random.normal((size, size))
    products = (tf.function(tf.matmul, jit_compile=xla) for xla in (False, True))
    seconds = min(work.median_seconds(lambda p=p: p(matrix, matrix).numpy(), 7) for p in products)
    return 2 * size**3 / seconds


def operations_a_pair(model: keras.Model, ids: list) -> float:
    """Of the products with weights, on real tokens: two a weight forward, and four backward."""
    source, target = np.mean([list(map(len, pair)) for pair in ids], axis=0)

    def kernels(*layers: keras.Layer) -> int:
        return sum(np.prod(w.shape) for each in layers for w in each.weights if w.ndim == 2)

    # Half of the cross-attention's kernels, those for keys and values, read the source.
    cross = kernels(*(block.cross_attention for block in model.decoder.blocks)) / 2
    for_source = kernels(model.encoder) + cross
    for_target = kernels(model.decoder, model.embedding) - cross
    return 6 * (source * for_source + target * for_target)


def main() -> None:
    job = work.job()
    tokenizer = ktb.text.SentencePieceTokenizer.load(Path(job["folder"], "tokenizer.model"))
    # The peers' architecture, which the `tiny` preset's is not.
    model = ktb.models.Transformer(
        **{name: job[name] for name in _SIZES},
        scale_embeddings=True,
        norm_placement="pre" if job["pre_norm"] else "post",
        dropout=work.DROPOUT,
        attention_dropout=work.DROPOUT,
    )
    task, pairs = ktb.tasks.Translator(model, tokenizer), ktb.data.read_pairs(*job["corpus"])
    dataset = task.dataset(pairs, batch_tokens=work.BATCH_TOKENS, seed=0)
    ids = work.read_ids(job["folder"])
    tokens_a_batch = sum(len(source) + len(target) for source, target in ids) / len(dataset)
    model.compile(adamw())
    figures = fit_until_done(model, dataset, [tokens_a_batch], work.TrainingClock(ids, 3))
    best = best_matrix_product_rate()
    share = figures["pairs/s"] * operations_a_pair(model, ids) / best
    work.report(**figures, **{"best GFLOP/s": best / 1e9, "share of it": share})


if __name__ == "__main__":
    main()
