"""Conversations for a generator: to answer, or to learn the assistant's turns from."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.readers.conversations import Conversation, checked_messages
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.limits import BYTES
from keras_transformer_blocks.tasks.base import WARMUP_TEXTS, Outputs
from keras_transformer_blocks.text.chat import ChatFormat, Gaps
from keras_transformer_blocks.text.messages import parsed
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.tokenizer import Tokenizer

_MOST_BYTES = 500_000  # of a served conversation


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
    return json.dumps(conversation)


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
    if not gaps["user>assistant"]["text"].startswith(asking := gaps["user>reply"]["text"]):
        raise UsageError(
            f"This model's chat template asks for a reply with {asking!r}, but writes earlier ones "
            "otherwise, so one sequence cannot teach its turns. Train on prompts and completions."
        )
    (closing,) = tokenizer.encode([gaps["assistant>user"]["text"]])
    end_id = next((each for each in closing if each in end_ids), end_ids[0])
    # A reply's tokens lie between the end of what asks for it and the end of its own text.
    parts = [list(_beginnings(each, gaps)) for each in conversations]
    texts = as_strings([part for own in parts for part in own])
    rows = iter(ChatFormat(tokenizer, gaps).ids(parsed(texts)[0], len(texts)).numpy())
    for own in parts:
        beginnings = list(itertools.islice(rows, len(own)))
        ids, ends = beginnings[-1].tolist(), list(map(len, beginnings))
        labels = [tokenizer.padding_id] * len(ids)
        for start, end in zip(ends[::2], ends[1::2], strict=True):
            labels[min(start, end) - 1 : end] = [*ids[start:end], end_id]
        yield ids, labels


def _beginnings(conversation: Conversation, gaps: Gaps) -> Iterator[str]:
    """For each reply to a user, the JSON of the turns before it, and then with it."""
    roles = [message["role"] for message in conversation]
    first = conversation[roles.index("user")]["content"]
    check_order(roles, gaps, f"The conversation whose user first says {first!r:.60}")
    for index, pair in enumerate(itertools.pairwise(roles), 1):
        if pair == ("user", "assistant"):
            yield from (json.dumps(conversation[:end]) for end in (index, index + 1))


def signature_for(run: Callable[[tf.Tensor], Outputs], plain: Signature) -> Signature:
    """An export's `chat`. A row past its limit is not read, and is flagged."""

    def function(messages: tf.Tensor) -> Outputs:
        fits = tf.strings.length(messages) <= _MOST_BYTES
        outputs = run(tf.where(fits, messages, ""))
        return outputs | {"reason": tf.where(fits, outputs["reason"], "input")}

    work = {BYTES: lambda rows: tf.minimum(tf.strings.length(rows["messages"]), _MOST_BYTES)}
    return plain._replace(
        function=function,
        example={"messages": [json.dumps([{"role": "user", "content": t}]) for t in WARMUP_TEXTS]},
        work={**plain.work, **work},
        row_limits={"bytes": _MOST_BYTES},
    )
