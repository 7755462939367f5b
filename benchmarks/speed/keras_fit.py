"""`fit()` against the clock, the same for both Keras contenders."""

import keras

from benchmarks.speed import work


def adamw() -> keras.Optimizer:
    return keras.optimizers.AdamW(work.LEARNING_RATE, weight_decay=work.WEIGHT_DECAY)


def fit_until_done(model, dataset, tokens: list, clock: work.TrainingClock) -> dict[str, float]:
    """`tokens` holds each batch's real tokens, and repeats as the dataset does."""

    class Timer(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: dict) -> None:
            model.stop_training = clock.is_done_after(tokens[batch % len(tokens)])

    model.fit(
        dataset.repeat(), steps_per_epoch=10**6, callbacks=[Timer()], shuffle=False, verbose=0
    )
    return clock.figures()
