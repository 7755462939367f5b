"""Classification and regression, of one text or of a pair."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models import SequenceClassifier
from keras_transformer_blocks.runs.plan import Plan, Recipe, batching_here
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import blending, inputs, prediction, problems, scores
from keras_transformer_blocks.tasks.encoder_task import flags
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.labeling_task import LabelingTask
from keras_transformer_blocks.tasks.problems import Example
from keras_transformer_blocks.tasks.task import Arguments, Outputs, Traits
from keras_transformer_blocks.tasks.value_scale import ValueScale
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.tokenizer import Tokenizer

# A large vocabulary, because whole words tell a class sooner than their parts do.
_RECIPE = Recipe(
    vocabulary_growth=10, batch_tokens=1024, most_passes=5, monitor="val_accuracy", rate_factor=0.25
)
_ADVERSARY = 0.06  # of a text's norm. At 0.1, five passes are too few for a small set.
_EMBEDDING_START = 1 / 3  # of its usual size, so that what is learned outgrows the adversary
# Rerankers learn from short passages, and miss an answer that stands deep in a long window.
_PASSAGES: dict[str, Any] = {"passage_length": 128, "overlap": 0.5}


class TextClassifier(LabelingTask):
    """Joins a `SequenceClassifier`, a tokenizer and the names of the classes.

    Examples are `(text, label)`, where the text may be a pair of texts. The label is a name; a list
    of names, for a multi-label task; or a float, for regression. `predict` gives the same for each
    text. `predict_details` has the likeliest `label`, its probability as `score`, and all classes'
    `probabilities`. With one output, as a reranker has, `score` is the model's own value.

    On a small set with enough validation examples, `fit` may blend a new classifier's logits with
    those of `naive_bayes`. Set that attribute to None to use the model alone. It also becomes None
    when the model's weights change. docs/training.md has the conditions.

    Args:
        model: A `ktb.models.SequenceClassifier` with the tokenizer's `vocabulary_size`.
        tokenizer: A `ktb.text.SentencePieceTokenizer`.
        labels: The name of each of the model's classes, in order.
        max_length: A longer text is read in overlapping windows of so many tokens, or with
            `long_texts="cut"` only in the first. Training reads the first. Default 256.
        pairs: Whether it learns from pairs of texts. An imported model always takes them.
        value_scale: For regression, `(mean, deviation)`: a value is `mean + deviation * output`.
            Training sets it to the examples' own, if they are far from a size of 1.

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
    _traits = Traits(
        SequenceClassifier, _RECIPE, output="label", settings=("labels", "pairs", "value_scale")
    )
    _has_adversary = False

    def __init__(
        self,
        model: SequenceClassifier,
        tokenizer: Tokenizer,
        labels: Iterable[str],
        *,
        max_length: int | None = None,
        pairs: bool = False,
        value_scale: Sequence[float] = (0.0, 1.0),
    ) -> None:
        super().__init__(model, tokenizer, labels, max_length=max_length)
        self.pairs = bool(pairs)
        self.value_scale = ValueScale.checked(value_scale)

    @property
    def problem(self) -> str:
        """What a label is. One output is a number to predict, whatever its loss."""
        return "regression" if self.model.num_classes == 1 else self.model.problem

    @property
    def _gives_logit(self) -> bool:
        return self.model.num_classes == 1 and self.model.problem == "multi_label"

    @property
    def _takes_pairs(self) -> bool:
        return self.pairs or not self.tokenizer.is_trained_here

    @property
    def _lacks_pair_tokens(self) -> bool:
        """True of the earliest imports, unless they have since learned from pairs."""
        definition = getattr(self.tokenizer, "definition", None)
        return not self.pairs and definition is not None and definition.ids_between is None

    @property
    def _output(self) -> str:
        return {"regression": "score", "multi_label": "labels"}.get(self.problem, "label")

    @property
    def _recipe(self) -> Recipe:
        recipe = super()._recipe
        if self._has_adversary:
            recipe = dataclasses.replace(recipe, adversary=_ADVERSARY)
        if self.problem == "single_label":
            return recipe
        return dataclasses.replace(recipe, monitor="val_loss")

    def _regularize(self, given: Mapping[str, Any]) -> None:
        # Against an adversary the model runs as in inference, which has none of these.
        self._has_adversary = not given.keys() & {*DROPOUTS, "recompute"}
        if self._has_adversary:
            table = self.model.embedding.embeddings
            table.assign(table * _EMBEDDING_START)

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Example]:
        return problems.checked_examples(examples)

    @classmethod
    def _texts_of(cls, example: Example) -> Iterable[str]:
        return example[0] if isinstance(example[0], tuple) else example[:1]

    @classmethod
    def _arguments_for(cls, examples: Iterator[Any], max_length: int) -> Arguments:
        text, label = first = next(examples)
        examples, problem = itertools.chain([first], examples), problems.problem_of(label)
        if problem == "regression":
            scale = ValueScale().suited_to([value for _, value in examples])
            options, settings = {"num_classes": 1}, {"labels": ["value"], "value_scale": scale}
        else:
            options, settings = super()._arguments_for(examples, max_length)
        pairs = isinstance(text, tuple)
        types = {"num_token_types": 2} if pairs else {}
        return {**options, **types, "problem": problem}, {**settings, "pairs": pairs}

    def _going_on(self, options: dict[str, Any], settings: dict[str, Any]) -> Arguments | None:
        problem, pairs = options["problem"], {"pairs": settings["pairs"]}
        if self.problem == "regression":
            loss = problems.for_one_output(problem, settings["labels"])
            scale = {"value_scale": self.value_scale if loss == "regression" else ValueScale()}
            return None if loss is None else ({"problem": loss}, pairs | scale)
        if (self.problem, problem) == ("multi_label", "single_label"):
            warnings.warn(
                "The start gives several labels a text, but these examples have one, so the task "
                "gets a new head. To keep it, give lists, or `--problem multi_label`.",
                stacklevel=3,
            )
        fits = problem == self.problem and super()._going_on(options, settings) is not None
        return ({}, pairs) if fits else None

    def _adapt_to(self, examples: Iterable[Any]) -> None:
        if not isinstance(examples, Iterator):  # which is spent by now
            self._begin(examples, None)

    def _begin(self, examples: Iterable[Any], saved: Mapping[str, Any] | None) -> Iterable[Any]:
        if saved is not None:
            self.value_scale = ValueScale(*saved.get("value_scale", ()))
        elif self.problem == "regression" and not self._gives_logit:
            examples = inputs.repeatable(examples)
            labels = [label for _, label in self._checked_examples(examples)]
            values = problems.as_labels_for(self.problem, labels)
            is_trained = bool(self.history) or self.model.fine_tuning_rate is not None
            self.value_scale = self.value_scale.suited_to(values, is_trained)
        return examples

    def _encode(self, chunks: Iterator[list[Example]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length)
        for texts, labels in map(inputs.unzip, chunks):
            if self._are_pairs(texts):
                ids, types = encoder.cut_pairs(texts)
                yield ids, self._stored(labels), *([types] if self.model.num_token_types else [])
            else:
                yield encoder.cut_ids(texts), self._stored(labels)
        encoder.warn()

    def _stored(self, labels: list[Any]) -> list[np.ndarray]:
        labels = problems.as_labels_for(self.problem, labels)
        if self.problem == "single_label":
            return list(self._class_numbers(labels)[:, None])
        values = np.zeros((len(labels), len(self.labels)), "float32")
        if self.problem == "regression":
            values[:, 0] = self.value_scale.outputs_for(labels)
            if self._gives_logit and not 0 <= values.min() <= values.max() <= 1:
                raise UsageError(
                    "This model learns a logit, from labels between 0 and 1. For other values, "
                    "make the task with `from_task` and those examples."
                )
        else:
            rows = np.repeat(np.arange(len(labels)), list(map(len, labels)))
            values[rows, self._class_numbers(itertools.chain(*labels))] = 1
        return list(values.view("int32"))

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        texts, labels, *types = columns
        has_floats, padding_id = self.problem != "single_label", self.model.padding_id
        return bucketed(texts, labels, batching, padding_id, next(iter(types), None), has_floats)

    def _finish(self, plan: Plan, training: list[Sequences], held: list[Sequences]) -> str | None:
        counts, self.naive_bayes = self._naive_bayes, None  # Its weights were for the old model.
        has_enough = bool(held) and len(held[0]) >= blending.FEWEST_VALIDATION_EXAMPLES
        is_new_on_small_set = plan.adversary is not None
        if counts is None and not (is_new_on_small_set and self.problem == "single_label"):
            return None
        if not has_enough or plan.class_weight is not None:  # which a blend would dilute
            if counts is None:
                return blending.LEFT_OUT
            blending.warn_of_dropping()
            return None
        if counts is None:
            counts = blending.counted(training[0], training[1], len(self.labels))
        validation = self._batches(held, batching_here(plan.batch_tokens, shuffle=False, seed=0))
        self.naive_bayes, line = blending.weighed(counts, self.model, validation)
        return line

    def _counts(self, labels: np.ndarray) -> dict[str, int]:
        if self._gives_logit:
            ones = int(np.count_nonzero(labels.view("float32") > 0.5))
            return {"0": len(labels) - ones, "1": ones}
        if self.problem == "regression":
            raise invalid("class_weight", "needs classes, and this model predicts a value.")
        if self.problem == "multi_label":
            counts = np.count_nonzero(labels.reshape(-1, len(self.labels)), axis=0)
            return dict(zip(self.labels, counts, strict=True))
        return super()._counts(labels)

    def _are_pairs(self, texts: list[Any]) -> bool:
        are_pairs = bool(texts) and isinstance(texts[0], tuple)
        if are_pairs and not self._takes_pairs:
            raise UsageError("Row 0 is not text, but a pair. This task was made for single texts.")
        if texts and self.pairs and not are_pairs:
            raise UsageError("This task learned from pairs of texts, but got single ones.")
        if are_pairs and self._lacks_pair_tokens:
            raise UsageError(
                "This run was imported without what its model knows of pairs, such as their token "
                "types. Import the checkpoint again."
            )
        return are_pairs

    def _as_texts(self, texts: Iterable[Any]) -> list[Any]:
        return list(problems.checked_texts(inputs.several(texts)))

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        check_text_ops()
        texts, options = self._as_texts(texts), self._checked_options(options)
        columns = inputs.unzip(texts) if self._are_pairs(texts) else [texts]
        run = functools.partial(self._run, blend=self.naive_bayes, **options)
        return prediction.map_rows(run, *columns)

    def _run(self, text: tf.Tensor, text_pair: Any = None, **options: Any) -> Outputs:
        reader = self._reader(options)
        is_reranker = self.problem == "regression" and text_pair is not None
        if is_reranker:
            reader = dataclasses.replace(reader, **_PASSAGES)
        windows = reader.of_texts(text) if text_pair is None else reader.of_pairs(text, text_pair)
        logits = self._outputs_of(windows)
        if options["blend"] is not None:
            logits = options["blend"].blend(logits, windows.ids)
        # One passage makes a text relevant, or gives it one of several labels.
        combine = windows.max if is_reranker or self.problem == "multi_label" else windows.mean
        return {**self._results(combine(logits)), **flags(windows.was_cut)}

    def _results(self, logits: tf.Tensor) -> Outputs:
        outputs = {"label": self._best_labels(logits)}
        if self.problem == "regression":
            mean, deviation = self.value_scale
            return {**outputs, "score": finite(mean + deviation * logits[:, 0])}
        has_several = self.problem == "multi_label"
        probabilities = finite(tf.sigmoid(logits) if has_several else tf.nn.softmax(logits))
        outputs |= {"score": tf.reduce_max(probabilities, axis=1), "probabilities": probabilities}
        if has_several:
            rows, classes = tf.unstack(tf.where(logits > 0), axis=1)
            count = tf.shape(logits, tf.int64)[0]
            chosen = tf.RaggedTensor.from_value_rowids(self._names_of(classes), rows, count)
            outputs |= {"labels": chosen.to_tensor(), "length": lengths_of(chosen)}
        return outputs

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        options = {**options, "blend": self.naive_bayes}
        single = super()._signatures(options)
        if not self._takes_pairs or self._lacks_pair_tokens:
            return single
        pairs = self._served(self._run, options, ["text", "text_pair"])
        return {**({"serving_default": pairs} if self.pairs else single), "pairs": pairs}

    def _served_shapes(self, options: dict[str, Any]) -> dict[str, list[int]]:
        return {name: [len(self.labels)] for name in ("labels", "probabilities")}

    def evaluate(self, examples: Iterable[Any]) -> dict[str, float]:
        """`accuracy`, and `f1`, the mean over the labels of each one's F1. Both run from 0 to 1.

        A multi-label task adds `micro_f1`, and counts a text as right if all its labels are. One
        output is scored by `rmse`, and the `pearson` and `spearman` correlations.
        """
        texts, labels = inputs.unzip(self._checked_examples(examples))
        labels = problems.as_labels_for(self.problem, labels)
        if self.problem == "regression":
            values = np.array(self.predict(texts))
            chances = np.exp(-np.logaddexp(0, -values))
            return scores.value_scores(labels, (chances if self._gives_logit else values).tolist())
        if self.problem == "multi_label":
            self._warn_of_unknown(itertools.chain(*labels))
            return scores.label_set_scores(labels, self.predict(texts))
        self._warn_of_unknown(labels)
        return scores.label_scores(labels, self.predict(texts))
