"""KerasHub's blocks under `fit()`, on batches by length."""

import keras
import keras_hub
import tensorflow as tf

from benchmarks.speed import work
from benchmarks.speed.keras_fit import adamw, fit_until_done

XLA_WIDTHS = [12, 16, 20, 28, 64]  # each is compiled once


def new_model(job: dict) -> keras.Model:
    layers, width = keras_hub.layers, job["hidden_dim"]
    embedding = keras.layers.ReversibleEmbedding(job["vocabulary_size"], width, mask_zero=True)
    block = {name: job[name] for name in ("intermediate_dim", "num_heads")}
    block.update(dropout=work.DROPOUT, normalize_first=job["pre_norm"])

    def stack(ids, kind, *context):
        x = embedding(ids)
        x = keras.layers.Dropout(work.DROPOUT)(x * width**0.5 + layers.SinePositionEncoding()(x))
        masks = [ids != 0] if not context else [context[0], ids != 0, None, context[1]]
        for _ in range(job["num_layers"]):
            x = kind(**block)(x, *masks)
        return keras.layers.LayerNormalization()(x) if job["pre_norm"] else x

    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    context = stack(source, layers.TransformerEncoder)
    hidden = stack(target, layers.TransformerDecoder, context, source != 0)
    return keras.Model((source, target), embedding(hidden, reverse=True))


def main() -> None:
    job = work.job()
    ids = work.read_ids(job["folder"])
    batches = work.batches_by_length(ids, XLA_WIDTHS if job["xla"] else None)
    # The warm-up meets every shape that XLA compiles, or enough for Keras to trace any shape.
    warmup = list({batch[0].shape: batch for batch in batches}.values())[: 5 if job["xla"] else 3]
    batches = warmup + batches
    ids_spec = tf.TensorSpec((None, None), "int32")
    dataset = tf.data.Dataset.from_generator(
        lambda: (((source, target), labels) for source, target, labels in batches),
        output_signature=((ids_spec, ids_spec), ids_spec),
    )
    model = new_model(job)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile(adamw(), loss, jit_compile=job["xla"])
    tokens, clock = list(map(work.real_tokens, batches)), work.TrainingClock(ids, len(warmup))
    work.report(**fit_until_done(model, dataset.prefetch(2), tokens, clock))


if __name__ == "__main__":
    main()
