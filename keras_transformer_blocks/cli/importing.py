"""`ktb import`."""

import argparse
from pathlib import Path

from keras_transformer_blocks import pretrained
from keras_transformer_blocks.cli.console import given, say
from keras_transformer_blocks.runs.folder import claimed


def import_(arguments: argparse.Namespace) -> None:
    with claimed(Path(arguments.out), arguments.overwrite):
        task = pretrained.load(arguments.name, **given(arguments, "prefix", "revision"))
        task.save(arguments.out, overwrite=arguments.overwrite)
    parameters = task.model.count_params()
    say(f"Saved a run for {task.kind} in {arguments.out}: {parameters:,} parameters.")
    if isinstance(chat_format := getattr(task, "chat_format", None), str):
        say(f"It takes plain prompts only, because {chat_format}")
    elif chat_format:
        say(f"It is made for chat. Try `ktb chat {arguments.out}`.")
