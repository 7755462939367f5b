"""From a model's translation of one sentence to the text that its user asked for."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import isolate
from keras_transformer_blocks.translation import alignment, entities
from keras_transformer_blocks.translation.characters import BETWEEN_WORDS
from keras_transformer_blocks.translation.draft import Draft
from keras_transformer_blocks.translation.marked import Parts
from keras_transformer_blocks.translation.placing_tags import with_tags
from keras_transformer_blocks.translation.placing_words import with_placeholders, with_words


class Restored(NamedTuple):
    text: tf.Tensor
    plain: tf.Tensor  # with its terms, but as a model would read it
    lacked_term: tf.Tensor  # which was then put in by alignment
    dropped_word: tf.Tensor  # by that


def restored(
    translation: tf.Tensor,
    source: Parts,
    read: tf.Tensor,
    attention: alignment.Attention,
    marked: "tf.Tensor | None",
) -> Restored:
    """`read` are the parts as the model got them. `marked` is the sentence, if it is markup."""
    return _traced(marked is not None)(
        translation, source, read, attention, "" if marked is None else marked
    )


@functools.cache
def _traced(is_markup: bool) -> Callable[..., Restored]:
    """Once for all sentences. Op by op, one would take longer than its translation."""
    text, texts = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)
    numbers = tf.TensorSpec([None], tf.int32)
    attention = alignment.Attention(tf.TensorSpec([None] * 3), texts, texts, text)
    specs = [text, Parts(texts, texts, texts, texts, numbers, numbers), texts, attention, text]
    return tf.function(functools.partial(_restored, is_markup), specs, autograph=False)


def _restored(
    is_markup: bool,
    translation: tf.Tensor,
    source: Parts,
    read: tf.Tensor,
    attention: alignment.Attention,
    marked: tf.Tensor,
) -> Restored:
    def aligned(words: tf.Tensor) -> Draft:
        return Draft(words, alignment.shares(attention, read, words), tf.zeros_like(words, tf.bool))

    draft = aligned(isolate(translation[None], BETWEEN_WORDS).values)
    draft, *flags = with_words(draft, source, aligned(attention.target_pieces), is_markup)
    plain = tf.strings.reduce_join(draft.words)
    if not is_markup:
        return Restored(plain, plain, *flags)
    words = with_placeholders(entities.escaped(draft.words, marked), source)
    return Restored(with_tags(draft._replace(words=words), source), plain, *flags)
