"""`ktb train`."""

import argparse
from pathlib import Path

import keras

from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.data import read_pairs
from keras_transformer_blocks.data.pairs import Pair
from keras_transformer_blocks.data.splitting import hold_out
from keras_transformer_blocks.models import Transformer
from keras_transformer_blocks.tasks import Translator
from keras_transformer_blocks.tasks.run_folder import check_can_write
from keras_transformer_blocks.text import SentencePieceTokenizer
from keras_transformer_blocks.training import preferred_dtype
from keras_transformer_blocks.training.tensorflow_step import has_gpu

_MODEL_FLAGS = (
    "hidden_dim",
    "num_layers",
    "num_heads",
    "intermediate_dim",
    "norm_placement",
    "dropout",
)
_FIT_FLAGS = ("minutes", "epochs", "optimizer", "learning_rate", "batch_tokens", "seed")


def train(arguments: argparse.Namespace) -> None:
    """train a model on your text, and write a run folder"""
    check_can_write(Path(arguments.out), arguments.overwrite)
    if arguments.seed is not None:
        keras.utils.set_random_seed(arguments.seed)
    pairs, validation_pairs = _read_corpus(arguments)
    tokenizer = SentencePieceTokenizer.train(
        (text for pair in pairs for text in pair), arguments.vocabulary_size
    )
    model = Transformer.from_preset(
        arguments.preset,
        vocabulary_size=tokenizer.vocabulary_size,
        dtype=preferred_dtype(),
        **given(arguments, *_MODEL_FLAGS),
    )
    task = Translator(model, tokenizer, **given(arguments, "max_length"))
    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: say(
            f"Training on {len(pairs):,} pairs and validating on {len(validation_pairs):,}; "
            f"{tokenizer.vocabulary_size:,} pieces, {model.count_params():,} weights; "
            f"{model.dtype_policy.name} on the {'GPU' if has_gpu() else 'CPU'}."
        )
    )
    try:
        task.fit(
            pairs, validation_pairs or None, callbacks=[callback], **given(arguments, *_FIT_FLAGS)
        )
    except KeyboardInterrupt:
        # Half a run is better than none, but not better than the whole one it would replace.
        if model.compiled and int(model.optimizer.iterations):
            _save_interrupted(task, Path(arguments.out))
        raise
    task.save(arguments.out, overwrite=arguments.overwrite)
    say(f"Saved the run in {arguments.out}.")


def _read_corpus(arguments: argparse.Namespace) -> tuple[list[Pair], list[Pair]]:
    pairs = read_pairs(*arguments.train, encoding=arguments.encoding)
    if arguments.valid is None:
        return hold_out(pairs)
    return pairs, read_pairs(*arguments.valid, encoding=arguments.encoding)


def _save_interrupted(task: Translator, folder: Path) -> None:
    try:
        task.save(folder)
    except FileExistsError:
        folder = folder / "interrupted"
        task.save(folder, overwrite=True)
    say(f"\nSaved the latest weights in {folder}.")
