"""From a translator's rows to their sentences, and from the sentences' results back to rows."""

from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.serving import limits
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.text.ragged import (
    as_texts,
    neighbours,
    row_of_each,
    rows_joined,
    sums,
    where_true,
)
from keras_transformer_blocks.text.strings import (
    SPACE,
    isolate,
    matches,
    repair_utf8,
    stripped,
    without,
)
from keras_transformer_blocks.translation import markup
from keras_transformer_blocks.translation.characters import SIGNS, SURE_STOPS
from keras_transformer_blocks.translation.engine import Engine
from keras_transformer_blocks.translation.results import (
    DIVIDED,
    LONG_TEXT,
    NO_SCORE,
    Results,
    flagged,
)
from keras_transformer_blocks.translation.sentences import (
    count_ends,
    split_sentences,
    unwrapped,
    with_edges_apart,
)

# Of one row of an export, which must not hold up a shared batch without end.
MOST_SENTENCES, MOST_BYTES = 1000, 500_000
# Of a sentence that does not fit, in bytes and in characters. A longer one is no prose, and is cut.
_LONGEST_TO_DIVIDE, _LONGEST_PART = 20_000, 200
_LANGUAGE_TAG = rf">>\w+<<[{SPACE}]*"  # how OPUS-MT is told the target language
_NEEDLESS_SPACE = rf"^[{SPACE}]+$|^[\t\p{{Zs}}]+|[\t\p{{Zs}}]+$"  # outer line breaks stay


def _beginnings(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(texts, 0, MOST_BYTES)


WORK: limits.Work = {
    limits.BYTES: lambda rows: tf.minimum(tf.strings.length(rows["text"]), MOST_BYTES),
    limits.SENTENCES: lambda rows: tf.minimum(
        count_ends(_beginnings(rows["text"])), MOST_SENTENCES
    ),
}


class Sentences(NamedTuple):
    """Those of all rows, in their order. The fields from `tags` on have one value for each."""

    rows: tf.RaggedTensor  # the words of each, with a sign for each mark
    reasons: tf.Tensor  # for each row, whether it or one of its sentences is past a limit
    marks: tuple[tf.Tensor, markup.Marks] | None  # the first that each has, and all
    has_markup: bool  # Without it, the only marks are those to be copied.
    tags: tf.Tensor  # of its language
    leads: tf.Tensor  # what stands before its words, as it was given
    originals: tf.Tensor
    trails: tf.Tensor


def sentences_in(
    texts: tf.Tensor,
    within_lines: "tf.Tensor | None",
    engine: Engine,
    *,
    has_markup: bool,
    is_served: bool,
) -> Sentences:
    """Rows that are not split `within_lines` are at their line breaks. With None, no row is.

    For a model that translates, placeholders, addresses and code become marks even without markup.
    """
    # Whether emoji and footnote marks at a sentence's ends count among its words
    keeps_symbols = engine.profile.symbols or within_lines is None
    is_part = (tf.strings.length(texts) > MOST_BYTES) & is_served
    texts = repair_utf8(_beginnings(texts) if is_served else texts)
    if not has_markup:
        texts = stripped(texts) if within_lines is None else without(texts, _NEEDLESS_SPACE)
    tags, texts = with_language_apart(texts)
    marks = None
    if has_markup or engine.profile.translates:
        texts, marks = markup.masked(texts) if has_markup else markup.masked_in_plain_text(texts)
    if within_lines is None:
        found, was_divided = where_true(texts, texts != ""), tf.zeros_like(is_part)
    else:
        found, was_divided = _fitting(split_sentences(unwrapped(texts), within_lines), engine)

    most = MOST_SENTENCES if is_served else None
    kept = found[:, :most]
    leads, cores, trails = with_edges_apart(kept.values, keeps_symbols and not has_markup)
    originals, own_marks = cores, None
    if marks is not None:
        firsts = tf.cumsum(markup.count_marks(found.values), exclusive=True)
        firsts = found.with_values(firsts)[:, :most].values
        inner = firsts + markup.count_marks(leads)
        places = zip(
            (leads, cores, trails), (firsts, inner, inner + markup.count_marks(cores)), strict=True
        )
        leads, originals, trails = (markup.unmasked(*each, marks) for each in places)
        own_marks = (inner, marks)
    is_part |= found.row_lengths() > kept.row_lengths()
    tags = tf.gather(tags, row_of_each(kept))
    rows = kept.with_values(cores)
    reasons = tf.where(is_part, LONG_TEXT, tf.where(was_divided, DIVIDED, 0))
    return Sentences(rows, reasons, own_marks, has_markup, tags, leads, originals, trails)


def _fitting(sentences: tf.RaggedTensor, engine: Engine) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Each that is too long for the model in parts, and which rows have such a sentence."""
    own, sizes = sentences.values, tf.strings.length(sentences.values)
    may_not_fit = (sizes > engine.max_length // 2) & (sizes <= _LONGEST_TO_DIVIDE)
    _, is_long = engine.source_ids(without(tf.where(may_not_fit, own, ""), f"[{SIGNS}]"))
    some = f".{{1,{min(engine.max_length, _LONGEST_PART)}}}"
    parts = isolate(tf.where(is_long, own, ""), f"(?s){some}(?:[,;:] |[，、；]|$)|{some} |{some}")
    parts = tf.concat([where_true(own, ~is_long), parts], axis=1)
    return rows_joined(sentences, parts), sums(is_long, sentences) > 0


def with_language_apart(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    tags = tf.strings.regex_replace(texts, f"(?s)^({_LANGUAGE_TAG})?.*", r"\1")
    return tags, without(texts, f"^{_LANGUAGE_TAG}")


def as_rows(sentences: Sentences, results: Results, n_best: int | None) -> dict[str, tf.Tensor]:
    rows = sentences.rows
    # Where the source needs no space between two sentences, the target may.
    is_tight = (sentences.trails == "") & (rows.values != "") & (neighbours(rows, 1) != "")
    is_tight &= neighbours(rows.with_values(sentences.leads), 1) == ""
    is_tight &= ~matches(results.texts[:, 0], rf".*[{SURE_STOPS}]\p{{Pe}}*")
    trails = tf.where(is_tight, " ", sentences.trails)
    texts = sentences.leads[:, None] + results.texts + trails[:, None]

    worst = tf.math.unsorted_segment_max(results.reason, row_of_each(rows), rows.nrows())
    worst = tf.maximum(worst, sentences.reasons)
    outputs = {
        "text": as_texts(rows.with_values(texts[:, 0])),
        "score": finite(sums(results.score, rows)),
        **flagged(worst),
    }
    return outputs if n_best is None else outputs | _best(rows, texts, results.scores, n_best)


def _best(
    rows: tf.RaggedTensor, texts: tf.Tensor, scores: tf.Tensor, count: int
) -> dict[str, tf.Tensor]:
    """After a row's best come those that differ from it in one sentence, by what that costs."""
    width, own = texts.shape[1], row_of_each(rows)
    earlier = tf.range(width) < tf.range(width)[:, None]
    repeats = tf.reduce_any((texts[:, :, None] == texts[:, None]) & earlier, axis=2)
    is_other = (tf.range(width) > 0) & ~repeats & (scores > NO_SCORE)
    changes = tf.where(is_other, scores - scores[:, :1], NO_SCORE)
    by_row = tf.RaggedTensor.from_row_splits(tf.reshape(changes, [-1]), rows.row_splits * width)
    by_row = tf.pad(by_row.to_tensor(NO_SCORE), [[0, 0], [0, count]], constant_values=NO_SCORE)
    changes, places = tf.math.top_k(by_row, count - 1)

    numbers = tf.range(tf.size(own)) - tf.cast(tf.gather(rows.row_splits, own), tf.int32)
    places = tf.gather(places, own)
    choices = tf.pad(
        tf.where(places // width == numbers[:, None], places % width, 0), [[0, 0], [1, 0]]
    )
    chosen = tf.gather(texts, choices, batch_dims=1)
    candidates = tf.strings.unsorted_segment_join(chosen, own, rows.nrows())
    changes = tf.pad(changes, [[0, 0], [1, 0]])
    totals = finite(sums(scores[:, 0], rows)[:, None] + changes)
    exists = tf.ensure_shape(changes > NO_SCORE, [None, count])
    return {
        "candidates": tf.where(exists, candidates, ""),
        "scores": tf.where(exists, totals, NO_SCORE),
    }
