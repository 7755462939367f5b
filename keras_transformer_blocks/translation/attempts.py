"""One attempt at some sentences: search, and restore what the model did not see."""

from collections.abc import Mapping
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.text.framing import truncate_text
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.ragged import as_texts, lengths_of, row_of_each, sums
from keras_transformer_blocks.text.strings import matches, stripped, without_broken_end
from keras_transformer_blocks.translation import capitals, entities, judging, results, stand_ins
from keras_transformer_blocks.translation.batches import Attempt
from keras_transformer_blocks.translation.context import Previous, as_sentences
from keras_transformer_blocks.translation.draft import for_each
from keras_transformer_blocks.translation.engine import Engine, Found
from keras_transformer_blocks.translation.likelihood import likelihood
from keras_transformer_blocks.translation.marked import as_parts
from keras_transformer_blocks.translation.markup import count_marks
from keras_transformer_blocks.translation.paragraphs import Sentences
from keras_transformer_blocks.translation.restoring import Restored, restored
from keras_transformer_blocks.translation.results import NO_SCORE, Results
from keras_transformer_blocks.translation.terms import Glossary
from keras_transformer_blocks.translation.unknown import carried_over

MOST_MARKS = 200  # and terms, in one sentence
_DROPPED_WORD = 1.0  # nats a token. A model finds a text that lacks a word likely enough.
# Times the loss of an attempt whose source had the terms' translations. They can confuse a model,
# and the stray words that it then adds lower its mean loss, by diluting that of an unlikely term.
_SWITCHED_HANDICAP = 1.3
_PARTS_A_TOKEN = 8  # More cannot be read. Aligning them would take gigabytes.


class Attempts:
    """For the sentences of one request. Of the search's `options`, a tensor is by row."""

    def __init__(
        self,
        engine: Engine,
        sentences: Sentences,
        glossary: Glossary | None,
        options: Mapping[str, Any],
    ) -> None:
        self._engine, self._sentences, self._options = engine, sentences, options
        self._has_terms, self._rows = glossary is not None, row_of_each(sentences.rows)
        cores = sentences.rows.values
        marks = sentences.marks if sentences.has_markup else None
        self._copies = sentences.marks is not None and not sentences.has_markup
        sources = switched = stand_ins.with_stand_ins(cores) if self._copies else cores
        self._marked, self._marks = None, tf.zeros_like(cores, tf.int32)
        self._copied = count_marks(cores) if self._copies else self._marks
        is_too_much = self._copied > MOST_MARKS
        if marks is not None or glossary is not None:
            rows, parts = self._marked = as_parts(sources, marks, glossary)
            sources, switched = (as_texts(rows.with_values(each)) for each in parts[1:3])
            self._marks = sums(parts.kinds != "", rows)
            is_too_long = lengths_of(rows) > _PARTS_A_TOKEN * engine.max_length
            is_too_much |= is_too_long | (self._marks > MOST_MARKS)

        visible = entities.decoded(cores) if sentences.has_markup else cores
        has_words = judging.is_translatable(engine, visible)
        is_too_much &= has_words
        sources = tf.where(has_words & ~is_too_much, stripped(sources), "")
        self._in_capitals = capitals.are_to_lower(engine, sources) & engine.profile.translates
        self.sources = tf.where(self._in_capitals, capitals.lowered(sources), sources)
        # A second attempt reads the terms' translations, or else the marks as they were given.
        self._switched = sentences.originals
        if self._marked is not None:
            self._switched = tf.where(self._in_capitals, capitals.lowered(switched), switched)
        reasons = tf.where(is_too_much, results.TOO_MUCH_MARKUP, 0)
        self.start = Results.unchanged(sentences.originals, options["n_best"], reasons)

    def __call__(self, batch: tf.Tensor, previous: Previous | None, switched: tf.Tensor) -> Attempt:
        engine, rows = self._engine, tf.gather(self._rows, batch)
        own = {
            name: tf.gather(v, rows) if tf.is_tensor(v) else v for name, v in self._options.items()
        }
        tags, plain = tf.gather(self._sentences.tags, batch), tf.gather(self.sources, batch)
        sources = tf.where(switched, stripped(tf.gather(self._switched, batch)), plain)
        counts = tf.gather(lengths_of(self._sentences.rows), rows)
        found = engine.search(tags, sources, previous, counts, **own)

        texts, is_lost = self._texts(sources, found)
        if previous is not None and not engine.learned_context:
            texts = tf.where(found.had_context[:, None], as_sentences(texts, sources), texts)

        has_broken_link = tf.zeros_like(is_lost)
        if self._sentences.marks is not None:
            texts, has_broken_link = stand_ins.with_links_closed(texts, sources)
        in_capitals = tf.gather(self._in_capitals, batch)
        cased = tf.where(in_capitals[:, None], tf.strings.upper(texts, "utf-8"), texts)

        final = Restored(cased, texts, *[tf.zeros_like(texts, tf.bool)] * 2)
        if self._marked is not None:
            final = self._restored(batch, switched, found, final)
        reason, strayed = judging.judged(engine, found, sources, final.plain[:, 0], is_lost)
        merit = tf.where(strayed, NO_SCORE, self._merits(tags + plain, previous, final, switched))
        tries_again, is_misplaced = final.lacked_term[:, 0], has_broken_link
        if self._copies:
            whole, lacked = self._put_back(batch, final.text)
            is_misplaced = lacked | has_broken_link
            if not self._has_terms:  # a model that learned from placeholders may copy only those
                is_right = _keep_marks(cased, sources, switched) & (reason == 0)
                merit = tf.where(switched, tf.where(is_right, 1.0, NO_SCORE), merit)
                whole = tf.where(switched[:, None], cased, whole)
                is_misplaced &= ~switched
                tries_again = is_misplaced & ~in_capitals
            final = final._replace(text=whole)
        reason = tf.maximum(reason, tf.where(is_misplaced, results.MISPLACED, 0))
        new = Results(
            tf.ensure_shape(final.text, [None, own["n_best"]]),
            finite(found.outputs["ranking_scores"]),
            final.plain[:, 0],
            finite(found.outputs["log_probabilities"][:, 0]),
            reason,
        )
        return Attempt(new, merit, strayed, tries_again)

    def _put_back(self, batch: tf.Tensor, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """(sentences, candidates) with their marks, and whether the best lacked a stand-in."""
        assert self._sentences.marks is not None
        (firsts, marks), shape = self._sentences.marks, tf.shape(texts)
        own = tf.gather(batch, tf.range(tf.size(texts)) // shape[1])
        firsts, counts = tf.gather(firsts, own), tf.gather(self._copied, own)
        texts, lacked = stand_ins.put_back(tf.reshape(texts, [-1]), firsts, counts, marks.texts)
        return tf.reshape(texts, shape), tf.reshape(lacked, shape)[:, 0]

    def _texts(self, sources: tf.Tensor, found: Found) -> tuple[tf.Tensor, tf.Tensor]:
        """(sentences, candidates), and whether the best lost a character of its source."""
        (tokenizer, target_tokenizer), ids = self._engine.tokenizers, found.outputs["ids"]
        texts = target_tokenizer.detokenize(ids)
        texts = tf.where(found.outputs["truncated"], without_broken_end(texts), texts)
        texts = tf.where(found.had_context[:, None], stripped(texts), texts)
        is_lost = tf.zeros_like(texts, tf.bool)
        if not (isinstance(tokenizer, ImportedTokenizer) and tokenizer.can_grow):
            return texts, is_lost[:, 0]

        def carry(row: tf.Tensor, column: tf.Tensor) -> Any:
            read, _ = truncate_text(tokenizer, sources[row][None], self._engine.max_length)
            return carried_over(tokenizer, read[0], target_tokenizer, ids[row, column])

        has_unknown = sums(found.source_ids.values == tokenizer.unknown_id, found.source_ids) > 0
        texts, is_lost = _replaced((texts, is_lost), has_unknown, carry)
        return texts, is_lost[:, 0]

    def _restored(
        self, batch: tf.Tensor, switched: tf.Tensor, found: Found, plain: Restored
    ) -> Restored:
        assert self._marked is not None
        (rows, parts), sentences = self._marked, self._sentences
        has_markup = sentences.has_markup

        def restore(row: tf.Tensor, column: tf.Tensor) -> Restored:
            index, length = batch[row], found.outputs["lengths"][row, column]
            first, last = rows.row_splits[index], rows.row_splits[index + 1]
            own = tf.nest.map_structure(lambda each: each[first:last], parts)
            ids = found.outputs["ids"][row, column, :length]
            attention = self._engine.attention(sentences.tags[index], found.source_ids[row], ids)
            read = tf.where(switched[row], own.switched, own.read)
            upper = tf.strings.upper(own.switched, "utf-8")
            own = own._replace(switched=tf.where(self._in_capitals[index], upper, own.switched))
            marked = sentences.rows.values[index] if has_markup else None
            return restored(plain.text[row, column], own, read, attention, marked)

        is_wanted = tf.gather(self._marks, batch) > 0
        if has_markup:  # to be escaped, or to lose a stand-in that came from the context
            is_wanted |= tf.reduce_any(matches(plain.text, r""".*(?:[&<>]|X\d).*"""), axis=1)
            is_wanted |= matches(tf.gather(sentences.rows.values, batch), ".*&.*")
        return _replaced(plain, is_wanted, restore)

    def _merits(
        self, sources: tf.Tensor, previous: Previous | None, final: Restored, switched: tf.Tensor
    ) -> tf.Tensor:
        """Where a term needs two attempts, how well each translates the source as it was given."""
        merits = tf.zeros_like(sources, tf.float32)
        if not self._has_terms:
            return merits
        rivals = tf.where(switched | final.lacked_term[:, 0])

        def scored() -> tf.Tensor:
            given = [sources, final.plain[:, 0], *([] if previous is None else [previous])]
            own = tf.nest.map_structure(lambda each: tf.gather_nd(each, rivals), given)
            found = likelihood(self._engine, *own)
            means = found.score / tf.cast(found.lengths, tf.float32)
            means *= tf.where(tf.gather_nd(switched, rivals), _SWITCHED_HANDICAP, 1.0)
            means -= tf.where(tf.gather_nd(final.dropped_word[:, 0], rivals), _DROPPED_WORD, 0.0)
            return tf.tensor_scatter_nd_update(merits, rivals, means)

        return tf.cond(tf.size(rivals) > 0, scored, lambda: merits)


def _keep_marks(texts: tf.Tensor, sources: tf.Tensor, is_asked: tf.Tensor) -> tf.Tensor:
    """Whether all of (sentences, candidates) have what is to be copied, in its source's order."""

    def compared() -> tf.Tensor:
        both = tf.concat([sources[:, None], texts], axis=1)
        copied = tf.reshape(stand_ins.copied_parts(tf.reshape(both, [-1])), tf.shape(both))
        return tf.reduce_all(copied == copied[:, :1], axis=1)

    return tf.cond(tf.reduce_any(is_asked), compared, lambda: is_asked)


def _replaced(values: Any, is_wanted: tf.Tensor, function: Any) -> Any:
    """A nest of (sentences, candidates), with `function(row, column)` in the wanted rows."""
    places = tf.where(is_wanted[:, None] & tf.ones_like(values[0], tf.bool))

    def replace(index: tf.Tensor, values: Any) -> Any:
        place = tf.cast(places[index], tf.int32)
        return tf.nest.map_structure(
            lambda old, new: tf.tensor_scatter_nd_update(old, [place], [new]),
            values,
            function(place[0], place[1]),
        )

    return for_each(tf.range(tf.shape(places)[0]), replace, values)
