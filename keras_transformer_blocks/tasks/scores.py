"""How well predicted labels, entities and vectors match the right ones."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.text.tags import OUTSIDE, are_untyped, meaning_of

_COMPARED_AT_ONCE = 1024


def label_scores(right: Sequence[str], predicted: Sequence[str]) -> dict[str, float]:
    found = label_set_scores(*([[label] for label in side] for side in (right, predicted)))
    return {"accuracy": found["accuracy"], "f1": found["f1"]}


def label_set_scores(
    right: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> dict[str, float]:
    rows = [(set(a), set(b)) for a, b in zip(right, predicted, strict=True)]
    hits = collections.Counter(label for a, b in rows for label in a & b)
    mentions = collections.Counter(itertools.chain(*right, *predicted))
    each = [2 * hits[label] / count for label, count in mentions.items()]
    return {
        "accuracy": sum(a == b for a, b in rows) / len(rows),
        "f1": sum(each) / max(len(each), 1),
        "micro_f1": 2 * hits.total() / max(mentions.total(), 1),
    }


def value_scores(right: Sequence[float], predicted: Sequence[float]) -> dict[str, float]:
    return {
        "rmse": float(np.sqrt(np.mean(np.subtract(right, predicted) ** 2))),
        "pearson": _correlation(right, predicted),
        "spearman": _correlation(_ranks(right), _ranks(predicted)),
    }


def _correlation(one: Any, other: Any) -> float:
    """0 where a side does not vary."""
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0


def _ranks(values: Sequence[float]) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]


def entity_scores(
    right: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> dict[str, float]:
    """A prediction that is shorter than its sentence has missed the rest."""
    untyped = are_untyped({tag for tags in (*right, *predicted) for tag in tags})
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
        kind, goes_on, stays_open = meaning_of(tag, untyped)
        if goes_on and kind == open_type:
            spans[-1] = (kind, spans[-1][1], index)
        elif tag != OUTSIDE:
            spans.append((kind, index, index))
        open_type = kind if stays_open else None
    return spans


def nearest(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each query, the index of the candidate at the smallest angle."""
    units = candidates / np.maximum(np.linalg.norm(candidates, axis=1, keepdims=True), 1e-12)
    parts = np.split(queries, range(_COMPARED_AT_ONCE, len(queries), _COMPARED_AT_ONCE))
    return np.concatenate([(part @ units.T).argmax(axis=1) for part in parts])
