"""A Python caller's texts and documents, on their way to tensors and back."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import invalid, spelled
from keras_transformer_blocks.tasks import inputs, prediction
from keras_transformer_blocks.text.strings import as_strings, as_valid_text
from keras_transformer_blocks.translation import results
from keras_transformer_blocks.translation.attempts import MOST_MARKS
from keras_transformer_blocks.translation.windows import MOST_CONTEXT

_AT_ONCE = 500_000  # characters, unless one document has more
_FENCE = re.compile(r"[ \t]*(```+|~~~+)[^`]*")


class Lines:
    """A text is a document. So is a list of lines, up to each blank one."""

    def __init__(self, texts: Iterable[Any]) -> None:
        given = list(inputs.several(texts))
        self._sizes = [len(each) if isinstance(each, list) else None for each in given]
        self.texts: list[str] = []
        self._code: list[int] = []  # the lines of fenced blocks
        begins: list[bool] = []
        for row, each in enumerate(given):
            lines = [
                inputs.as_text(line, row) for line in (each if isinstance(each, list) else [each])
            ]
            self._code += [len(self.texts) + index for index in fenced(lines)]
            self.texts += lines
            begins += [not before.strip() for before in ("", *lines)][:-1]
        self._documents = list(itertools.accumulate(map(int, begins)))

    def grouped(self, values: Iterable[Any]) -> list[Any]:
        rest = iter(values)
        return [next(rest) if n is None else list(itertools.islice(rest, n)) for n in self._sizes]

    def translated(
        self,
        run: Callable[[tf.Tensor, tf.Tensor], Mapping[str, tf.Tensor]],
        context: int,
        copies_code: bool,
    ) -> list[dict[str, Any]]:
        """`run(texts, documents)` gets many at a time, to make its own batches of."""
        rows: list[dict[str, Any]] = []
        code = set(self._code if copies_code else ())
        texts = ["" if index in code else text for index, text in enumerate(self.texts)]
        size, numbers = 0, [*self._documents, None]
        for end, text in enumerate(texts, 1):
            size += len(text) + 1
            may_cut = not context or numbers[end] != numbers[end - 1]
            if (size >= _AT_ONCE and may_cut) or end == len(texts):
                part, size = slice(len(rows), end), 0
                rows += prediction.as_dicts(
                    run(as_strings(texts[part]), tf.constant(numbers[part]))
                )
        for index in code:
            rows[index]["text"] = as_valid_text(self.texts[index])
        for row in filter(lambda row: "scores" in row, rows):
            count = 1 + sum(score > results.NO_SCORE for score in row["scores"][1:])
            candidates = [row["text"], *row["candidates"][1:count]]
            row.update(candidates=candidates, scores=row["scores"][:count])
        return rows


def open_fence(opening: str, line: str) -> str:
    """The fence of the Markdown block that is open after `line`, from the one before it; or ""."""
    if not (fence := _FENCE.fullmatch(line)):
        return opening
    if not opening:
        return fence[1]
    return "" if fence[1].startswith(opening) else opening


def fenced(lines: Sequence[str]) -> Iterator[int]:
    """The indices of the lines of Markdown's fenced blocks, the fences included."""
    start, opening = 0, ""
    for index, line in enumerate(map(as_valid_text, lines)):
        before, opening = opening, open_fence(opening, line)
        if not before:
            start = index
        elif not opening:
            yield from range(start, index + 1)


def causes(max_length: int) -> dict[str, prediction.Cause]:
    """What a warning says for each `reason`."""
    cut = {
        results.LONG_SENTENCE: f"a sentence has more than {max_length} tokens. Divide it.",
        results.LENGTH: f"a translation met the length limit. Raise {spelled('max_new_tokens')}.",
    }
    suspect = {
        results.DIVIDED: f"a sentence has more than {max_length} tokens. It was not truncated, but "
        "translated in parts, which may not read as one.",
        results.MISPLACED: "the model left out a placeholder or broke a link. What it left out "
        "stands at the end of its sentence.",
        results.UNKNOWN: "they have unknown characters, which the model cannot read or write. "
        f"U+FFFD stands for one that it cannot write. {spelled('markup')} keeps tags and emoji, "
        "and fine-tuning adds characters.",
        results.TOO_LONG: "a translation is far too long for its source, and may be invented.",
        results.TOO_SHORT: "a translation is far too short for its source, and may lack a part.",
        results.TOO_MUCH_MARKUP: f"a sentence has over {MOST_MARKS} tags, placeholders and terms, "
        "or is far too long to place them in. It is left as it was.",
    }
    both = {reason: prediction.Cause(why) for reason, why in cut.items()}
    both |= {reason: prediction.Cause(why, "are flagged") for reason, why in suspect.items()}
    return {results.REASONS[reason]: cause for reason, cause in both.items()}


def as_columns(previous: Iterable[Any], count: int) -> list[list[str]]:
    """A source and a target column for each place, the latest last. Blanks fill shorter lists."""
    rows = list(previous)
    if len(rows) != count:
        raise invalid("previous", f"needs a list for each of the {count} pairs; got {len(rows)}.")
    for row in rows:
        if not isinstance(row, list | tuple) or any(isinstance(each, str | bytes) for each in row):
            raise invalid("previous", f"needs a list of pairs for each pair; got {row!r:.60}.")
    width = max(map(len, rows), default=0)
    if width > MOST_CONTEXT:
        raise invalid("previous", f"may have at most {MOST_CONTEXT} pairs for each; got {width}.")
    padded = [[("", "")] * (width - len(row)) + list(inputs.text_pairs(row)) for row in rows]
    return [[row[place][side] for row in padded] for place in range(width) for side in (0, 1)]
