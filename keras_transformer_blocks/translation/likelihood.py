"""The probability that a translator gives a target."""

from typing import Any, NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.models.generation import default_limits
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.text.framing import tokenize_sentences
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import repair_utf8, stripped
from keras_transformer_blocks.translation import context
from keras_transformer_blocks.translation.engine import Engine
from keras_transformer_blocks.translation.paragraphs import with_language_apart


class Likelihood(NamedTuple):
    score: tf.Tensor
    lengths: tf.Tensor  # the tokens that it counts
    truncated: tf.Tensor


def likelihood(
    engine: Engine, source: tf.Tensor, target: tf.Tensor, previous: context.Previous | None = None
) -> Likelihood:
    model, tokenizer = engine.model, engine.target_tokenizer
    source_ids, source_was_cut = engine.source_ids(source)
    # Long enough for whatever `predict` writes by default.
    longest = default_limits(model, engine.max_length)
    longest = min(longest, model.position_limit or longest)
    labels, target_was_cut = tokenize_sentences(tokenizer, target, longest)
    blank = source_ids.row_lengths() + labels.row_lengths() == 2 * engine.tokenizer.frame_size

    skipped: Any = 0 * lengths_of(labels)
    if previous is not None:
        room = engine.longest_window - lengths_of(source_ids)
        rooms = (room, tf.minimum(room, longest - lengths_of(labels)))
        _, sources = with_language_apart(repair_utf8(previous.sources))
        previous = context.Previous(sources, repair_utf8(previous.targets))
        earlier, before = context.joined(previous, engine.tokenizers, rooms)
        tags, rest = with_language_apart(stripped(repair_utf8(source)))
        source_ids, _ = engine.source_ids(tags + earlier + rest)
        labels, _ = tokenize_sentences(tokenizer, before + stripped(repair_utf8(target)), longest)
        written = context.written_ids(tokenizer, before, tokenizer.ids_before)
        skipped = tf.where(before == "", 0, lengths_of(written))

    starts = tf.fill([labels.nrows(), 1], model.start_id)
    target_ids = tf.concat([starts, labels[:, :-1]], axis=1)
    pair = (source_ids.to_tensor(model.padding_id), target_ids.to_tensor(model.padding_id))
    losses, _ = engine.bridge.losses(model, pair, labels.to_tensor(model.padding_id))
    columns = tf.range(tf.shape(losses)[1])
    counts = (skipped[:, None] <= columns) & (columns < lengths_of(labels)[:, None])
    totals = tf.where(blank, 0.0, finite(-tf.reduce_sum(tf.where(counts, losses, 0.0), axis=1)))
    return Likelihood(totals, lengths_of(labels) - skipped, source_was_cut | target_was_cut)
