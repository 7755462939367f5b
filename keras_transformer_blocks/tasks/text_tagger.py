"""Tagging: one label for each word."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.readers.conll import Sentence
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.models import TokenClassifier
from keras_transformer_blocks.models.classifiers import IGNORED_LABEL
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge, inputs, prediction, scores
from keras_transformer_blocks.tasks.base import Outputs
from keras_transformer_blocks.tasks.encoder_task import LIST_OPTIONS, with_lists
from keras_transformer_blocks.tasks.encoding import in_parts
from keras_transformer_blocks.tasks.labeling_task import LabelingTask, label_names
from keras_transformer_blocks.text import spans
from keras_transformer_blocks.text.ragged import row_of_each, rows_joined
from keras_transformer_blocks.text.strings import LINE_BREAK, SPACE, as_strings, stripped
from keras_transformer_blocks.text.windows import Reader, map_places
from keras_transformer_blocks.translation.sentences import split_sentences

_PASSAGE_LENGTH = 128  # Taggers learn from sentences, and miss many entities in long windows.
_OF_ENTITY = ("start", "end", "label", "score")


class TextTagger(LabelingTask):
    """Joins a `TokenClassifier`, a tokenizer and the names of the tags.

    Examples are `(words, labels)`, two lists of equal length. `predict` takes lists of words, or
    splits texts at white space. It gives a list with a label for each word; `predict_details`
    adds the `words`. A word's label is that of its first piece. `entities` takes running text.
    With `long_texts="cut"` only the first window is read, and `max_items` shortens the lists.

    Args:
        model: A `ktb.models.TokenClassifier` with the tokenizer's `vocabulary_size`.
        tokenizer, labels: As in `TextClassifier`.
        max_length: A longer text is read sentence by sentence, and is split in training.
            Default 256.

    Example:
        >>> examples = [(["Ada", "writes"], ["B-person", "O"])]
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["Ada writes"])
        >>> model = ktb.models.TokenClassifier(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.TextTagger(model, tokenizer, ["B-person", "O"])
        >>> history = task.fit(examples * 50, epochs=40, verbose=False)
        >>> task.predict(["Ada writes"])
        [['B-person', 'O']]
    """

    kind = "tag"
    _model_class = TokenClassifier
    _plan = Plan(batch_tokens=1024, most_passes=12, rate_factor=0.5, has_classes=True)
    _settings, _output = ("labels",), "labels"
    _known_options: ClassVar[Mapping[str, Any]] = LIST_OPTIONS

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Sentence]:
        pairs = inputs.pairs(inputs.at_least_one(examples), "(words, labels)")
        for row, (words, labels) in enumerate(pairs):
            names = label_names(labels)
            if isinstance(words, str) or len(words) != len(names):
                raise UsageError(f"Row {row} needs a list of words, one for each of its labels.")
            yield _without_spaces(words), names

    @classmethod
    def _texts_of(cls, example: Sentence) -> Iterable[str]:
        return [" ".join(example[0])]

    def _encode(self, chunks: Iterator[list[Sentence]]) -> Iterator[IdColumns]:
        return map(self._ids_and_classes, chunks)

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        ids, classes = columns
        return packed_sequences(ids, classes, batching, self.model.padding_id, IGNORED_LABEL)

    def _ids_and_classes(self, examples: list[Sentence]) -> IdColumns:
        sentences, labels = inputs.unzip(examples)
        words = as_strings([word for sentence in sentences for word in sentence])
        pieces = iter(self._tokenize_words(words).numpy())
        offsets = iter(self._label_offsets(words).numpy())
        before, after = self.tokenizer.ids_before, self.tokenizer.ids_after
        all_ids, all_labels = [], []
        for names in labels:
            own = [next(pieces) for _ in names]
            ids = np.concatenate([before, *own, after]).astype("int32")
            classes = np.full(len(ids), IGNORED_LABEL)
            starts = np.cumsum([len(before), *map(len, own)])[:-1]
            classes[[start + next(offsets) for start in starts]] = self._class_numbers(names)
            all_ids += in_parts(ids, self.max_length)
            all_labels += in_parts(classes, self.max_length)
        return all_ids, all_labels

    @contextlib.contextmanager
    def _during_fit(self, trainer: Trainer, ids: list[Sequences], held: Any) -> Iterator[None]:
        self._weigh_classes(trainer, ids[1])
        if held is not None:  # The loss is lowest early on, when the model tags almost nothing.
            trainer.add_score("f1", lambda: self.evaluate(held)["f1"])
            trainer.keeper.monitor = "val_f1"
        yield

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        joined = (
            " ".join(_without_spaces(text)) if isinstance(text, list | tuple) else text
            for text in inputs.several(texts)
        )
        return super().predict_details(joined, **options)

    def _spaced(self, words: tf.Tensor) -> tf.Tensor:
        """Byte pairs tell a word's beginning only by the space before it."""
        if self.tokenizer.puts_space_in_front:
            return words
        return tf.where(words == "", "", " " + as_strings(words))

    def _tokenize_words(self, words: tf.Tensor) -> tf.RaggedTensor:
        pieces = self.tokenizer.tokenize(self._spaced(words))
        if self.tokenizer.unknown_id is None:
            return pieces
        # Normalizing can leave nothing of a word, which still needs a place for its label.
        vanished = tf.cast(pieces.row_lengths() == 0, tf.int64)
        unknown = tf.fill([tf.reduce_sum(vanished)], self.tokenizer.unknown_id)
        return tf.concat([pieces, tf.RaggedTensor.from_row_lengths(unknown, vanished)], axis=1)

    def _label_offsets(self, words: tf.Tensor) -> tf.Tensor:
        """The pieces of each word before the one with its label.

        A pretrained model takes the bracket in `(Google)` for a word, and tags it as one.
        """
        if self.tokenizer.is_trained_here:
            return tf.zeros_like(words, tf.int64)
        marks = tf.strings.regex_replace(words, r"(?s)^(?:(\pP*)[\pL\pN])?.*", r"\1")
        offsets = self.tokenizer.tokenize(self._spaced(marks)).row_lengths()
        return tf.minimum(offsets, self._tokenize_words(words).row_lengths() - 1)

    def _reader(self, options: Mapping[str, Any]) -> Reader:
        return dataclasses.replace(super()._reader(options), passage_length=_PASSAGE_LENGTH)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        reader = self._reader(options)
        text, is_part = reader.beginnings(tf.strings.regex_replace(text, f"[{SPACE}]+", " "))
        words = tf.strings.split(text := stripped(text))
        spaced = spans.Words(words, spans.starts_of(words.with_values(words.values + " ")))
        was_read, logits, was_cut = self._read(reader, text, spaced, is_part)
        words = tf.ragged.boolean_mask(words, was_read)
        lists = {"words": words, "labels": words.with_values(self._best_labels(logits))}
        return with_lists(lists, was_cut, options["max_items"])

    def _read(
        self, reader: Reader, text: tf.Tensor, words: spans.Words, is_part: tf.Tensor
    ) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
        """Which words are in a window, the logits of those, and whether a row was cut."""
        pieces = self._tokenize_words(words.texts.values)
        is_long = rows_joined(words.texts, pieces).row_lengths() > reader.room
        groups = _by_sentence(text, words, is_long) if reader.is_whole else words.texts
        ids, rows = rows_joined(groups, pieces), row_of_each(groups)
        windows = reader.of_ids(ids, False)
        positions = pieces.row_starts() + self._label_offsets(groups.values)
        positions -= tf.gather(ids.row_splits, rows)
        was_read = reader.is_read(positions)
        places = reader.places(windows, rows[was_read], positions[was_read])
        (logits,) = map_places(
            windows, places, lambda ids, at: [tf.gather_nd(bridge.outputs(self.model, ids), at)]
        )
        return (
            words.texts.with_values(was_read),
            logits,
            is_part | (is_long & (not reader.is_whole)),
        )

    def entities(self, texts: Iterable[str], **options: Any) -> list[list[dict[str, Any]]]:
        """For each text, a dict for each entity: its `start`, `end`, `label` and `score`.

        `text[start:end]` is the entity. Each punctuation mark counts as a word of its own. The
        score is the mean probability of the tags of the entity's words. The `options` are those of
        `predict`.
        """
        texts = inputs.as_list(texts)
        # Half of a character would become three, and shift all that follows.
        whole = [re.sub("[\ud800-\udfff]", "\ufffd", t) if isinstance(t, str) else t for t in texts]
        run = functools.partial(self._entities, **self._checked_options(options))
        rows = prediction.map_rows(run, whole)
        self._warn_of_truncation(texts, rows)
        return list(map(entities_in, rows))

    def _entities(self, text: tf.Tensor, **options: Any) -> Outputs:
        reader = self._reader(options)
        text, is_part = reader.beginnings(text, margin=2)
        words = spans.words_in(text)
        was_read, logits, was_cut = self._read(reader, text, words, is_part)
        words = spans.Words(*(tf.ragged.boolean_mask(each, was_read) for each in words))
        found = spans.spans_of(words, finite(tf.nn.softmax(logits)), self.labels)
        return with_lists(found, was_cut, options["max_items"])

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        names = ["words", *(f"{key}s" for key in _OF_ENTITY)]
        shapes = {name: [self._most_served_items(options)] for name in names}
        functions = {"serving_default": self._run, "entities": self._entities}
        return {name: self._served(run, options, shapes) for name, run in functions.items()}

    def evaluate(self, examples: Iterable[Sentence]) -> dict[str, float]:
        """`accuracy` over words; `f1`, `precision` and `recall` over entities. All from 0 to 1.

        An entity is right if its type and both its ends are, as in the CoNLL shared tasks.
        """
        sentences, labels = inputs.unzip(self._checked_examples(examples))
        self._warn_of_unknown(label for row in labels for label in row)
        return scores.entity_scores(labels, self.predict(sentences))


def _by_sentence(text: tf.Tensor, words: spans.Words, is_long: tf.Tensor) -> tf.RaggedTensor:
    """The words, with a row for each sentence of a long text, and one for each other text."""

    def places(starts: tf.RaggedTensor) -> tf.Tensor:
        return row_of_each(starts) * 2**32 + tf.cast(starts.values, tf.int64)

    def divided() -> tf.Tensor:
        long = tf.strings.regex_replace(tf.where(is_long, text, ""), f"[{LINE_BREAK}]", " ")
        starts = spans.starts_of(split_sentences(long, is_long))[:, 1:]
        firsts = tf.searchsorted(places(words.starts), places(starts), out_type=tf.int64)
        return tf.sort(tf.concat([words.texts.row_splits, firsts], axis=0))

    splits = tf.cond(tf.reduce_any(is_long), divided, lambda: words.texts.row_splits)
    return tf.RaggedTensor.from_row_splits(words.texts.values, splits, validate=False)


def entities_in(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """From a row of the signature `entities`, which has a list for each key."""
    columns = (row[f"{key}s"] for key in _OF_ENTITY)
    return [dict(zip(_OF_ENTITY, values, strict=True)) for values in zip(*columns, strict=True)]


def _without_spaces(words: Sequence[str]) -> list[str]:
    """So that each stays one word when the sentence is joined and split again."""
    return [re.sub(r"\s|^$", "_", word) for word in inputs.as_list(words)]
