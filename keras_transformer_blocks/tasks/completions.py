"""`(prompt, completion)` pairs for a generator, which learns only to write the completion."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keras_transformer_blocks.errors import UsageError, spelled
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.tokenizer import Tokenizer


class Completion(NamedTuple):
    prompt: str
    text: str


def ids_and_labels(
    chunks: Iterable[list[Completion]], tokenizer: Tokenizer, max_length: int
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray], list[Completion]]]:
    """And the pairs that these belong to. Each side is tokenized alone, as a prompt later is."""
    total = left_out = 0
    for chunk in chunks:
        sides = [
            (text, is_prompt)
            for pair in chunk
            for text, is_prompt in zip(pair, (True, False), strict=True)
        ]
        rows = framing.encode_parts(tokenizer, sides)
        found: tuple[list, list, list] = ([], [], [])
        for pair, prompt, text in zip(chunk, rows[::2], rows[1::2], strict=True):
            prompt = prompt or [tokenizer.start_id]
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
        warnings.warn(f"Left out {left_out} of {total} pairs, which {cause}", stacklevel=2)
