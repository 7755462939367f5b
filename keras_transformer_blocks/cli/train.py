"""`ktb train`."""

import argparse
import importlib.util
import math
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.workers import workers_in, workers_of
from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.corpora import CORPORA
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.cli.strategy import strategy_scope
from keras_transformer_blocks.tasks.checkpoint import Checkpoint
from keras_transformer_blocks.tasks.loading import load, task_of
from keras_transformer_blocks.tasks.recipe import check_unchanged, checked_choices
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.tasks.training_folder import training_folder
from keras_transformer_blocks.training import preferred_dtype
from keras_transformer_blocks.training.optimizers import inner_optimizer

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
_FIT_FLAGS = (
    "minutes",
    "epochs",
    "optimizer",
    "learning_rate",
    "batch_tokens",
    "accumulate",
    "seed",
)


def train(arguments: argparse.Namespace) -> None:
    """train a model on your text, and write a run folder"""
    choices = checked_choices(given(arguments, *_FIT_FLAGS))
    corpus, out = CORPORA[arguments.task], Path(arguments.out)
    with strategy_scope() as strategy:
        workers = workers_in(strategy)
        logging = _logging(arguments.tensorboard, workers.is_chief)
        with training_folder(out, arguments.resume, arguments.overwrite, workers) as folder:
            if arguments.seed is not None:
                keras.utils.set_random_seed(arguments.seed)
            with workers.failing_together():
                examples = corpus.read(arguments.train, arguments)
                if arguments.valid is None:
                    training, validation = corpus.hold_out(examples)
                else:
                    training, validation = examples, corpus.read(arguments.valid, arguments)
            if folder.checkpoint is None:
                task = _new_task(corpus.task, examples, arguments)
            else:
                task = _resumed_task(folder.checkpoint, arguments)
                folder.checkpoint.close()
            del examples  # and with it a temporary file
            sizes = f"{corpus.count(training):,} {corpus.unit} and validating on "
            sizes += f"{corpus.count(validation):,}"
            announce = keras.callbacks.LambdaCallback(
                on_train_begin=lambda _: say(f"Training on {sizes}; {_set_up(task)}.")
            )
            options = {**choices, **given(arguments, "resume", "overwrite")}
            options["callbacks"] = [announce, *logging]
            task.fit(training, validation or None, folder=out, **options)
    if workers.is_chief:
        say(f"Saved the run in {out}.")


def _logging(folder: str | None, is_chief: bool) -> list[keras.callbacks.Callback]:
    if folder is not None and importlib.util.find_spec("tensorboard") is None:
        raise ModuleNotFoundError("`--tensorboard` needs that package: `pip install tensorboard`.")
    return [keras.callbacks.TensorBoard(folder, write_graph=False)] if folder and is_chief else []


def _set_up(task: Task) -> str:
    model, optimizer = task.model, inner_optimizer(task.model.optimizer)
    kind, devices = "GPU" if has_gpu() else "CPU", model.distribute_strategy.num_replicas_in_sync
    place = f"the {kind}" if devices == 1 else f"{devices} {kind}s"
    if (workers := workers_of(model).count) > 1:
        place += f" of {workers} workers"
    return (
        f"{task.tokenizer.vocabulary_size:,} pieces, {_weights(model)}; "
        f"{model.dtype_policy.name} on {place}; {type(optimizer).__name__} at a rate of up to "
        f"{optimizer.learning_rate.numpy():.2g}"
    )


def _weights(model: keras.Model) -> str:
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    of_all = "" if model.lora_rank is None else f"{trained:,} of "
    return f"{of_all}{model.count_params():,} weights"


def _new_task(kind: type[Task], examples: Any, arguments: argparse.Namespace) -> Task:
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
    task = kind.from_task(load(arguments.start), examples, lora_rank=arguments.lora_rank, **options)
    task._made_with = _origin(arguments)
    return task


def _origin(arguments: argparse.Namespace) -> dict[str, str]:
    return {} if arguments.start is None else {"--from": str(Path(arguments.start))}


def _resumed_task(checkpoint: Checkpoint, arguments: argparse.Namespace) -> Task:
    task = task_of(checkpoint.run(preferred_dtype()), checkpoint.path)
    if task.kind != arguments.task:
        raise ValueError(f"{checkpoint.path} is for {task.kind}, not for {arguments.task}.")
    saved = {**task.model.get_config(), **checkpoint.record["made_with"], **task._settings()}
    if checkpoint.record["position"]["exposure"] is not None:
        saved["dropout"] = None  # it rises
    flags = given(arguments, *_SHAPE_FLAGS, "max_length", "dropout", "lora_rank")
    check_unchanged({**flags, **_origin(arguments)}, saved)
    return task
