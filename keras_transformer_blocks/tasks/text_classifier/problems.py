"""A classifier's examples: one text or a pair, with a name, several names or a number."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.tasks import inputs
from keras_transformer_blocks.tasks.labeling_task import label_names

Label = str | tuple[str, ...] | float
Example = tuple[Any, Label]
_FORMS = {"single_label": "a name", "multi_label": "a list of names", "regression": "a float"}
_BY_NAME = "List the names that apply, not a 0 or 1 for each class."
_TRUTH = {"false": 0, "true": 1}


def problem_of(label: Label) -> str:
    if isinstance(label, str):
        return "single_label"
    return "multi_label" if isinstance(label, tuple) else "regression"


def checked_texts(texts: Iterable[Any]) -> Iterator[Any]:
    """All are single texts, or all are pairs."""
    first = None
    for row, text in enumerate(texts):
        text = _checked_text(text, row, first)
        first = text if first is None else first
        yield text


def _checked_text(text: Any, row: int, first: Any) -> Any:
    is_pair = isinstance(text, tuple | list | np.ndarray) and len(text) == 2
    own = (
        tuple(inputs.as_text(each, row) for each in text) if is_pair else inputs.as_text(text, row)
    )
    if first is not None and is_pair != isinstance(first, tuple):
        raise UsageError(f"Row {row} and row 0 differ: give only single texts, or only pairs.")
    return own


def checked_examples(examples: Any) -> Iterator[Example]:
    first: Example | None = None
    are_indicators = True
    for row, (text, label) in enumerate(
        inputs.pairs(inputs.at_least_one(examples), "(text, label)` or `((text, second), label)")
    ):
        text, label = _checked_text(text, row, first and first[0]), _checked_label(label, row)
        first = first or (text, label)
        if (own := problem_of(label)) != (usual := problem_of(first[1])):
            raise UsageError(
                f"The label of row {row} is {_FORMS[own]}, {label!r:.60}, but that of row 0 is "
                f"{_FORMS[usual]}. Give all in one form; a whole number counts as a name."
            )
        are_indicators = are_indicators and label == ("0", "1")
        yield text, label
    if are_indicators:
        raise UsageError(f"Every row has the labels 0 and 1. {_BY_NAME}")


def _checked_label(label: Any, row: int) -> Label:
    if isinstance(label, list | tuple | set | frozenset | np.ndarray):
        names = sorted(label_names(label))
        if len(set(names)) < len(names):
            raise UsageError(f"Row {row} has a label twice: {label!r:.60}. {_BY_NAME}")
        return tuple(names)
    if isinstance(label, numbers.Real) and not isinstance(label, numbers.Integral):
        if _number(label) is None:
            raise UsageError(
                "A label must be a string or a whole number, or a finite float; "
                f"row {row} has {label!r}."
            )
        return float(label)
    return label_names([label])[0]


def _number(label: Any) -> float | None:
    try:
        value = float(_TRUTH.get(str(label).lower(), label))
    except (TypeError, ValueError):
        return None
    return value if math.isfinite(value) and abs(value) <= np.finfo("float32").max else None


def as_labels_for(problem: str, labels: list[Label]) -> list[Any]:
    """A name may stand for its number, or for the list of just itself."""
    found: list[Any] = list(labels)
    if problem == "regression":
        found = list(map(_number, labels))
    elif problem == "multi_label":
        found = [(each,) if isinstance(each, str) else each for each in labels]
    for label, own in zip(labels, found, strict=True):
        if own is None or problem_of(own) != problem:
            raise UsageError(f"This task's label is {_FORMS[problem]}; got {label!r:.60}.")
    return found


def for_one_output(problem: str, names: list[str]) -> str | None:
    """The `problem` under which a model with one output learns such labels, if it can."""
    if problem == "regression":
        return problem
    if problem == "multi_label" or None in map(_number, names):
        return None
    return "multi_label" if {*map(_number, names)} == {0, 1} else "regression"  # for a logit
