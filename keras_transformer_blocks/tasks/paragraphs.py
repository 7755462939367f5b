"""Translating rows of several sentences: split, translate in batches, and join."""

from collections.abc import Callable

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.serving.requests import finite, rows_at_once
from keras_transformer_blocks.tasks.task import Outputs
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.sentences import split_sentences
from keras_transformer_blocks.text.strings import SPACE, repair_utf8, stripped

# Of one row, which must not hold up a shared batch without end.
MOST_SENTENCES, MOST_BYTES = 1000, 500_000
_LANGUAGE_TAG = rf">>\w+<<[{SPACE}]*"  # how OPUS-MT is told the target language
_NEEDLESS_SPACE = rf"^[{SPACE}]+$|^[\t\p{{Zs}}]+|[\t\p{{Zs}}]+$"  # outer line breaks stay

# To `text`, `score` and `truncated`, from sentences, the row of each, and that row's count of them
Translate = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Outputs]


def by_sentence(translate: Translate, beams: int, texts: tf.Tensor, wanted: tf.Tensor) -> Outputs:
    """Translate the `wanted` rows sentence by sentence, and the others line by line."""
    is_part = tf.strings.length(texts) > MOST_BYTES
    texts = repair_utf8(tf.strings.substr(texts, 0, MOST_BYTES))
    texts = tf.strings.regex_replace(texts, _NEEDLESS_SPACE, "")
    tags = tf.strings.regex_replace(texts, f"(?s)^({_LANGUAGE_TAG})?.*", r"\1")
    found = split_sentences(tf.strings.regex_replace(texts, f"^{_LANGUAGE_TAG}", ""), wanted)
    sentences = found[:, :MOST_SENTENCES]

    rows = sentences.value_rowids()
    has_text = stripped(sentences.values) != ""
    tagged = tf.where(has_text, tf.gather(tags, rows) + sentences.values, "")
    results = in_batches(translate, beams, tagged, rows, tf.gather(lengths_of(sentences), rows))
    texts = sentences.with_values(results["text"] + _gaps(sentences))
    truncated = tf.reduce_any(sentences.with_values(results["truncated"]), axis=1)
    return {
        "text": tf.strings.reduce_join(texts, axis=1),
        "score": finite(tf.reduce_sum(sentences.with_values(results["score"]), axis=1)),
        "truncated": truncated | is_part | (found.row_lengths() > MOST_SENTENCES),
    }


def _gaps(sentences: tf.RaggedTensor) -> tf.Tensor:
    """The white space after each. Where the source needs none between two, the target may."""
    gaps = tf.strings.regex_replace(sentences.values, f"(?s)^.*[^{SPACE}]", "")
    ends = tf.gather(sentences.row_limits(), sentences.value_rowids())
    is_last = tf.range(tf.size(gaps, tf.int64)) + 1 == ends
    return tf.where((gaps == "") & ~is_last, " ", gaps)


def in_batches(
    translate: Translate, beams: int, sentences: tf.Tensor, *columns: tf.Tensor
) -> Outputs:
    """`translate`, on batches of like length. The results keep the sentences' order."""
    order = tf.argsort(tf.strings.length(sentences), stable=True)

    def add_batch(done: Outputs) -> list[Outputs]:
        batch = order[tf.size(done["text"]) :][: rows_at_once(beams)]
        new = translate(*(tf.gather(each, batch) for each in (sentences, *columns)))
        return [{name: tf.concat([done[name], new[name]], axis=0) for name in done}]

    kinds = {"text": tf.string, "score": tf.float32, "truncated": tf.bool}
    nothing = {name: tf.constant([], dtype) for name, dtype in kinds.items()}
    shapes = [dict.fromkeys(kinds, tf.TensorShape([None]))]
    (done,) = tf.while_loop(
        lambda done: tf.size(done["text"]) < tf.size(order), add_batch, [nothing], shapes
    )
    return {name: tf.gather(each, tf.math.invert_permutation(order)) for name, each in done.items()}
