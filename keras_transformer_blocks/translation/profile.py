"""What a translator's training pairs were like, which decides what it is given and trusted with."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_transformer_blocks.data.batches.sequences import Sequences
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation.sentences import ABBREVIATIONS

SLACK = 3  # tokens that are added to both lengths, since a short text's ratio says little
_SAMPLE = 2000  # pairs
_FEWEST_OF_SYMBOLS = 0.01  # of the pairs. Fewer are noise.
_FAR = 2.0  # times the usual ratio of lengths
_SEVERAL_SENTENCES = re.compile(r"\w\w(?:[.!?]\s+|[。！？]|\s[.!?]\s+|\n\s*)\w")
_ABBREVIATION = re.compile(rf"\b(?:{'|'.join(ABBREVIATIONS.split())})\.")
_LONGEST_OF_SENTENCES = 64  # tokens, as a `trained_length` that is all we know of a model


@dataclasses.dataclass(frozen=True)
class Profile:
    """Run folders store these fields as JSON, so their names and meanings may not change."""

    symbols: bool = False  # it learned to change lines that have no letter
    paragraphs: bool = False  # most sources had several sentences
    # The lowest, usual and highest ratio of a target's tokens to its source's; None if unknown
    length_ratios: tuple[float, float, float] | None = (1 / _FAR, 1.0, 1.25 * _FAR)

    @property
    def summarizes(self) -> bool:
        return self.paragraphs and (self.length_ratios or (1, 1))[1] < 1 / _FAR

    @property
    def translates(self) -> bool:
        """False if the model may write summaries or answers, which leave out parts of a source."""
        return not (self.summarizes or (self.paragraphs and self.length_ratios is None))


def checked_profile(fields: Mapping[str, Any] | None) -> dict[str, Any] | None:
    try:
        return None if fields is None else dataclasses.asdict(Profile(**fields))
    except TypeError:
        names = ", ".join(field.name for field in dataclasses.fields(Profile))
        raise invalid("corpus_profile", f"must be a dict of {names}; got {fields!r}.") from None


def assumed(tokenizer: Tokenizer, trained_length: int | None, splits: bool) -> Profile:
    """For a model whose training we have not seen."""
    if not splits:
        return Profile(symbols=True, paragraphs=True, length_ratios=None)
    may_summarize = (trained_length or 0) > _LONGEST_OF_SENTENCES
    if may_summarize or tokenizer.is_trained_here:
        return Profile(tokenizer.is_trained_here, may_summarize, None)
    return Profile()


def measured(
    columns: list[Sequences], tokenizers: tuple[Tokenizer, Tokenizer], prefix: str, context: int
) -> Profile:
    count = len(columns[0])
    sample = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
    sides = zip(tokenizers, columns, strict=True)
    sources, targets = (each.decode([side[index] for index in sample]) for each, side in sides)
    (prefix_ids,) = tokenizers[0].encode([prefix.strip()])
    (spelled,) = tokenizers[0].decode([prefix_ids])
    sources = [source.removeprefix(spelled).strip() for source in sources]
    pairs = zip(sources, targets, strict=True)
    symbols = [not any(map(str.isalpha, one)) and one != other for one, other in pairs]
    paragraphs = [bool(_SEVERAL_SENTENCES.search(_ABBREVIATION.sub("", each))) for each in sources]

    ratios = (columns[1].lengths + SLACK) / (columns[0].lengths - len(prefix_ids) + SLACK)
    low, usual, high = np.quantile(ratios, [0.01, 0.5, 0.99]).tolist()
    return Profile(
        symbols=bool(np.mean(symbols) >= _FEWEST_OF_SYMBOLS),
        paragraphs=bool(np.mean(paragraphs) > 0.5 and not context),
        length_ratios=(min(low, usual / _FAR), usual, max(high, usual * _FAR)),
    )
