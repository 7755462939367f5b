"""Tokenizing a corpus once, a chunk at a time, into a file."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks import folders
from keras_transformer_blocks.data.batches import sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.storage import Storage
from keras_transformer_blocks.runs.folder import DAMAGE

Encode = Callable[[Iterator[list[Any]]], Iterable[IdColumns]]  # from chunks of examples
_CHUNK_EXAMPLES, _CHUNK_CHARACTERS = 10_000, 1_000_000
_LAYOUT = "2"  # of the ids that tasks keep. A cache with another one is made anew.
_CACHE, _IDS, _INDEX = ".tokens", "ids", "index.npz"


class Tokenized(NamedTuple):
    columns: list[Sequences]
    digest: str  # of the examples


def tokenized(
    examples: Iterable[Any], encode: Encode, folder: Path | None = None, tokenizing: str = ""
) -> Tokenized:
    """Into a run folder's cache, or else a temporary file. `tokenizing` is a digest of `encode`."""
    cache, digest = None, hashlib.sha256()
    if folder is not None:
        remove_cache(folder)
        cache = folders.new_working_folder(folder, _CACHE)
    storage = Storage.temporary() if cache is None else Storage.create(cache / _IDS)
    lengths = sequences.write_sequences(encode(_chunks(examples, digest)), storage)
    if cache is not None:
        with (cache / _IDS).open("r+b") as ids:
            os.fsync(ids.fileno())
        np.savez(cache / _INDEX, lengths=lengths, key=[_LAYOUT, tokenizing, digest.hexdigest()])
    return Tokenized(sequences.read_sequences(storage, lengths), digest.hexdigest())


def cached_in(folder: Path, tokenizing: str, digest: str) -> Tokenized | None:
    """What `tokenized` left for examples with this digest, if it is whole."""
    for cache in folders.working_folders(folder, _CACHE):
        with contextlib.suppress(*DAMAGE), np.load(cache / _INDEX) as index:
            lengths = index["lengths"]
            is_ours = index["key"].tolist() == [_LAYOUT, tokenizing, digest]
            if is_ours and (cache / _IDS).stat().st_size == sequences.stored_bytes(lengths):
                storage = Storage((cache / _IDS).open("rb"))
                return Tokenized(sequences.read_sequences(storage, lengths), digest)
    return None


def remove_cache(folder: Path) -> None:
    folders.remove_working_folders(folder, _CACHE)


def digest_of(examples: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for _ in _chunks(examples, digest):
        pass
    return digest.hexdigest()


def _chunks(examples: Iterable[Any], digest: Any) -> Iterator[list[Any]]:
    spell = json.JSONEncoder(default=repr).encode
    chunk, size = [], 0
    for example in examples:
        content = spell(example).encode()
        digest.update(content)
        chunk.append(example)
        size += len(content)
        if len(chunk) == _CHUNK_EXAMPLES or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
