"""`ktb chat`."""

import argparse
import sys
import warnings
from pathlib import Path

from keras_transformer_blocks.cli.console import say, write
from keras_transformer_blocks.cli.use import task_options
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.tasks.exported import export_in
from keras_transformer_blocks.tasks.loading import load
from keras_transformer_blocks.tasks.prediction import RowsWarning
from keras_transformer_blocks.tasks.text_generator.conversations import usable_gaps


def chat(arguments: argparse.Namespace) -> None:
    if export_in(Path(arguments.run)):
        raise UsageError(f"{arguments.run} is an export, which cannot stream. Give its run.")
    task = load(arguments.run)
    if task.kind != "generate":
        raise UsageError(f"Only a run for generate can chat; this is one for {task.kind}.")
    usable_gaps(task.chat_format)
    options, messages = task_options(arguments, task), []
    task.predict([], **options)  # which checks them, before anyone types
    if sys.stdin.isatty():
        say("Type a message and press Enter. Ctrl-D ends the chat.")
    for line in (data.decode("utf-8-sig", "replace") for data in sys.stdin.buffer):
        if not line.strip():
            continue
        messages.append({"role": "user", "content": line.rstrip("\r\n")})
        reply = ""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RowsWarning)
            for text in task.stream(messages, **options):
                reply += text
                write([text], end="")
        write([""])
        for record in caught:
            if isinstance(record.message, RowsWarning):
                say(f"ktb: warning: {record.message.cause.why}")
        messages.append({"role": "assistant", "content": reply})
