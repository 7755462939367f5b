"""Classification: one label for each text."""

from collections.abc import Iterable, Iterator
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.models import SequenceClassifier
from keras_transformer_blocks.runs.plan import Recipe
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge, inputs, scores
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.labeling_task import LabelingTask, label_names
from keras_transformer_blocks.tasks.task import Outputs, Traits
from keras_transformer_blocks.text.framing import tokenize_sentences

Example = tuple[str, str]
# A large vocabulary, because whole words tell a class sooner than their parts do.
_RECIPE = Recipe(
    vocabulary_growth=10, batch_tokens=1024, most_passes=5, monitor="val_accuracy", rate_factor=0.25
)


class TextClassifier(LabelingTask):
    """Joins a `SequenceClassifier`, a tokenizer and the names of the classes.

    Examples are `(text, label)`. `predict` gives a label for each text, and `predict_details`
    adds its probability as `score`.

    Args:
        model: A `ktb.models.SequenceClassifier` with the tokenizer's `vocabulary_size`.
        tokenizer: A `ktb.text.SentencePieceTokenizer`.
        labels: The name of each of the model's classes, in order.
        max_length: Of a longer text only so many tokens are read, which is reported. Default 256.

    Example:
        >>> examples = [("a fine film", "good"), ("a dull film", "bad")]
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(text for text, _ in examples)
        >>> model = ktb.models.SequenceClassifier(tokenizer.vocabulary_size, 32, 1, 4, 64)
        >>> task = ktb.tasks.TextClassifier(model, tokenizer, ["bad", "good"])
        >>> history = task.fit(examples * 50, epochs=40, verbose=False)
        >>> task.predict(["a dull film"])
        ['bad']
    """

    kind = "classify"
    _traits = Traits(SequenceClassifier, _RECIPE, output="label", settings=("labels",))

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Example]:
        pairs = inputs.pairs(inputs.at_least_one(examples), "(text, label)")
        for row, (text, label) in enumerate(pairs):
            yield inputs.as_text(text, row), label_names([label])[0]

    @classmethod
    def _texts_of(cls, example: Example) -> Iterable[str]:
        return example[:1]

    def _encode(self, chunks: Iterator[list[Example]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length)
        for texts, labels in map(inputs.unzip, chunks):
            yield encoder.cut_ids(texts), list(self._class_numbers(labels)[:, None])
        encoder.warn()

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        texts, labels = columns
        return bucketed(texts, labels, batching, self.model.padding_id)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        ids, was_cut = tokenize_sentences(self.tokenizer, text, self.max_length)
        logits = bridge.outputs(self.model, ids)
        score = finite(tf.reduce_max(tf.nn.softmax(logits), axis=1))
        return {"label": self._best_labels(logits), "score": score, "truncated": was_cut}

    def evaluate(self, examples: Iterable[Example]) -> dict[str, float]:
        """`accuracy`, and `f1`, the mean over the labels of each one's F1. Both run from 0 to 1."""
        texts, labels = inputs.unzip(self._checked_examples(examples))
        self._warn_of_unknown(labels)
        return scores.label_scores(labels, self.predict(texts))
