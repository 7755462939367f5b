"""Pairs in the order of their documents. A blank pair ends one, as a blank line does in a file."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from keras_transformer_blocks.data.spool import Spool, collected
from keras_transformer_blocks.errors import invalid

END = ("", "")
PASSAGE = 10  # pairs that stay together where documents are divided


def is_end(pair: Any) -> bool:
    return not (pair[0].strip() or pair[1].strip())


def flattened(examples: Iterable[Any]) -> Iterator[Any]:
    """A document may also be given as a list of its pairs."""
    is_open = False
    for each in examples:
        if isinstance(each, tuple | list) and each and isinstance(each[0], tuple | list):
            yield from (*[END] * is_open, *each, END)
            is_open = False
        else:
            is_open = True
            yield each


def documents_in(pairs: Iterable[Any]) -> Iterator[Iterator[Any]]:
    return (document for ends, document in itertools.groupby(pairs, is_end) if not ends)


def passages(pairs: Iterable[Any], size: int = PASSAGE) -> Iterator[tuple[list[Any], bool]]:
    """Runs of at most `size` pairs, and whether each begins its document."""
    for document in documents_in(flattened(pairs)):
        is_first = True
        while passage := list(itertools.islice(document, size)):
            yield passage, is_first
            is_first = False


def mix(examples: Iterable[Any], general: Iterable[Any], share: float = 0.25) -> Any:
    """Add general pairs to those of a domain, so that a model learns one and keeps the other.

    Hold out validation pairs first. A stream stays on disk.

    Args:
        examples: The domain's `(source, target)` pairs, which all stay.
        general: Pairs like those that the model should not forget. They are taken evenly from all
            of it, and none twice. Of documents, passages are taken.
        share: Of the result's characters, the most that are general.

    Example:
        >>> law = [(f"Article {n}", f"Artikel {n}") for n in range(10, 40)]
        >>> news = [(f"Monday, {n}", f"Montag, {n}") for n in range(10, 100)]
        >>> len(ktb.data.mix(law, news, share=0.25))
        40
    """
    if not isinstance(share, int | float) or not 0 < share < 1:
        raise invalid("share", f"must be above 0 and below 1; got {share!r}.")
    own, other = (Spool(flattened(each)) for each in (examples, general))
    has_documents = any(map(is_end, itertools.chain(own, other)))
    wanted = _characters(own) * share / (1 - share)
    rate, end = wanted / max(_characters(other), 1), [END] * has_documents

    def taken() -> Iterator[Any]:
        credit = 0.0
        for passage, _ in passages(other, PASSAGE if has_documents else 1):
            credit += rate * _characters(passage)
            if credit >= _characters(passage) - 1e-6:
                credit -= _characters(passage)
                yield from (*end, *passage)

    return collected(itertools.chain(own, taken()), stream=isinstance(examples, Spool))


def _characters(pairs: Iterable[Any]) -> int:
    return sum(len(source) + len(target) for source, target in pairs)
