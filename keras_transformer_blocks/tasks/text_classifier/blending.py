"""After a classifier's last step, naive Bayes is counted, and weighed against the model."""

import zlib
from typing import Any

import numpy as np

from keras_transformer_blocks.data.batches.batching import Batches
from keras_transformer_blocks.data.batches.sequences import Sequences
from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.tasks.text_classifier.naive_bayes import NaiveBayes

_FILE = f"naive_bayes{NaiveBayes.file_suffix}"
_FEWEST_VALIDATION_EXAMPLES = 50  # With fewer, the factors would be chance.
_NEEDS = f"needs at least {_FEWEST_VALIDATION_EXAMPLES} validation examples, and no class weights"


def digest_of(model: Any) -> list[int]:
    """It tells whether the weights are still those that a blend was weighed for."""
    return [zlib.crc32(weight.numpy().tobytes()) for weight in model.weights]


def kept_in_checkpoints(trainer: Trainer, counts: NaiveBayes | None) -> NaiveBayes | None:
    """The counts that a run began with: these, or those of the checkpoint that it resumes."""
    if start := trainer.start:
        counts = start.read(_FILE, NaiveBayes.load) if start.has(_FILE) else None
    trainer.parts.pop(_FILE, None)
    if counts is not None:
        trainer.parts[_FILE] = counts
    return counts


def after_training(
    trainer: Trainer, counts: NaiveBayes | None, ids: list[Sequences], held: int
) -> NaiveBayes | None:
    """The old `counts` or else new ones, weighed. None if the model does best alone."""
    # A blend would dilute class weights.
    if held < _FEWEST_VALIDATION_EXAMPLES or trainer.plan.class_weight is not None:
        if counts is None:
            trainer.status.say(f"A blend with naive Bayes often helps a small set. It {_NEEDS}.")
        else:
            warn(f"The task is no longer blended with naive Bayes. That {_NEEDS}.")
        return None
    assert trainer.validation is not None
    choices = _counted(ids[0], ids[1], trainer.model.num_classes) if counts is None else [counts]
    best, line = _weighed(choices, trainer.model, trainer.validation)
    trainer.status.say(line)
    return best


def _counted(texts: Sequences, labels: Sequences, num_classes: int) -> list[NaiveBayes]:
    """First without the pairs of tokens that only one text has, which could give that text away."""
    examples = np.arange(len(texts))
    ids, rows = texts.joined(examples)[0], np.repeat(examples, texts.lengths)
    classes = labels.joined(examples)[0]
    return [NaiveBayes.count(ids, rows, classes, num_classes, fewest) for fewest in (2, 1)]


def _weighed(
    choices: list[NaiveBayes], model: Any, validation: Batches
) -> tuple[NaiveBayes | None, str]:
    """The first of those that are most often right, and a line that says what it gains."""
    parts = []
    for inputs, labels in map(validation.by_step(), range(validation.per_pass)):
        ids = inputs["ids"] if isinstance(inputs, dict) else inputs
        real = ids != model.padding_id
        scores = (each.scores(ids[real], np.nonzero(real)[0], len(ids)) for each in choices)
        parts.append((labels, bridge.outputs_for_arrays(model, inputs), *scores))
    labels, logits, *all_scores = map(np.concatenate, zip(*parts, strict=True))
    blends = []
    for counts, own in zip(choices, all_scores, strict=True):
        best = counts.weighed(own, logits, labels)
        blend = best.weight * own + best.model_weight * logits
        blends.append((np.mean(blend.argmax(axis=1) == labels), best))
    both, best = max(blends, key=lambda each: each[0])
    if not best.weight:
        return None, "Naive Bayes does not lower the validation loss, so it is left out."
    alone = np.mean(logits.argmax(axis=1) == labels)
    line = f"Validation accuracy: {alone:.1%} alone, {both:.1%} blended with naive Bayes."
    if best is not blends[0][1]:
        line += " For that, it also keeps the pairs of tokens that only one training text has."
    return best, line
