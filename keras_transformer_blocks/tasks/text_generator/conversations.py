"""Conversations for a generator: to answer, or to learn the assistant's turns from."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.data.readers.conversations import Conversation, checked_messages
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.text.chat import ChatFormat, Gaps
from keras_transformer_blocks.text.messages import parsed
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.tokenizer import Tokenizer


def is_conversation(example: Any) -> bool:
    is_list = isinstance(example, list | tuple | np.ndarray)
    return is_list and (not len(example) or isinstance(example[0], Mapping))


def usable_gaps(chat_format: Gaps | str | None) -> Gaps:
    if chat_format is None:
        raise UsageError(
            "This model has no chat template. Give it plain prompts, train it on conversations, or "
            "import a checkpoint that is made for chat. An import of version 0.1.0 kept none."
        )
    if isinstance(chat_format, str):
        raise UsageError(f"This model cannot chat, because {chat_format}")
    return chat_format


def as_json(messages: Any, gaps: Gaps, place: str, system: str | None = None) -> str:
    """A conversation to answer, as the graph takes it, if the template can write it."""
    conversation = checked_messages(messages, place)
    roles = [message["role"] for message in conversation]
    if roles[-1] != "user":
        raise UsageError(f"{place} must end with a user's message; got a role of {roles[-1]!r}.")
    check_order(
        roles if system is None else ["system", *(r for r in roles if r != "system")], gaps, place
    )
    return json.dumps(conversation, ensure_ascii=False)


def check_order(roles: Sequence[str], gaps: Gaps, place: str) -> None:
    for first, second in itertools.pairwise(["start", *roles]):
        if f"{first}>{second}" not in gaps:
            where = "at the start" if first == "start" else f"after one of the role {first!r}"
            raise UsageError(
                f"{place}: this model's chat template has no turn of the role {second!r} {where}."
            )


def sequences_of(
    conversations: list[Conversation], tokenizer: Tokenizer, gaps: Gaps, end_ids: Sequence[int]
) -> Iterator[tuple[list[int], list[int]]]:
    """The ids of each, and labels for the replies alone, each of which ends with an end token."""
    (closing,) = tokenizer.encode([gaps["assistant>user"][0]])
    end_id, chat = (
        next((i for i in closing if i in end_ids), end_ids[0]),
        ChatFormat(tokenizer, gaps),
    )
    for conversation in conversations:
        roles = [message["role"] for message in conversation]
        check_order(roles, gaps, f"The conversation that begins {conversation[0]['content']!r:.40}")
        pairs = enumerate(itertools.pairwise(roles), 1)
        replies = [index for index, pair in pairs if pair == ("user", "assistant")]
        # A reply's tokens lie between the end of what asks for it and the end of its own text.
        parts = [json.dumps(conversation[: index + more]) for index in replies for more in (0, 1)]
        rows = chat.ids(parsed(as_strings(parts))[0], len(parts)).to_list()
        ids = rows[-1]
        labels = [tokenizer.padding_id] * len(ids)
        for start, end in zip(map(len, rows[::2]), map(len, rows[1::2]), strict=True):
            labels[min(start, end) - 1 : end] = [*ids[start:end], end_id]
        yield ids, labels
