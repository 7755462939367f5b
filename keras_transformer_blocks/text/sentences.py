"""Splitting text into sentences, by rules that run inside a graph.

The rules prefer a missed boundary, which costs a translator little, to a false one.
"""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.ragged import as_texts, row_of_each
from keras_transformer_blocks.text.strings import LINE_BREAK, SPACE, isolate

# Those that often stand before a capital or a number, in the main European languages.
_ABBREVIATIONS = """
    Abb Abs ABl Adm Anm Apr Art Aug Av Ave Bd Capt Cdr Ch Chap Co Col Corp Cpl Dec Dept Dez Dipl
    Dott Dr Dra Eq Feb Fig Figs Fr Frl Ft Gen Gov Hon Hr Inc Ing Jan Jr Jul Jun Kap Lt Ltd Mag Maj
    Mio Mlle MM Mme Mr Mrd Mrs Ms Mt No Nos Nov Nr Oct Okt Ph Pres Prof Rep Rev Sec Sen Sep Sept
    Sgt Sig Sr Sra Srta St Ste Str Tab Tel Vol al approx bspw bzw ca cf dhr eq etc evtl fig ggf
    inkl mevr nr para pp sog usw vgl viz vol vs ул им см стр
"""
_WIDE_STOPS = "。！？"  # no space follows these
# French sets its quotation marks, and any language the dash of a dialogue, apart from the words.
_GAP = r"[ \xA0\x{202F}]"
_APART = f"(?:[«—–-]{_GAP})?"
_OPENING = _APART + r"""[\p{Ps}\p{Pi}\p{Pf}"'¿¡]*"""
_CLOSING = r"""[\p{Pe}\p{Pi}\p{Pf}"']*""" + f"(?:{_GAP}»)?"
_SPACES = f"[{SPACE}]*"
_LETTER = f"[^{SPACE}{_WIDE_STOPS}]"
_WORD = (
    f"{_LETTER}*[{_WIDE_STOPS}]+[」』）”’]*{_SPACES}"
    f"|{_APART}{_LETTER}+(?:{_GAP}»(?:[{SPACE}]+|$)|{_SPACES})"
)
_ENDS_LINE = f"(?s).*[{LINE_BREAK}].*"
_SURELY_ENDS = f"(?s).*[{_WIDE_STOPS}].*"
_MAY_END = f".*[.!?…؟।]{_CLOSING}{_SPACES}"
# An initial, "e.g.", an ordinal as German writes it, or a word from the list.
_SHORTENED = rf"{_OPENING}(\pL|(\pL\pL?\.)+\pL|\d\d?|{'|'.join(_ABBREVIATIONS.split())})\.{_SPACES}"
_BEGINS = rf"(?s){_OPENING}[\p{{Lu}}\p{{Lt}}\p{{Lo}}\pN].*"


def split_sentences(texts: tf.Tensor, within_lines: tf.Tensor) -> tf.RaggedTensor:
    """Valid UTF-8 `(batch,)` to `(batch, None)`. Joined again, a row's parts give its text.

    A row for which `within_lines` is false is split at its line breaks only.
    """
    words = isolate(texts, _WORD)  # each with the white space after it
    rows, matches = row_of_each(words), tf.strings.regex_full_match
    has_capitals = tf.gather(matches(texts, r"(?s).*\p{Lu}.*"), rows)
    next_begins = tf.roll(matches(words.values, _BEGINS), -1, axis=0) | ~has_capitals
    ends = matches(words.values, _MAY_END) & ~matches(words.values, _SHORTENED) & next_begins
    ends = (ends | matches(words.values, _SURELY_ENDS)) & tf.gather(within_lines, rows)
    ends |= matches(words.values, _ENDS_LINE) | (rows != tf.concat([rows, [-1]], axis=0)[1:])

    splits = tf.concat([[0], tf.where(ends)[:, 0] + 1], axis=0)
    sentences = tf.RaggedTensor.from_row_splits(words.values, splits)
    return tf.RaggedTensor.from_value_rowids(as_texts(sentences), rows[ends], words.nrows())
