"""The commands that use a trained run: `ktb predict`, `ktb evaluate` and `ktb export`."""

import argparse
import json
import sys
from typing import Any

from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.cli.flags import given
from keras_transformer_blocks.data import read_pairs
from keras_transformer_blocks.data.lines import decode_lines
from keras_transformer_blocks.tasks.loading import load


def predict(arguments: argparse.Namespace) -> None:
    """translate standard input, one output line for each input line"""
    task = load(arguments.run)
    if sys.stdin.isatty():
        say("Type one sentence a line, then press Ctrl-D.")
    lines = decode_lines(sys.stdin.buffer.read(), "standard input", arguments.encoding)
    for translation in task.predict(lines, **_search(arguments)):
        # A model can write a line break, which would shift every later line.
        sys.stdout.buffer.write(f"{' '.join(translation.splitlines())}\n".encode())
    sys.stdout.buffer.flush()


def evaluate(arguments: argparse.Namespace) -> None:
    """score a run's translations with sacreBLEU's BLEU and chrF"""
    pairs = read_pairs(*arguments.test, encoding=arguments.encoding)
    results = load(arguments.run).evaluate(pairs, **_search(arguments))
    if arguments.json:
        print(json.dumps(results))
        return
    for key, name in (("bleu", "BLEU"), ("chrf", "chrF")):
        print(f"{name} {results[key]:.2f}  {results[f'{key}_signature']}")


def export(arguments: argparse.Namespace) -> None:
    """write a SavedModel, text in and text out, for TF Serving"""
    print(load(arguments.run).export(arguments.directory, **_search(arguments)))


def _search(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, "beams", "length_penalty", "max_new_tokens")
