"""Training with context: each pair becomes a window that also has the pairs before it."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks.data.documents import is_end
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.text.strings import as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer

# Between two sentences. A tokenizer that was trained here has an id for the line break; T5's and
# OPUS-MT's read one space, as between the sentences that those models know.
JOINT = "\n "
JOINT_TOKENS = 2  # at most
MOST_CONTEXT = 16
_ALONE_EVERY = 4  # A model must still know a sentence alone, as at a document's start.
_LANGUAGE_TAG = re.compile(r"(>>\w+<<\s*)?")


class Window(NamedTuple):
    source: str
    target: str
    before: str = ""  # the part of the target that is context


def checked_size(size: int) -> int:
    return checks.check_count("context", size, 0, MOST_CONTEXT)


def with_context(
    chunks: Iterator[list[Pair]], size: int, tokenizers: tuple[Tokenizer, Tokenizer], room: int
) -> Iterator[list[Window]]:
    """Each window has as many of `size` earlier pairs as fit in `room` tokens a side."""
    recent: collections.deque[tuple[Pair, int]] = collections.deque(maxlen=size + 1)
    count = 0
    for chunk in chunks:
        sides = zip(tokenizers, zip(*chunk, strict=True), strict=True)
        ids = [tokenizer.encode(texts) for tokenizer, texts in sides]
        windows = []
        for (source, target), *both in zip(chunk, *ids, strict=True):
            pair = as_valid_text(source).strip(), as_valid_text(target).strip()
            if not all(pair):
                recent.clear()
                windows += [] if is_end(pair) else [Window(*pair)]  # to be counted as left out
                continue
            recent.append((pair, max(map(len, both)) + JOINT_TOKENS))
            while len(recent) > 1 and sum(length for _, length in recent) > room:
                recent.popleft()
            count += 1
            windows.append(_joined([each for each, _ in recent]))
            windows += [Window(*pair)] * (len(recent) > 1 and count % _ALONE_EVERY == 0)
        if windows:
            yield windows


def _joined(pairs: list[Pair]) -> Window:
    sources, targets = zip(*pairs, strict=True)
    later = [_LANGUAGE_TAG.sub("", source, count=1) for source in sources[1:]]
    before = "".join(target + JOINT for target in targets[:-1])
    return Window(JOINT.join([sources[0], *later]), before + targets[-1], before)


def as_pairs(
    chunks: Iterator[list[Window]], tokenizer: Tokenizer, learns_context: bool
) -> Iterator[list[Any]]:
    """For `usable_pairs`. Unless it `learns_context`, each has the count of the labels to skip.

    A model that can translate already is to spend its short run on what the context tells it.
    """
    for chunk in chunks:
        if learns_context:
            yield [window[:2] for window in chunk]
            continue
        rows = tokenizer.encode([window.before.removesuffix(" ") for window in chunk])
        counts = (len(ids) and len(ids) + len(tokenizer.ids_before) for ids in rows)
        yield [(*each[:2], np.array([n])) for each, n in zip(chunk, counts, strict=True)]
