"""`(prompt, completion)` pairs for a generator, which learns only to write the completion."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keras_transformer_blocks.errors import UsageError, spelled, warn
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.tokenizer import Tokenizer


class Completion(NamedTuple):
    prompt: str
    text: str


def _sides(pairs: list[Completion], tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[int]]]:
    """Each side is tokenized alone, as a prompt later is."""
    prompts = framing.encode_parts(tokenizer, [(pair.prompt, True) for pair in pairs])
    texts = framing.encode_parts(tokenizer, [(pair.text, False) for pair in pairs])
    return zip((ids or [tokenizer.start_id] for ids in prompts), texts, strict=True)


def lengths_of_pairs(pairs: Iterator[Completion], tokenizer: Tokenizer) -> Iterator[int]:
    while chunk := list(itertools.islice(pairs, 1000)):
        yield from (len(prompt) + len(text) for prompt, text in _sides(chunk, tokenizer))


def ids_and_labels(
    chunks: Iterable[list[Completion]], tokenizer: Tokenizer, max_length: int
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray], list[Completion]]]:
    """And the pairs that these belong to."""
    total = left_out = 0
    for chunk in chunks:
        found: tuple[list, list, list] = ([], [], [])
        for pair, (prompt, text) in zip(chunk, _sides(chunk, tokenizer), strict=True):
            if len(prompt) + len(text) <= max_length:
                labels = [*[tokenizer.padding_id] * (len(prompt) - 1), *text, tokenizer.end_id]
                found[0].append(np.array(prompt + text, "int32"))
                found[1].append(np.array(labels, "int32"))
                found[2].append(pair)
        total, left_out = total + len(chunk), left_out + len(chunk) - len(found[2])
        yield found
    cause = f"have more than {max_length} tokens. Raise {spelled('max_length')} to keep them."
    if left_out == total:
        raise UsageError(f"All {total} pairs {cause}")
    if left_out:
        warn(f"Left out {left_out} of {total} pairs, which {cause}")
