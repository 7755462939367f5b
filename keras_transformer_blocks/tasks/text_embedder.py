"""Sentence embeddings: one vector for each text."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed_pairs
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.errors import invalid, mistake
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.models import TextEncoder
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import inputs, scores
from keras_transformer_blocks.tasks.base import Arguments, Outputs
from keras_transformer_blocks.tasks.encoder_task import EncoderTask, flags
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.text.tokenizer import Tokenizer

# The names that sentence-transformers looks for, in its order
_SIDES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class TextEmbedder(EncoderTask):
    """Joins a pooling `TextEncoder` and a tokenizer: texts of like meaning get near vectors.

    Examples are pairs of texts that belong together, such as a question and its answer. The other
    texts in a batch serve as those that do not. `predict` gives a list of floats for each text.
    A long text gets the mean of its windows' vectors, and `long_texts="cut"` that of the first.

    Args:
        model: A `ktb.models.TextEncoder` with `pooling`, and the tokenizer's `vocabulary_size`.
        tokenizer, max_length: As in `TextClassifier`.
        prefix: As in `Translator`.
        prompts: Other prefixes by name, of which the option `prompt_name` chooses one. In training
            and `evaluate`, a pair's first text gets that of "query", and its second that of
            "document". An export has a signature for each of those two.

    Example:
        >>> tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog", "ein Hund"])
        >>> model = ktb.models.TextEncoder(tokenizer.vocabulary_size, 32, 1, 4, 64, pooling="mean")
        >>> np.shape(ktb.tasks.TextEmbedder(model, tokenizer).predict(["a dog", "ein Hund"]))
        (2, 32)
    """

    kind = "embed"
    _model_class = TextEncoder
    _plan = Plan(
        batch_tokens=4096,
        fine_tuning_batch_tokens=4096,
        most_passes=10,
        rate_factor=0.5,
        compares_rows=True,
    )
    _settings, _output = ("prefix", "prompts"), "embedding"
    _known_options: ClassVar[Mapping[str, Any]] = {"long_texts": "windows", "prompt_name": None}

    def __init__(
        self,
        model: TextEncoder,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        prefix: str = "",
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length)
        self.prefix = inputs.check_string("prefix", prefix)
        if not isinstance(prompts, Mapping | None):
            raise invalid("prompts", f"must be a dict of names and texts; got {prompts!r:.60}.")
        self.prompts = {
            name: inputs.check_string("prompts", text) for name, text in (prompts or {}).items()
        }
        if model.pooling is None:
            raise mistake(
                "model", 'For one vector a text, the model needs `pooling`, such as "mean".'
            )

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Pair]:
        return inputs.text_pairs(inputs.at_least_one(examples))

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Pair], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        new = Arguments({"pooling": "mean", "unit_length": True})
        return new if start is None else Arguments(reuses_head=True)

    def _prefix_for(self, name: Any) -> str:
        known = [each for each in _SIDES.get(name, [name]) if each in self.prompts]
        return self.prompts[known[0]] if known else self.prefix

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options(options)
        if options["prompt_name"] is not None:
            checks.check_choice("prompt_name", options["prompt_name"], _SIDES | self.prompts)
        return options

    def _encode(self, chunks: Iterator[list[Pair]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length)
        for chunk in chunks:
            sides = zip(inputs.unzip(chunk), map(self._prefix_for, _SIDES), strict=True)
            yield encoder.windows(*sides)[1]
        encoder.warn()

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        firsts, seconds = columns
        return bucketed_pairs(firsts, seconds, batching, self.model.padding_id)

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        windows = self._reader(options).of_texts(text, self._prefix_for(options["prompt_name"]))
        vectors = windows.mean(self._outputs_of(windows))
        if self.model.unit_length:
            vectors = tf.nn.l2_normalize(vectors, axis=1)
        return {"embedding": finite(vectors), **flags(windows.was_cut)}

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        sides = _SIDES if any(self._prefix_for(side) != self.prefix for side in _SIDES) else ()
        own = {side: self._served(self._run, options | {"prompt_name": side}) for side in sides}
        return super()._signatures(options) | own

    def evaluate(self, examples: Iterable[Pair]) -> dict[str, float]:
        """`accuracy`: the share of first texts whose nearest second text, by cosine, is theirs."""
        firsts, seconds = inputs.unzip(self._checked_examples(examples))
        queries = np.array(self.predict(firsts, prompt_name="query"))
        nearest = scores.nearest(queries, np.array(self.predict(seconds, prompt_name="document")))
        right = [seconds[found] == own for found, own in zip(nearest, seconds, strict=True)]
        return {"accuracy": float(np.mean(right))}
