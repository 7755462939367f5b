"""After a classifier's last step, naive Bayes is counted, and weighed against the model."""

import warnings
from typing import Any

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batches
from keras_transformer_blocks.data.batches.sequences import Sequences
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.text.naive_bayes import NaiveBayes

FEWEST_VALIDATION_EXAMPLES = 50  # With fewer, the weights would be chance.
_NEEDS = f"at least {FEWEST_VALIDATION_EXAMPLES} validation examples and without class weights"
LEFT_OUT = f"For a blend with naive Bayes, which often helps a small set, train with {_NEEDS}."


def counted(texts: Sequences, labels: Sequences, num_classes: int) -> NaiveBayes:
    examples = np.arange(len(texts))
    ids, rows = texts.joined(examples)[0], np.repeat(examples, texts.lengths)
    return NaiveBayes.count(ids, rows, labels.joined(examples)[0], num_classes)


def warn_of_dropping() -> None:
    warnings.warn(
        f"The task is no longer blended with naive Bayes. To keep the blend, train with {_NEEDS}.",
        stacklevel=2,
    )


def weighed(counts: NaiveBayes, model: Any, validation: Batches) -> tuple[NaiveBayes | None, str]:
    """None if the model does best alone; and a line that says what the blend gains."""
    parts = []
    for inputs, labels in map(validation.by_step(), range(validation.per_pass)):
        ids = inputs["ids"] if isinstance(inputs, dict) else inputs
        real = ids != model.padding_id
        scores = counts.scores(ids[real], np.nonzero(real)[0], len(ids))
        parts.append((scores, bridge.outputs_for_arrays(model, inputs), labels))
    scores, logits, labels = map(np.concatenate, zip(*parts, strict=True))
    best = counts.weighed(scores, logits, labels)
    if not best.weight:
        return None, "Naive Bayes does not lower the validation loss, so it is left out."
    blend = best.weight * scores + best.model_weight * logits
    alone, both = (np.mean(each.argmax(axis=1) == labels) for each in (logits, blend))
    return best, f"Validation accuracy: {alone:.1%} alone, {both:.1%} blended with naive Bayes."
