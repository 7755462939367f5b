"""The kinds of corpus that tasks learn from: how each is read, divided, counted and shown."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from keras_transformer_blocks.data.documents import END
from keras_transformer_blocks.data.readers.completions import NAMES, read_completions
from keras_transformer_blocks.data.readers.conll import read_conll
from keras_transformer_blocks.data.readers.conversations import KEY, read_conversations
from keras_transformer_blocks.data.readers.labeled import read_labeled
from keras_transformer_blocks.data.readers.pairs import read_pairs
from keras_transformer_blocks.data.readers.texts import read_documents
from keras_transformer_blocks.data.splitting import hold_out, hold_out_passages
from keras_transformer_blocks.data.spool import Spool, SpooledText, lines_of, parts_of

Examples = Any  # they have a length, and can be read again
_SHOWN: dict[type, int] = {str: 200, list: 20}  # characters, and words


@dataclasses.dataclass(frozen=True)
class Corpus:
    read: Callable[..., Examples]
    options: tuple[str, ...]  # of `read`, besides `encoding` and `stream`
    unit: str
    keys: tuple[str, ...] = ("text",)  # of an example's parts
    hold_out: Callable[[Examples], tuple[Examples, Examples]] = hold_out
    count: Callable[[Examples], int] = len

    def by_key(self, example: Any, whole: bool = True) -> dict[str, Any]:
        if isinstance(example, SpooledText):
            example = str(example) if whole else next(parts_of(example))
        parts = [example] if len(self.keys) == 1 else example
        return dict(zip(self.keys, parts if whole else map(_beginning, parts), strict=True))


def _beginning(part: Any) -> Any:
    if isinstance(part, tuple | float):  # a pair of texts, or a value
        return part if isinstance(part, float) else tuple(map(_beginning, part))
    if isinstance(part, list) and part and isinstance(part[0], dict):  # messages
        return [each | {"content": _beginning(each["content"])} for each in part[:3]]
    size = _SHOWN[type(part)]
    return part if len(part) <= size else part[:size] + type(part)("…")


def _each(read: Callable[..., Iterable[Any]]) -> Callable[..., Examples]:
    return lambda *paths, **options: Spool(row for path in paths for row in read(path, **options))


def _documents(*paths: str, stream: bool, **options: Any) -> Examples:
    """A plain file is one document, which may be too long for memory."""
    files = [read_documents(path, stream=True, **options) for path in paths]
    texts, has_table = itertools.chain(*files), any(isinstance(each, Spool) for each in files)
    return Spool(map(str, texts)) if has_table else list(texts)


def _hold_out_documents(texts: Examples) -> tuple[Examples, Examples]:
    return hold_out(texts) if isinstance(texts, Spool) else hold_out_passages(texts)


def _lines(path: str, stream: bool, **options: Any) -> Iterable[str]:
    texts = read_documents(path, stream=True, **options)
    return texts if isinstance(texts, Spool) else filter(str.strip, lines_of(texts[0]))


_TABLE, _COLUMN = ("columns", "delimiter"), ("column", "delimiter")
PAIRS = Corpus(read_pairs, (*_TABLE, "languages"), "pairs", ("source", "target"))
PAIRS_IN_DOCUMENTS = dataclasses.replace(
    PAIRS,
    read=functools.partial(read_pairs, documents=True),
    hold_out=functools.partial(hold_out, documents=True),
    count=lambda pairs: sum(pair != END for pair in pairs),
)
LABELED = Corpus(
    _each(read_labeled),
    (*_TABLE, "pair_column", "problem", "missing_label"),
    "texts",
    ("text", "label"),
)
TAGGED = Corpus(_each(read_conll), ("columns",), "sentences", ("words", "labels"))
COMPLETIONS = Corpus(_each(read_completions), _TABLE, "pairs", NAMES)
CONVERSATIONS = Corpus(_each(read_conversations), (), "conversations", (KEY,))
LINES = Corpus(_each(_lines), _COLUMN, "lines")
DOCUMENTS = Corpus(
    _documents, _COLUMN, "characters", ("text",), _hold_out_documents, lambda t: sum(map(len, t))
)
