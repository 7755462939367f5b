"""`ktb train`."""

import argparse
import math
from pathlib import Path
from typing import Any

import keras

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.strategies import current_strategy, devices_of
from keras_transformer_blocks.backend.tensors import on_tensorflow
from keras_transformer_blocks.backend.workers import workers_in, workers_of
from keras_transformer_blocks.cli.console import given, say
from keras_transformer_blocks.cli.examples import corpus_for, first_example, read_examples
from keras_transformer_blocks.cli.strategy import strategy_scope
from keras_transformer_blocks.data.corpora import Corpus
from keras_transformer_blocks.data.documents import mix
from keras_transformer_blocks.data.splitting import SeenInputs, not_in
from keras_transformer_blocks.errors import invalid, require, spelled
from keras_transformer_blocks.layers.checks import check_count
from keras_transformer_blocks.runs import resuming
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.folder import naming_damage
from keras_transformer_blocks.runs.plan import CHOICES, checked_choices
from keras_transformer_blocks.tasks.loading import load, stored_in, task_in
from keras_transformer_blocks.tasks.registry import TASKS
from keras_transformer_blocks.tasks.storing import inputs_seen_by
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.training import preferred_dtype
from keras_transformer_blocks.training.optimizers import inner_optimizer
from keras_transformer_blocks.training.progress import Status

_SIZES = ("vocabulary_size", "hidden_dim", "num_layers", "num_heads", "intermediate_dim")
_OF_LABELS = ("problem", "pair_column", "missing_label")  # flags that a resumed run remembers
_SHAPE = ("preset", *_SIZES, "position", "norm_placement")
_NO_VALIDATION = (
    "Nothing is held out: too few examples are known to be new to the model. To validate, give "
    "`--valid` with examples that it was never trained on."
)


def train(arguments: argparse.Namespace) -> None:
    arguments.class_weight = _class_weight(arguments.class_weight)
    choices, out = checked_choices(**given(arguments, *CHOICES)), Path(arguments.out)
    _check_translation_flags(arguments)
    arguments.start = arguments.start and str(Path(arguments.start))
    if arguments.tensorboard is not None:
        require("tensorboard", "tensorboard", "`--tensorboard`")
        Path(arguments.tensorboard).mkdir(parents=True, exist_ok=True)
    replacing = {"resume": arguments.resume, "overwrite": arguments.overwrite}

    with strategy_scope():
        workers = workers_in(current_strategy())
        with resuming.opened(out, workers=workers, **replacing) as start:
            if arguments.seed is not None:
                keras.utils.set_random_seed(check_count("seed", arguments.seed, 0, 2**32 - 1))
            with Status(verbose=True) as status:
                status.doing = "Reading the examples."
                with workers.failing_together():
                    if start:
                        _take_flags_from(start, arguments)
                    context, seen = _context(arguments, start), _seen_before(arguments, start)
                    corpus = corpus_for(arguments.task, arguments, context)
                    examples, used, held = _divided(
                        arguments, corpus, context, seen or SeenInputs()
                    )
                status.doing = "Making the tokenizer and the model."
                dtype, known = _dtype(arguments, start), used if arguments.mix else examples
                task = task_in(start, dtype) if start else _new_task(known, arguments, dtype)
                task.made_with |= given(arguments, "precision", *_OF_LABELS)
                if seen is not None:
                    task.made_with["seen_before"] = str(seen)
                    task.made_with["trained_on"] = str(seen.add(used))
            if start:
                start.close()  # `fit` opens it again

            def announce(logs: Any) -> None:
                say(first_example(corpus, examples))
                if arguments.start is not None and not held:
                    say(_NO_VALIDATION)
                sizes = (
                    f"{corpus.count(used):,} {corpus.unit} and validating on {corpus.count(held):,}"
                )
                say(f"Training on {sizes}; {_set_up(task)}.")

            callbacks = [keras.callbacks.LambdaCallback(on_train_begin=announce)]
            if arguments.tensorboard and workers.is_chief:
                callbacks.append(
                    keras.callbacks.TensorBoard(arguments.tensorboard, write_graph=False)
                )
            task.fit(used, held or None, folder=out, callbacks=callbacks, **replacing, **choices)
    if workers.is_chief:
        say(f"Saved the run in {out}.")


def _take_flags_from(start: Checkpoint, arguments: argparse.Namespace) -> None:
    """A resumed run reads its labels as before, and refuses flags that ask for another task."""
    record, made_with = start.record, start.record["made_with"]
    saved = {"context": 0, **record["model"]["config"], **made_with, **record["settings"]}
    saved |= {"task": record["task"], "start": made_with.get("--from")}
    fixed = ("task", *_SHAPE, "max_length", "dropout", "lora_rank", "start", "context")
    resuming.check_unchanged(given(arguments, *fixed), saved)
    vars(arguments).update(
        {name: made_with.get(name) for name in _OF_LABELS} | given(arguments, *_OF_LABELS)
    )


def _divided(
    arguments: argparse.Namespace, corpus: Corpus, context: int, seen: SeenInputs
) -> tuple[Any, Any, Any]:
    """The examples of `--train`, those to train on, and those to validate on."""

    def read(paths: list[str]) -> Any:
        return read_examples(arguments.task, paths, arguments, context)

    examples = read(arguments.train)
    if arguments.valid is None:
        used, held = seen.hold_out(examples, corpus.hold_out)
    else:
        used, held = examples, read(arguments.valid)
    if arguments.mix is not None:
        used = mix(used, read(arguments.mix), **given(arguments, "share"))
        held = not_in(used, held) if arguments.valid is None else held
    return examples, used, held


def _seen_before(arguments: argparse.Namespace, start: Checkpoint | None) -> SeenInputs | None:
    """The inputs that the model knew when the run began. None if its checkpoint does not say."""
    if start is not None:
        stored = start.record["made_with"].get("seen_before")
        with naming_damage(start.path):
            return None if stored is None else SeenInputs(stored)
    if arguments.start is None:
        return SeenInputs()
    return inputs_seen_by(Path(arguments.start), arguments.task)


def _class_weight(words: list[str] | None) -> Any:
    if words is None or words == ["balanced"]:
        return words and words[0]
    try:
        return {label: float(weight) for label, weight in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise invalid("class_weight", "takes `balanced`, or weights such as `spam=5`.") from None


def _check_translation_flags(arguments: argparse.Namespace) -> None:
    for name in given(arguments, "context", "mix") if arguments.task != "translate" else ():
        raise invalid(name, f"does not apply to the task {arguments.task}.")
    if arguments.mix is not None and arguments.start is None:
        raise invalid("mix", "keeps what a trained model knows. Name its run with `--from RUN`.")
    if arguments.share is not None and arguments.mix is None:
        raise invalid("share", "needs the general pairs of `--mix FILE`.")


def _context(arguments: argparse.Namespace, start: Checkpoint | None) -> int:
    """A run remembers it, also for those that go on from it."""
    if arguments.context is not None or arguments.task != "translate":
        return arguments.context or 0
    if start is None and arguments.start is not None:
        with stored_in(Path(arguments.start)) as parent:
            return parent.record["settings"].get("context", 0)
    return start.record["settings"].get("context", 0) if start else 0


def _dtype(arguments: argparse.Namespace, start: Checkpoint | None) -> str:
    """Weights that were trained in a wider range may overflow in float16, on any one input."""
    if precision := arguments.precision or (start and start.record["made_with"].get("precision")):
        return "float32" if precision == "float32" else f"mixed_{precision}"
    is_safe = arguments.start is None
    if start is not None:
        is_safe = "mixed_float16" in str(start.record["model"]["config"].get("dtype"))
    return "float32" if preferred_dtype() == "mixed_float16" and not is_safe else preferred_dtype()


def _set_up(task: Task) -> str:
    model, optimizer = task.model, inner_optimizer(task.model.optimizer)
    kind, devices = "GPU" if has_gpu() else "CPU", devices_of(model)
    place = f"the {kind}" if devices == 1 else f"{devices} {kind}s"
    if (workers := workers_of(model).count) > 1:
        place += f" of {workers} workers"
    if not on_tensorflow():
        place += f", with {keras.backend.backend()}"
    name = type(optimizer).__name__.removeprefix("Stacked")
    return (
        f"a vocabulary of {task.tokenizer.vocabulary_size:,} tokens, {_parameters(model)}; "
        f"{model.dtype_policy.name} on {place}; {name} with a peak learning rate of "
        f"{optimizer.learning_rate.numpy():.2g}"
    )


def _parameters(model: keras.Model) -> str:
    trained = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    of_all = "" if model.lora_rank is None else f"{trained:,} of "
    return f"{of_all}{model.count_params():,} parameters"


def _new_task(examples: Any, arguments: argparse.Namespace, dtype: str) -> Task:
    kind, shape = TASKS[arguments.task].load(), given(arguments, *_SHAPE)
    options = {"dtype": dtype, **given(arguments, "max_length", "dropout", "context")}
    if arguments.start is None:
        if arguments.lora_rank is not None:
            raise invalid("lora_rank", "adapts a trained model. Name its run with `--from RUN`.")
        return kind.from_examples(examples, **shape, **options)
    if shape:
        flags = ", ".join(map(spelled, shape))
        raise invalid("start", f"fixes the model and its tokenizer, so leave out {flags}.")
    if Path(arguments.start).resolve() == Path(arguments.out).resolve():
        raise invalid("out", "must be another folder: the run in `--from` is never changed.")
    task = kind.from_task(load(arguments.start), examples, lora_rank=arguments.lora_rank, **options)
    task.made_with = {"--from": arguments.start}
    return task
