"""`ktb train`."""

import argparse
import math
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.corpora import CORPORA
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.layers.devices import has_gpu
from keras_transformer_blocks.tasks.loading import load
from keras_transformer_blocks.tasks.run_folder import check_can_write
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.training import preferred_dtype

_SHAPE_FLAGS = (
    "preset",
    "vocabulary_size",
    "hidden_dim",
    "num_layers",
    "num_heads",
    "intermediate_dim",
    "position",
    "norm_placement",
)
_FIT_FLAGS = ("minutes", "epochs", "optimizer", "learning_rate", "batch_tokens", "seed")


def train(arguments: argparse.Namespace) -> None:
    """train a model on your text, and write a run folder"""
    check_can_write(Path(arguments.out), arguments.overwrite)
    if arguments.seed is not None:
        keras.utils.set_random_seed(arguments.seed)
    corpus = CORPORA[arguments.task]
    examples = corpus.read(arguments.train, arguments)
    if arguments.valid is None:
        training, validation = corpus.hold_out(examples)
    else:
        training, validation = examples, corpus.read(arguments.valid, arguments)
    task = _new_task(corpus.task, examples, arguments)
    model = task.model
    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: say(
            f"Training on {corpus.count(training):,} {corpus.unit} and validating on "
            f"{corpus.count(validation):,}; {task.tokenizer.vocabulary_size:,} pieces, "
            f"{_weights(model)}; {model.dtype_policy.name} on the "
            f"{'GPU' if has_gpu() else 'CPU'}; {_optimizer(model)}."
        )
    )
    try:
        task.fit(
            training, validation or None, callbacks=[callback], **given(arguments, *_FIT_FLAGS)
        )
    except KeyboardInterrupt:
        # Half a run is better than none, but not better than the whole one it would replace.
        if model.compiled and int(model.optimizer.iterations):
            _save_interrupted(task, Path(arguments.out))
        raise
    task.save(arguments.out, overwrite=arguments.overwrite)
    say(f"Saved the run in {arguments.out}.")


def _weights(model: keras.Model) -> str:
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    of_all = "" if model.lora_rank is None else f"{trained:,} of "
    return f"{of_all}{model.count_params():,} weights"


def _optimizer(model: keras.Model) -> str:
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)  # in float16
    return f"{type(optimizer).__name__} at a rate of up to {float(optimizer.learning_rate):.2g}"


def _new_task(kind: type[Task], examples: list[Any], arguments: argparse.Namespace) -> Task:
    options = {"dtype": preferred_dtype(), **given(arguments, "max_length", "dropout")}
    shape = given(arguments, *_SHAPE_FLAGS)
    if arguments.start is None:
        if arguments.lora_rank is not None:
            raise ValueError("`--lora` adapts a trained model. Name its run with `--from RUN`.")
        return kind.from_examples(examples, **shape, **options)
    if shape:
        flags = ", ".join(f"`--{name.replace('_', '-')}`" for name in shape)
        raise ValueError(f"`--from` fixes the model and its tokenizer, so leave out {flags}.")
    if Path(arguments.start).resolve() == Path(arguments.out).resolve():
        raise ValueError("The run in `--from` is never changed. Give another folder to `--out`.")
    return kind.from_task(load(arguments.start), examples, lora_rank=arguments.lora_rank, **options)


def _save_interrupted(task: Task, folder: Path) -> None:
    try:
        task.save(folder)
    except FileExistsError:
        folder = folder / "interrupted"
        task.save(folder, overwrite=True)
    say(f"\nSaved the latest weights in {folder}.")
