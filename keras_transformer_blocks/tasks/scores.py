"""How well predicted labels, entities and vectors match the right ones."""

import collections
import itertools
import re
from collections.abc import Sequence

import numpy as np

_OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])(?:[-_](.*))?")
_COMPARED_AT_ONCE = 1024


def label_scores(right: Sequence[str], predicted: Sequence[str]) -> dict[str, float]:
    hits = collections.Counter(a for a, b in zip(right, predicted, strict=True) if a == b)
    mentions = collections.Counter([*right, *predicted])
    f1 = sum(2 * hits[label] / count for label, count in mentions.items()) / len(mentions)
    return {"accuracy": hits.total() / len(right), "f1": f1}


def entity_scores(
    right: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> dict[str, float]:
    """A prediction that is shorter than its sentence has missed the rest."""
    used = {tag for tags in (*right, *predicted) for tag in tags}
    untyped = bool(used & set("BI")) and used <= set("BIOESLU")
    wanted, found = (
        {(row, *span) for row, tags in enumerate(side) for span in entities(tags, untyped)}
        for side in (right, predicted)
    )
    rows = zip(right, predicted, strict=True)
    words = [a == b for row in rows for a, b in itertools.zip_longest(*row)]
    hits = len(wanted & found)
    return {
        "accuracy": sum(words) / max(len(words), 1),
        "f1": 2 * hits / max(len(wanted) + len(found), 1),
        "precision": hits / max(len(found), 1),
        "recall": hits / max(len(wanted), 1),
    }


def entities(tags: Sequence[str], untyped: bool = False) -> list[tuple[str, int, int]]:
    """`(type, first word, last word)`, from IOB, BIO, BIOES or BILOU tags.

    A tag without such a prefix, as for parts of speech, is an entity of one word. If the tags
    are `untyped`, a bare letter is a prefix.
    """
    spans: list[tuple[str, int, int]] = []
    open_type = None
    for index, tag in enumerate(tags):
        match = _PREFIXED.fullmatch(tag) if untyped or len(tag) > 1 else None
        prefix, kind = (match[1], match[2] or "") if match else ("S", tag)
        if prefix in "IEL" and kind == open_type:
            spans[-1] = (kind, spans[-1][1], index)
        elif tag != _OUTSIDE:
            spans.append((kind, index, index))
        open_type = kind if prefix in "BI" else None
    return spans


def nearest(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each query, the index of the candidate at the smallest angle."""
    units = candidates / np.maximum(np.linalg.norm(candidates, axis=1, keepdims=True), 1e-12)
    parts = np.split(queries, range(_COMPARED_AT_ONCE, len(queries), _COMPARED_AT_ONCE))
    return np.concatenate([(part @ units.T).argmax(axis=1) for part in parts])
