"""What classification and tagging share: labels that keep their names."""

import collections
import numbers
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.sequences import Sequences
from keras_transformer_blocks.errors import UsageError, invalid, mistake, warn
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.tasks.base import Arguments
from keras_transformer_blocks.tasks.class_weights import weight_table, weighted
from keras_transformer_blocks.tasks.encoder_task import EncoderTask
from keras_transformer_blocks.text.strings import as_strings, repair_utf8
from keras_transformer_blocks.text.tokenizer import Tokenizer

_MANY_LABELS = 20
_NUMBER, _FRACTION = re.compile(r"-?\d*[.,]?\d+"), re.compile(r"-?\d*[.,]\d*[1-9]0*")


class LabelingTask(EncoderTask):
    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        labels: Iterable[str],
        *,
        max_length: int | None = None,
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length)
        self.labels = label_names(labels)
        if len(set(self.labels)) < len(self.labels):
            raise invalid("labels", "must name each class once, as `sorted(set(labels))` does.")
        if len(self.labels) != model.num_classes:
            raise mistake(
                "labels",
                f"There are {len(self.labels)} labels but the model has `num_classes="
                f"{model.num_classes}`.",
            )

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Any], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        rows = ([labels] if isinstance(labels, str) else labels for _, labels in examples)
        counts = collections.Counter(label for row in rows for label in row)
        labels = sorted(counts)
        if len(labels) < 2:
            raise UsageError(f"Training needs at least two labels; there is only {labels}.")
        are_rare = len(labels) > max(counts.total() / 2, _MANY_LABELS)
        has_fractions = any(map(_FRACTION.fullmatch, labels))
        if all(map(_NUMBER.fullmatch, labels)) and (
            are_rare or (has_fractions and len(labels) > _MANY_LABELS)
        ):
            raise UsageError(
                f"Each of {len(labels):,} numbers, such as {labels[0]}, would be a class of its "
                "own. To predict a number, give floats, or `--problem regression`."
            )
        if are_rare:
            warn(
                f"Most of the {len(labels)} labels occur once. Are texts and labels swapped? For "
                "several labels a text, give lists, or `--problem multi_label`."
            )
        elif has_fractions and all(map(_NUMBER.fullmatch, labels)):
            warn(
                f"Each of the labels {labels[:3]} is a class of its own. To predict a number, give "
                "floats, or `--problem regression`."
            )
        _warn_of_near_doubles(labels)
        if start is not None and set(labels) <= set(start.labels):
            return Arguments(reuses_head=True)
        return Arguments({"num_classes": len(labels)}, {"labels": labels})

    def _weigh_classes(self, trainer: Trainer, labels: Sequences) -> None:
        if (class_weight := trainer.plan.class_weight) is not None:
            counts = self._counts(labels.joined(np.arange(len(labels)))[0])
            trainer.batches = weighted(trainer.batches, weight_table(class_weight, counts))

    def _counts(self, labels: np.ndarray) -> dict[str, int]:
        """Of each class, among the stored labels of all examples."""
        counts = np.bincount(labels[labels >= 0], minlength=len(self.labels))
        return dict(zip(self.labels, counts, strict=True))

    def _class_numbers(self, labels: Iterable[Any]) -> np.ndarray:
        number_of = {name: number for number, name in enumerate(self.labels)}
        try:
            return np.array([number_of[name] for name in label_names(labels)], "int32")
        except KeyError as error:
            raise UsageError(
                f"The label {error} is not one of the task's, which are {self.labels}. "
                "Correct it, or add it to the training examples."
            ) from None

    def _warn_of_unknown(self, labels: Iterable[str]) -> None:
        if unknown := sorted(set(labels) - set(self.labels)):
            warn(f"The labels {unknown[:10]} count as errors: the task has only {self.labels}.")

    def _best_labels(self, logits: tf.Tensor) -> tf.Tensor:
        return self._names_of(tf.argmax(logits, axis=-1))

    def _names_of(self, classes: tf.Tensor) -> tf.Tensor:
        return tf.gather(repair_utf8(as_strings(self.labels)), classes)


def _warn_of_near_doubles(labels: list[str]) -> None:
    first_spelling: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().strip(". ") or label
        if first_spelling.setdefault(plain, label) != label:
            warn(
                f"The labels {first_spelling[plain]!a} and {label!a} are two classes. If they mean "
                "the same, spell them alike."
            )


def label_names(labels: Iterable[Any]) -> list[str]:
    """A whole number names a label too, by its digits."""
    if isinstance(labels, str):
        raise UsageError(f"Expected a list of labels; got the string {labels!r}.")
    names = list(labels)
    for name in names:
        if not isinstance(name, str | numbers.Integral):
            raise UsageError(f"A label must be a string or a whole number; got {name!r}.")
    return list(map(str, names))
