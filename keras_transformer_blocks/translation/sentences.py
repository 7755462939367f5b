"""Splitting text into sentences, by rules that run inside a graph.

The rules prefer a missed boundary, which costs a translator little, to a false one.
"""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts, neighbours, row_of_each
from keras_transformer_blocks.text.strings import LINE_BREAK, SPACE, isolate, matches, without
from keras_transformer_blocks.translation.characters import (
    BLOCK_NAMES,
    BREAKS,
    CLOSES,
    EMOJI,
    ENTITY,
    OPENS,
    PLACEHOLDER,
    POINT,
    SURE_STOPS,
)

# Those that often stand before a capital or a number, in the main European languages.
ABBREVIATIONS = """
    Abb Abs ABl Adm Anm Apr Art Aug Av Ave Bd Capt Cdr Ch Chap Co Col Corp Cpl Dec Dept Dez Dipl
    Dott Dr Dra Eq Feb Fig Figs Fr Frl Ft Gen Gov Hon Hr Inc Ing Jan Jr Jul Jun Kap Lt Ltd Mag Maj
    Mio Mlle MM Mme Mr Mrd Mrs Ms Mt No Nos Nov Nr Oct Okt Ph Pres Prof Rep Rev Sec Sen Sep Sept
    Sgt Sig Sr Sra Srta St Ste Str Tab Tel Vol al approx bspw bzw ca cf dhr eq etc evtl fig ggf
    inkl mevr nr para pp sog usw vgl viz vol vs ул им см стр
"""
# Words that are no names, so that with a capital they begin a sentence even after "etc." or "25."
_FIRST_WORDS = """
    And But He Her His How However If It She That The Their There These They This We What When Why
    You Aber Das Der Die Er Es Ich Wir Elle Il Ils Je Mais Nous Pero
"""
_SPACE = f"(?:[{SPACE}]|&nbsp;)"
# French sets its quotation marks, and any language the dash of a dialogue, apart from the words.
_GAP = r"[ \xA0\x{202F}]"
_BLOCK = f"(?:{BREAKS}|(?i:</?(?:{BLOCK_NAMES})(?:[ /][^<>]*)?>))"
_NUMBER = r"\[?\d{1,3}\]?"
_FOOTNOTE = (
    rf"(?:\[\^?[\w,– ]{{1,20}}\]|[¹²³⁰⁴-⁹†‡]|<sup>{_NUMBER}</sup>|{OPENS}+{_NUMBER}{CLOSES}+)"
)
_CLOSING = rf"""(?:[\p{{Pe}}\p{{Pf}}"'*_]|{ENTITY})"""
_AFTER = rf"{_FOOTNOTE}|[\t\p{{Zs}}]*(?:{EMOJI}|\[\d{{1,3}}\]|</\w+>|[{CLOSES}{POINT}])"
_STOP = f"[.!?…{SURE_STOPS}]"
_END = (
    rf"(?:[.!?…]+(?:{_CLOSING}|\p{{Pi}}|{_AFTER})*|[{SURE_STOPS}]{_STOP}*(?:{_CLOSING}|{_AFTER})*"
    f"|[{LINE_BREAK}]|{_BLOCK})(?:{_GAP}»(?:{_SPACE}|$))?(?:{_SPACE}|{_BLOCK})*"
)
_OPENING = (
    rf"""(?:[«—–•-]{_GAP}|[\p{{Ps}}\p{{Pi}}\p{{Pf}}"'¿¡*_`{OPENS}{POINT}]|{ENTITY}|<\w[^<>]*>)*"""
)
_BEGINS = rf"{_OPENING}[\p{{Lu}}\p{{Lt}}\p{{Lo}}\pN{PLACEHOLDER}].*"
_SURELY_BEGINS = rf"{_OPENING}(?:{'|'.join(_FIRST_WORDS.split())})[ ,'’].*"
# An initial, "e.g.", an ordinal as German writes it, or a word from the list.
_SHORT = rf"{_OPENING}(?:\pL|(?:\pL\pL?\.)+\pL|\d\d?|{'|'.join(ABBREVIATIONS.split())})"
_QUOTING = "(?:と|って|など|[をのがはに]).*"  # Japanese goes on so after a quotation

_EDGE = f"(?:{_SPACE}|{_BLOCK}|{EMOJI}|{POINT})"
_INLINE = f"[{OPENS}{CLOSES}]"
_LEAD = f"^(?:{_INLINE}*{_EDGE})+"
_TRAIL = f"(?:({_STOP}{_CLOSING}*)(?:{_FOOTNOTE}|{_EDGE}|{_INLINE})+|(?:{_EDGE}{_INLINE}*)+)$"

_WRAP = r"[ \t]*\r?\n[ \t]*"
_FULL_LINE = 55  # characters. Verse, headings and the items of a list are mostly shorter.
_GOES_ON = rf"(?:a|an|and|at|by|for|from|of|or|the|to|with|(?:{'|'.join(ABBREVIATIONS.split())})\.)"


def unwrapped(texts: tf.Tensor) -> tf.Tensor:
    """Put a space for each line break inside a sentence. Lists, verse and headings keep theirs."""
    parts = isolate(texts, f"(?:{_WRAP})+")
    before, after = neighbours(parts, -1), neighbours(parts, 1)
    is_full = tf.strings.length(before, "UTF8_CHAR") >= _FULL_LINE
    is_lower = matches(after, rf"{_OPENING}\p{{Ll}}.*")
    needs_more = matches(before, f".* {_GOES_ON}")

    is_open = matches(before, rf"[^#|].*[\pL\pN,;%{PLACEHOLDER}{CLOSES}]{_CLOSING}*")
    is_open &= is_full | is_lower & matches(before, ".* .*[^,;]")
    may_wrap = matches(parts.values, _WRAP) & (is_open | needs_more)
    may_wrap &= matches(after, rf"{_OPENING}[\pL\pN{PLACEHOLDER}].*")
    is_item = matches(after, r"(?:[•–—*-]|\(?(?:\d+|\pL|[ivx]+)[.)])\s.*")
    may_wrap &= ~is_item & ~matches(after, _SURELY_BEGINS)

    # Unlike a list's items, wrapped lines lead to the end of a sentence.
    runs = tf.cumsum(tf.cast(matches(parts.values, r"\s+") & ~may_wrap, tf.int64))
    runs += row_of_each(parts)
    has_stop = may_wrap & matches(after, rf".*(?:{_STOP}[^\pL\pN].*|{_STOP}|:)")
    places = tf.range(tf.size(runs))
    last_stops = tf.gather(tf.math.segment_max(tf.where(has_stop, places, -1), runs), runs)
    wraps = may_wrap & ((places <= last_stops) | is_full & is_lower)
    return as_texts(parts.with_values(tf.where(wraps, " ", parts.values)))


def split_sentences(texts: tf.Tensor, within_lines: tf.Tensor) -> tf.RaggedTensor:
    """Valid UTF-8 `(batch,)` to `(batch, None)`. Joined again, a row's parts give its text.

    A row for which `within_lines` is false is split at its line breaks only.
    """
    parts = isolate(texts, _END)  # what may end a sentence, and the stretches between
    rows, own, after = row_of_each(parts), parts.values, neighbours(parts, 1)
    before = tf.strings.join([neighbours(parts, step) for step in (-3, -2, -1)])

    has_capitals = tf.gather(matches(texts, r".*\p{Lu}.*"), rows)
    is_short = matches(own, rf"\.[{SPACE}]*") & matches(before, f"(?:.*[{SPACE}])?{_SHORT}")
    is_short &= ~(matches(after, _SURELY_BEGINS) & matches(before, rf".*[\pL\pN,] {_SHORT}"))
    may_end = matches(own, f"[.!?…].*{_SPACE}.*") & ~is_short
    may_end &= matches(after, _BEGINS) | ~has_capitals

    goes_on = matches(after, "[,;:，、；：].*") | matches(own, ".*[」』）]") & matches(
        after, _QUOTING
    )
    goes_on |= (own == "．") & matches(after, r"\pN.*") & matches(before, r".*\pN")
    ends = may_end | matches(own, f"[{SURE_STOPS}].*") & ~goes_on | matches(own, f".*{_BLOCK}.*")
    ends &= tf.gather(within_lines, rows)
    ends |= matches(own, f".*[{LINE_BREAK}{BREAKS}].*") | (after == "")

    splits = tf.concat([[0], tf.where(ends)[:, 0] + 1], axis=0)
    sentences = tf.RaggedTensor.from_row_splits(own, splits)
    return tf.RaggedTensor.from_value_rowids(as_texts(sentences), rows[ends], parts.nrows())


def count_ends(texts: tf.Tensor) -> tf.Tensor:
    """A quick estimate of each text's sentences, in which an abbreviation ends one too."""
    texts = without(texts, r"\x00|[.!?…]+[\pL\pN]")
    ended = tf.strings.regex_replace(texts + "\n", _END, "\0")
    return tf.strings.length(ended) - tf.strings.length(without(ended, r"\x00"))


def with_edges_apart(sentences: tf.Tensor, only_spaces: bool) -> tuple[tf.Tensor, ...]:
    """What stands before each one's words, those, and what follows: emoji, footnotes and tags."""
    spaces = f"[{SPACE}{BREAKS}]+"
    rest = without(sentences, f"^{spaces}" if only_spaces else _LEAD)
    cores = tf.strings.regex_replace(rest, f"(){spaces}$" if only_spaces else _TRAIL, r"\1")
    whole, inner, size = map(tf.strings.length, (sentences, rest, cores))
    leads = tf.strings.substr(sentences, 0 * whole, whole - inner)
    return leads, cores, tf.strings.substr(rest, size, inner - size)
