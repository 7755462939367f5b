"""Sentence embeddings: one vector for each text."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed_pairs
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.errors import mistake
from keras_transformer_blocks.models import TextEncoder
from keras_transformer_blocks.runs.plan import Recipe
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import inputs, scores
from keras_transformer_blocks.tasks.encoder_task import EncoderTask, flags
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.task import Arguments, Outputs, Traits
from keras_transformer_blocks.text.tokenizer import Tokenizer

_RECIPE = Recipe(
    batch_tokens=4096,
    fine_tuning_batch_tokens=4096,
    most_passes=10,
    rate_factor=0.5,
    compares_rows=True,
)


class TextEmbedder(EncoderTask):
    """Joins a pooling `TextEncoder` and a tokenizer: texts of like meaning get near vectors.

    Examples are pairs of texts that belong together, such as a question and its answer. The other
    texts in a batch serve as those that do not. `predict` gives a list of floats for each text.
    A long text gets the mean of its windows' vectors, and `long_texts="cut"` that of the first.

    Args:
        model: A `ktb.models.TextEncoder` with `pooling`, and the tokenizer's `vocabulary_size`.
        tokenizer, max_length: As in `TextClassifier`.
        prefix: As in `Translator`.

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog", "ein Hund"])
        >>> model = ktb.models.TextEncoder(tokenizer.vocabulary_size, 32, 1, 4, 64, pooling="mean")
        >>> np.shape(ktb.tasks.TextEmbedder(model, tokenizer).predict(["a dog", "ein Hund"]))
        (2, 32)
    """

    kind = "embed"
    _traits = Traits(TextEncoder, _RECIPE, output="embedding", settings=("prefix",))

    def __init__(
        self,
        model: TextEncoder,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        prefix: str = "",
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length)
        self.prefix = inputs.check_string("prefix", prefix)
        if model.pooling is None:
            raise mistake(
                "model", 'For one vector a text, the model needs `pooling`, such as "mean".'
            )

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Pair]:
        return inputs.text_pairs(inputs.at_least_one(examples))

    @classmethod
    def _arguments_for(cls, examples: Iterator[Pair], max_length: int) -> Arguments:
        return {"pooling": "mean", "unit_length": True}, {}

    def _encode(self, chunks: Iterator[list[Pair]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length, self.prefix)
        for chunk in chunks:
            yield [encoder.cut_ids(side) for side in inputs.unzip(chunk)]
        encoder.warn()

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        firsts, seconds = columns
        return bucketed_pairs(firsts, seconds, batching, self.model.padding_id)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        windows = self._reader(options).of_texts(text, self.prefix)
        vectors = windows.mean(self._outputs_of(windows))
        if self.model.unit_length:
            vectors = tf.nn.l2_normalize(vectors, axis=1)
        return {"embedding": finite(vectors), **flags(windows.was_cut)}

    def evaluate(self, examples: Iterable[Pair]) -> dict[str, float]:
        """`accuracy`: the share of first texts whose nearest second text, by cosine, is theirs."""
        firsts, seconds = inputs.unzip(self._checked_examples(examples))
        nearest = scores.nearest(np.array(self.predict(firsts)), np.array(self.predict(seconds)))
        right = [seconds[found] == own for found, own in zip(nearest, seconds, strict=True)]
        return {"accuracy": float(np.mean(right))}
