"""Attention scores as heat maps, with tokens on the axes."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_transformer_blocks.errors import UsageError, invalid, spelled
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.plots.figures import AS_TYPED, new_figure, pyplot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES_A_TOKEN, _SMALLEST_PANEL, _MARGIN = 0.16, 1.6, 1.2
_MOST_COLUMNS, _MOST_INCHES = 4, 150


class _Row(NamedTuple):
    titles: list[str]
    scores: np.ndarray  # (panels, queries, keys)
    queries: list[str]
    keys: list[str]


def attention(
    task: Any,
    text: str,
    target: str | None = None,
    *,
    kind: str | None = None,
    layers: Sequence[int] | str = (-1,),
    heads: Sequence[int] | str = "all",
) -> "Figure":
    """A heat map for each kind of attention, layer and head, with the tokens on its axes.

    Args:
        task, text, target: A task, and the arguments of its `attention_scores`.
        kind: "encoder", "masked" or "cross". By default all that the model has.
        layers: Their numbers, from 0 or back from -1; or "all", or "mean". By default the last.
        heads: Likewise. By default all.

    Example:
        >>> task = ktb.tasks.Translator.from_examples([("A dog.", "Ein Hund.")])
        >>> figure = ktb.plots.attention(task, "A dog.", "Ein Hund.", kind="cross", layers=[0])
        >>> figure.axes[0].get_title()
        'Cross, layer 0, head 0'
    """
    pyplot()
    if not hasattr(task, "attention_scores") or not hasattr(task, "tokenizer"):
        raise invalid("task", f"must be a task, as from `ktb.load(folder)`; got {task!r}.")
    found, rows = task.attention_scores(text, target), []
    for name in found if kind is None else [checks.check_choice("kind", kind, found)]:
        for layer, of_layer in _chosen("layer", layers, found[name]["scores"]):
            names, scores = zip(*_chosen("head", heads, of_layer), strict=True)
            titles = [f"{name.capitalize()}, {layer}, {head}" for head in names]
            labels = _labels(found[name]["queries"]), _labels(found[name]["keys"])
            for start in range(0, len(titles), _MOST_COLUMNS):
                part = slice(start, start + _MOST_COLUMNS)
                rows.append(_Row(titles[part], np.stack(scores[part]), *labels))
    return _drawn(rows)


def _chosen(noun: str, choice: Any, scores: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Along the first axis."""
    count = len(scores)
    if isinstance(choice, str):
        if checks.check_choice(f"{noun}s", choice, ("all", "mean")) == "mean":
            return [(f"mean of {noun}s", scores.mean(axis=0))]
        choice = range(count)
    numbers = np.ravel(choice).tolist()
    if not numbers:
        raise invalid(f"{noun}s", "is empty.")
    return [
        (f"{noun} {checks.check_count(f'{noun}s', n, -count, count - 1) % count}", scores[n])
        for n in numbers
    ]


def _drawn(rows: list[_Row]) -> "Figure":
    def inches(tokens: list[str]) -> float:
        return max(_INCHES_A_TOKEN * len(tokens), _SMALLEST_PANEL)

    columns, heights = len(rows[0].titles), [inches(row.queries) for row in rows]
    width = columns * (max(inches(row.keys) for row in rows) + 0.3) + 2 * _MARGIN
    height = sum(heights) + len(rows) * _MARGIN
    if max(width, height) > _MOST_INCHES:
        raise UsageError(
            "The picture would be too large. Shorten the text, or choose fewer "
            f"{spelled('layers')} or {spelled('heads')}."
        )
    figure = new_figure(width, height)
    grid = figure.subplots(len(rows), columns, squeeze=False, height_ratios=heights)
    for (number, row), column in itertools.product(enumerate(rows), range(columns)):
        axes, style = grid[number, column], {"fontsize": 8, **AS_TYPED}
        if column >= len(row.titles):
            axes.remove()
            continue
        image = axes.imshow(row.scores[column], cmap="magma_r", vmin=0, vmax=1, aspect="auto")
        axes.set_title(row.titles[column], fontsize=9)
        axes.set_xticks(range(len(row.keys)), row.keys, rotation=90, **style)
        queries = [] if column else row.queries
        axes.set_yticks(range(len(queries)), queries, **style)
    figure.supxlabel("Key: the token that is attended to", fontsize=9)
    figure.supylabel("Query", fontsize=9)
    figure.colorbar(image, ax=figure.axes, label="Score", shrink=min(2.5 / height, 1.0))
    return figure


def _labels(tokens: list[str]) -> list[str]:
    """A dot marks a piece that goes on with the word before it."""
    pairs = itertools.pairwise(["", *tokens])
    return [
        "·" * (last[-1:].isalnum() and own[:1].isalnum()) + _visible(own) for last, own in pairs
    ]


def _visible(token: str) -> str:
    shown = token.lstrip(" ") or token.replace(" ", "␣")
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in shown)
