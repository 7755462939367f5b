"""Conversations: lists of messages, each with a role and a content."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from keras_transformer_blocks.choices import ROLES
from keras_transformer_blocks.data.readers.formats import DataFile
from keras_transformer_blocks.data.readers.records import as_text
from keras_transformer_blocks.data.spool import collected
from keras_transformer_blocks.errors import UsageError

KEY = "messages"
Conversation = list[dict[str, str]]
_ZERO = r"0+(\.0*)?|False"  # a file's numbers arrive as they were spelled


def read_conversations(
    path: str | os.PathLike[str], *, encoding: str | None = None, stream: bool = False
) -> Any:
    """Read the `messages` of each record of JSON Lines, JSON or Parquet, for a `TextGenerator`.

    Args:
        encoding, stream: As in `read_pairs`.

    Example:
        >>> turns = '{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}'
        >>> _ = Path("chats.jsonl").write_text('{"messages": [%s]}' % turns)
        >>> ktb.data.read_conversations("chats.jsonl")[0][1]
        {'role': 'assistant', 'content': 'Hello.'}
    """
    file = DataFile(path, encoding)
    if not file.has_records:
        raise UsageError(f"{file.name} must be JSON Lines, JSON or Parquet, to hold `{KEY}`.")
    rows = (_of_record(record, file.at(number)) for number, record in file.records())
    if not (conversations := collected(rows, stream)):
        raise UsageError(f"There is no conversation in {file.name}.")
    return conversations


def _of_record(record: Mapping[str, Any], place: str) -> Conversation:
    messages = to_learn(record.get(KEY), place)
    return [each | {"content": as_text(place, "content", each["content"])} for each in messages]


def has_conversations(path: str | os.PathLike[str], encoding: str | None) -> bool:
    file = DataFile(path, encoding)
    return file.has_records and KEY in next(file.records(), (0, {}))[1]


def checked_messages(messages: Any, place: str) -> Conversation:
    """A copy with only each message's role and content. `place` begins any refusal."""
    if not hasattr(messages, "__len__") or isinstance(messages, str | Mapping) or not len(messages):
        raise UsageError(f"{place}: `{KEY}` must be a list of messages; got {messages!r:.60}.")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            problem = f"must have a `role`, and text as its `content`; got {message!r:.80}"
        elif message.get("role") not in ROLES:
            problem = f"has the role {message.get('role')!r:.40}, not one of {', '.join(ROLES)}"
        elif message.get("tool_calls") or re.fullmatch(_ZERO, str(message.get("weight"))):
            problem = "has `tool_calls` or a `weight` of 0, which are not supported"
        else:
            continue
        raise UsageError(f"{place}: message {number} {problem}.")
    return [{"role": each["role"], "content": each["content"]} for each in messages]


def to_learn(messages: Any, place: str) -> Conversation:
    """As `checked_messages`, for training, which needs an assistant's reply to a user."""
    conversation = checked_messages(messages, place)
    roles = [message["role"] for message in conversation]
    if ("user", "assistant") not in itertools.pairwise(roles):
        raise UsageError(
            f"{place}: no assistant's turn follows a user's, so there is no reply to learn."
        )
    return conversation
