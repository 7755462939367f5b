"""Finding tags, placeholders, addresses, code and emoji. Each leaves one sign in its text."""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts, counted_in_rows, neighbours, row_of_each
from keras_transformer_blocks.text.strings import LINE_BREAK, SPACE, isolate, matches, without
from keras_transformer_blocks.translation import entities
from keras_transformer_blocks.translation.characters import (
    BLOCK_NAMES,
    BREAKS,
    CLOSES,
    EMOJI,
    ENTITY,
    OPENS,
    PLACEHOLDER,
    POINT,
    SIGNS,
    STAND_IN,
)

_NAME = r"(?:[A-Za-z_][\w:.-]*|\d+)"
_ATTRIBUTES = r"""(?:\s+[\w:.@-]+(?:\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]*[^\s"'<>/]))?)*\s*"""
_OPENING, _CLOSING = f"<{_NAME}{_ATTRIBUTES}>", rf"</{_NAME}\s*>"
# A body ends where another of its kind would begin. Many unclosed ones would take quadratic time.
_EMPTY = (
    rf"(?i:<script{_ATTRIBUTES}>(?:[^<]|<+(?:[^<s]|s[^<c]))*?</script>"
    rf"|<style{_ATTRIBUTES}>[^<]*</style>)"
    rf"|<!--(?:[^<]|<+[^<!])*?-->|<!\[CDATA\[(?:[^<]|<+[^<!])*?\]\]>|<[!?][A-Za-z][^<>]*>"
    f"|<{_NAME}{_ATTRIBUTES}/>"
)
_VOID_NAMES = "area|base|col|embed|img|input|link|meta|source|track|wbr"
_IN_ADDRESS = rf"""[^{SPACE}<>"()。，、]"""
_BRACKETED = rf"\({_IN_ADDRESS}*\)"
_TO_ITS_END = (
    rf"(?:{_IN_ADDRESS}|{_BRACKETED})*(?:[\pL\pN/=_#%+~-]|{_BRACKETED}|{ENTITY}|\{{\w*\}}+)"
)
_IN_NAME = r"\w\xC0-\x{24F}\-"  # Repeating all of Unicode's letters would overflow RE2's memory.
_LINK_TARGET = r"""\]\((?:[^\s()\[\]]|\([^\s()]*\))+(?: "[^"\n]*")?\)"""  # of Markdown
_FENCED = "|".join(
    rf"(?m:^)[ \t]*{fence}+[^`\n]*(?s:\n.*?)??\n[ \t]*{fence}+" for fence in ("````", "```", "~~~")
)
_NOT_TRANSLATED = r"""(?i).*\s(?:translate\s*=\s*["']?no|class\s*=\s*["'][^"']*\bnotranslate)\b.*"""
_PLACEHOLDERS = (
    f"(?i:<code{_ATTRIBUTES}>[^<]*</code>)",
    r"\B`+[^`\s](?:[^`\n]*[^`\s])?`+\B",
    _LINK_TARGET,
    rf"\b(?:[A-Za-z]{{2,10}}://|www\.|mailto:){_TO_ITS_END}",
    rf"[{_IN_NAME}.+]{{1,64}}@[{_IN_NAME}]+(?:\.[{_IN_NAME}]+)+(?:\?\w+={_TO_ITS_END})?",
    rf"\b[\w-]{{1,63}}(?:\.[\w-]{{1,63}}){{0,4}}\.(?:com|org|net|edu|gov|io)[/?]{_TO_ITS_END}",
    r"\{\{+[^{}]*\}\}+|\{%[^{}]*%\}|[$%#]\{[^{}]*\}|\{\$?[\w.\[\]-]*(?:[,:!][^{}]*)?\}",
    r"\$[A-Za-z_]\w*|%[A-Z_]{2,}%|%\(\w+\)[-+#0]*\d*(?:\.\d+)?[a-zA-Z]",
    r"%(?:\d+\$)?[-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?(?:[sdifuxXeEgGcpr]\b|@)|%\d\b|%%",
    f"{STAND_IN}|[{SIGNS}]",
)
_PLACEHOLDER = "|".join(_PLACEHOLDERS)
COPIED = f"{_FENCED}|{_PLACEHOLDER}"  # with or without markup
_MARK = "|".join((_FENCED, _EMPTY, _PLACEHOLDER, _OPENING, _CLOSING, EMOJI, ENTITY))
# Elements side by side that each begin with a capital, such as a row of buttons, are no sentence.
_APART = rf"[^\pL\pN{PLACEHOLDER}]*"
_LABELS = rf"(?:{_APART}{OPENS}\p{{Lu}}[^{OPENS}{CLOSES}]*{CLOSES}){{2,}}{_APART}"


class Marks(NamedTuple):
    """All of a batch, in their order."""

    texts: tf.Tensor
    kinds: tf.Tensor  # a sign, but never BREAKS
    partners: tf.Tensor  # of a tag that opens or closes, the index of the other


def masked_in_plain_text(texts: tf.Tensor) -> tuple[tf.Tensor, Marks]:
    """As `masked`, for only that which is to be copied."""
    parts = isolate(texts, COPIED)
    own, is_mark = parts.values, matches(parts.values, COPIED)
    signed = tf.where(matches(own, _FENCED), BREAKS, tf.where(is_mark, PLACEHOLDER, own))
    own, signed = _with_brackets_left(own, signed)
    count = tf.shape(own[is_mark])
    marks = Marks(own[is_mark], tf.fill(count, PLACEHOLDER), tf.zeros(count, tf.int32))
    return as_texts(parts.with_values(signed)), marks


def _with_brackets_left(parts: tf.Tensor, signed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mark of a link is only its target. A model reads the brackets."""
    is_link = matches(parts, _LINK_TARGET)
    targets = tf.where(is_link, without(parts, r"^\]\(|\)$"), parts)
    return targets, tf.where(is_link, f"]({PLACEHOLDER})", signed)


def masked(texts: tf.Tensor) -> tuple[tf.Tensor, Marks]:
    """A tag without a partner is text, unless it is a block's, or first or last in its line."""
    parts = isolate(texts, _MARK)
    own = parts.values
    names = tf.strings.lower(tf.strings.regex_replace(own, f"(?s)^(?:</?({_NAME}))?.*", r"\1"))
    steps = tf.cast(matches(own, _OPENING), tf.int32) - tf.cast(matches(own, _CLOSING), tf.int32)
    partners = _nested_partners(row_of_each(parts), names, steps)

    # An element that is not to be translated becomes one mark, in the place of its first tag.
    places = tf.range(tf.size(own))
    begins = (steps > 0) & (partners >= 0) & matches(own, _NOT_TRANSLATED)
    ends = (steps < 0) & (partners >= 0) & tf.gather(begins, tf.maximum(partners, 0))
    is_inside = tf.cumsum(tf.cast(begins, tf.int32) - tf.cast(ends, tf.int32), exclusive=True) > 0
    firsts = tf.gather(places[~is_inside], tf.cumsum(tf.cast(~is_inside, tf.int32)) - 1)
    own = tf.strings.unsorted_segment_join(own, firsts, tf.size(own))
    is_whole = begins & ~is_inside
    steps = tf.where(begins | is_inside, 0, steps)
    partners = tf.where(begins | is_inside, -1, partners)

    is_tag = (steps != 0) | matches(own, _EMPTY)
    at_edge = matches(neighbours(parts, -1), rf"(?:.*[{LINE_BREAK}][\t ]*)?")
    at_edge |= matches(neighbours(parts, 1), rf"(?:[\t ]*[{LINE_BREAK}].*)?")
    at_edge |= matches(neighbours(parts, -1), r"[\t ]+") & (neighbours(parts, -2) == "")
    is_void = matches(own, _EMPTY) | (steps > 0) & matches(names, _VOID_NAMES)
    breaks = is_tag & (matches(names, BLOCK_NAMES) | at_edge & (partners < 0) & ~is_void)
    breaks |= matches(own, _FENCED) | is_whole & matches(names, BLOCK_NAMES)
    is_placeholder = matches(own, _PLACEHOLDER) | entities.is_unknown(own) | is_whole & ~breaks

    kinds = tf.where(is_void | breaks | matches(own, EMOJI), POINT, "")
    kinds = tf.where(partners >= 0, tf.where(steps > 0, OPENS, CLOSES), kinds)
    kinds = tf.where(is_placeholder, PLACEHOLDER, kinds)
    is_mark = kinds != ""
    signed = tf.where(breaks, BREAKS, tf.where(is_mark, kinds, own))
    is_label = tf.gather(matches(as_texts(parts.with_values(signed)), _LABELS), row_of_each(parts))
    is_label &= partners >= 0
    kinds, signed = tf.where(is_label, POINT, kinds), tf.where(is_label, BREAKS, signed)
    own, signed = _with_brackets_left(own, signed)
    numbers = tf.cumsum(tf.cast(is_mark, tf.int32), exclusive=True)
    partners = tf.gather(numbers, tf.maximum(partners, 0))
    marks = Marks(own[is_mark], kinds[is_mark], partners[is_mark])
    return as_texts(parts.with_values(signed)), marks


def _nested_partners(rows: tf.Tensor, names: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Tags pair up by name. Two pairs that overlap without nesting are given up."""
    by_name = _partners(tf.strings.as_string(rows) + " " + names, steps)
    as_brackets = _partners(rows, tf.where(by_name >= 0, steps, 0))
    return tf.where(by_name == as_brackets, by_name, -1)


def _partners(groups: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """In each group, the bracket that matches each (+1 opens, -1 closes), or -1.

    Sorted by depth, a bracket that opens stands just before the one that closes it.
    """
    groups, places = tf.unique(groups)[1], tf.cast(tf.where(steps != 0)[:, 0], tf.int32)
    places = tf.gather(places, tf.argsort(tf.gather(groups, places), stable=True))
    depths = tf.cumsum(tf.gather(steps, places)) - tf.minimum(tf.gather(steps, places), 0)
    order = tf.argsort(depths, stable=True)
    places, depths = tf.gather(places, order), tf.gather(depths, order)
    own, group = tf.gather(steps, places), tf.gather(groups, places)
    match = (own[:-1] > own[1:]) & (group[:-1] == group[1:]) & (depths[:-1] == depths[1:])
    opening, closing = places[:-1][match], places[1:][match]
    both, others = tf.concat([opening, closing], 0), tf.concat([closing, opening], 0)
    return tf.tensor_scatter_nd_update(0 * steps - 1, both[:, None], others)


def count_marks(texts: tf.Tensor) -> tf.Tensor:
    signs = tf.strings.regex_replace(texts, f"[^{SIGNS}]+", "")
    return tf.strings.length(signs, "UTF8_CHAR")


def marks_at(parts: tf.RaggedTensor, firsts: tf.Tensor, marks: Marks) -> tuple[tf.Tensor, Marks]:
    """For each part, the index of its mark, and that mark. What is no sign gets -1 and blanks.

    `firsts` has the index of each row's first mark.
    """
    is_sign = matches(parts.values, f"[{SIGNS}]")
    numbers = tf.gather(firsts, row_of_each(parts)) + counted_in_rows(parts, is_sign)
    numbers = tf.where(is_sign, numbers, -1)
    padded = (tf.concat([tf.zeros([1], each.dtype), each], axis=0) for each in marks)
    return numbers, Marks(*(tf.gather(each, numbers + 1) for each in padded))


def unmasked(texts: tf.Tensor, firsts: tf.Tensor, marks: Marks) -> tf.Tensor:
    parts = isolate(texts, f"[{SIGNS}]")
    numbers, own = marks_at(parts, firsts, marks)
    return as_texts(parts.with_values(tf.where(numbers >= 0, own.texts, parts.values)))
