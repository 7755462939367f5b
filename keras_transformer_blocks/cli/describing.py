"""`ktb info`."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_transformer_blocks.cli.console import as_json_line, write
from keras_transformer_blocks.serving.description import read_description
from keras_transformer_blocks.tasks.exported import export_in
from keras_transformer_blocks.tasks.exporting import description_of
from keras_transformer_blocks.tasks.loading import load


def info(arguments: argparse.Namespace) -> None:
    version = export_in(Path(arguments.run))
    found = read_description(version) if version else description_of(load(arguments.run))
    write([as_json_line(found)] if arguments.json else _lines(found))


def _lines(found: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """What is not known is left out."""
    for name, value in found.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{name}:"
            yield from _lines(value, f"{indent}  ")
        elif value not in (None, {}):
            yield f"{indent}{name}: {value if isinstance(value, str) else as_json_line(value)}"
