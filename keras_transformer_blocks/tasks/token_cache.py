"""Tokenizing a corpus once, a chunk at a time, into a file."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks.data import sequences
from keras_transformer_blocks.data.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.storage import Storage
from keras_transformer_blocks.tasks import run_folder

Encode = Callable[[Iterator[list[Any]]], Iterable[IdColumns]]  # from chunks of examples
_CHUNK_EXAMPLES, _CHUNK_CHARACTERS = 10_000, 1_000_000
_CACHE, _IDS, _INDEX = ".tokens", "ids", "index.npz"


class Tokenized(NamedTuple):
    columns: list[Sequences]
    digest: str  # of the examples


def tokenized(examples: Iterable[Any], encode: Encode) -> Tokenized:
    return _tokenized(examples, encode, Storage.temporary())[0]


def tokenized_in(
    folder: Path, examples: Iterable[Any], encode: Encode, tokenizing: str
) -> Tokenized:
    """Keep the ids in a run folder. `tokenizing` stands for all that `encode` depends on."""
    remove_cache(folder)
    cache = folder / _CACHE
    cache.mkdir()
    result, lengths = _tokenized(examples, encode, Storage.create(cache / _IDS))
    with run_folder.staging(cache) as draft:
        np.savez(draft / _INDEX, lengths=lengths, key=[tokenizing, result.digest])
        with (cache / _IDS).open("r+b") as ids:
            os.fsync(ids.fileno())
        run_folder.put_in_place(draft, [_INDEX])
    return result


def cached_in(folder: Path, tokenizing: str, digest: str) -> list[Sequences] | None:
    """What `tokenized_in` left for examples with this digest, if it is whole."""
    cache = folder / _CACHE
    with contextlib.suppress(*run_folder.DAMAGE), np.load(cache / _INDEX) as index:
        lengths, is_ours = index["lengths"], index["key"].tolist() == [tokenizing, digest]
        if is_ours and (cache / _IDS).stat().st_size == sequences.stored_bytes(lengths):
            return sequences.read_sequences(Storage((cache / _IDS).open("rb")), lengths)
    return None


def remove_cache(folder: Path) -> None:
    shutil.rmtree(folder / _CACHE, ignore_errors=True)


def digest_of(examples: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for _ in _chunks(examples, digest):
        pass
    return digest.hexdigest()


def _tokenized(
    examples: Iterable[Any], encode: Encode, storage: Storage
) -> tuple[Tokenized, np.ndarray]:
    digest = hashlib.sha256()
    lengths = sequences.write_sequences(encode(_chunks(examples, digest)), storage)
    return Tokenized(sequences.read_sequences(storage, lengths), digest.hexdigest()), lengths


def _chunks(examples: Iterable[Any], digest: Any) -> Iterator[list[Any]]:
    spell = json.JSONEncoder(default=repr).encode
    chunk, size = [], 0
    for example in examples:
        spelled = spell(example).encode()
        digest.update(spelled)
        chunk.append(example)
        size += len(spelled)
        if len(chunk) == _CHUNK_EXAMPLES or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
