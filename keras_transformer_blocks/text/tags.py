"""What a word's tag says of the entity that it is in."""

import re
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])(?:[-_](.*))?")


class Meaning(NamedTuple):
    kind: str
    goes_on: bool  # with an open entity of its kind
    stays_open: bool


def are_untyped(tags: set[str]) -> bool:
    return bool(tags & set("BI")) and tags <= set("BIOESLU")


def meaning_of(tag: str, untyped: bool) -> Meaning:
    """Of an IOB, BIO, BIOES or BILOU tag. One without such a prefix is an entity of one word."""
    match = _PREFIXED.fullmatch(tag) if (untyped or len(tag) > 1) and tag != OUTSIDE else None
    prefix, kind = (match[1], match[2] or "") if match else ("S", tag)
    return Meaning(kind, prefix in "IEL", prefix in "BI")
