"""Pairs and conversations, of which a generator learns only the completions and the replies."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks.errors import UsageError, spelled, warn
from keras_transformer_blocks.tasks.text_generator import conversations
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.tokenizer import Tokenizer


class Completion(NamedTuple):
    prompt: str
    text: str


Labeled = Iterator[tuple[list[int], list[int]]]  # the ids of each example, and their labels


def labeled(
    tokenizer: Tokenizer, chat_format: Any, end_ids: Sequence[int], examples: list[Any]
) -> Labeled:
    if isinstance(examples[0], Completion):
        return _sequences_of(examples, tokenizer)
    gaps = conversations.usable_gaps(chat_format)
    return conversations.sequences_of(examples, tokenizer, gaps, end_ids)


def characters_scored(example: Any) -> int:
    if isinstance(example, list):
        return sum(len(each["content"]) for each in example if each["role"] == "assistant")
    return len(example.text)


def _sequences_of(pairs: list[Completion], tokenizer: Tokenizer) -> Labeled:
    """Each side is tokenized alone, as a prompt later is."""
    prompts = framing.encode_parts(tokenizer, [(pair.prompt, True) for pair in pairs])
    texts = framing.encode_parts(tokenizer, [(pair.text, False) for pair in pairs])
    for prompt, text in zip((ids or [tokenizer.start_id] for ids in prompts), texts, strict=True):
        yield prompt + text, [*[tokenizer.padding_id] * (len(prompt) - 1), *text, tokenizer.end_id]


def lengths_of_examples(examples: Iterator[Any], label: Callable[[list], Labeled]) -> Iterator[int]:
    while chunk := list(itertools.islice(examples, 1000)):
        yield from (len(ids) for ids, _ in label(chunk))


def ids_and_labels(
    chunks: Iterable[list[Any]], label: Callable[[list], Labeled], max_length: int
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray], list[Any]]]:
    """Of the pairs or the conversations that fit; and those themselves."""
    total, left_out, kind = 0, 0, "pairs"
    for chunk in chunks:
        found: tuple[list, list, list] = ([], [], [])
        for example, (ids, labels) in zip(chunk, label(chunk), strict=True):
            kind = "pairs" if isinstance(example, Completion) else "conversations"
            if len(ids) <= max_length:
                found[0].append(np.array(ids, "int32"))
                found[1].append(np.array(labels, "int32"))
                found[2].append(example)
        total, left_out = total + len(chunk), left_out + len(chunk) - len(found[2])
        yield found
    flag = spelled("max_length")
    cause = f"have more than {max_length} tokens. To keep them, train with a higher {flag}."
    if left_out == total:
        raise UsageError(f"All {total} {kind} {cause}")
    if left_out:
        warn(f"Left out {left_out} of {total} {kind}, which {cause}")
