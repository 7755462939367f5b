"""Classification and regression, of one text or of a pair."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.data.batches.batching import Batch, Batches, Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed
from keras_transformer_blocks.data.batches.sequences import IdColumns, Sequences
from keras_transformer_blocks.errors import UsageError, invalid, warn
from keras_transformer_blocks.layers.options import DROPOUTS
from keras_transformer_blocks.models import SequenceClassifier
from keras_transformer_blocks.models.fitting import has_own_call
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.trainer import Trainer
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import inputs, prediction, scores
from keras_transformer_blocks.tasks.base import Arguments, Outputs
from keras_transformer_blocks.tasks.encoder_task import flags
from keras_transformer_blocks.tasks.encoding import SentenceEncoder
from keras_transformer_blocks.tasks.labeling_task import LabelingTask
from keras_transformer_blocks.tasks.text_classifier import blending, problems
from keras_transformer_blocks.tasks.text_classifier.adversary import logits_against_adversary
from keras_transformer_blocks.tasks.text_classifier.naive_bayes import NaiveBayes
from keras_transformer_blocks.tasks.text_classifier.problems import Example
from keras_transformer_blocks.tasks.text_classifier.value_scale import ValueScale
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.tokenizer import Tokenizer

_ADVERSARY = 0.06  # of a text's norm. At 0.1, five passes are too few for a small set.
_MOST_TOKENS_FOR_ADVERSARY = 2_000_000  # With more, a run seldom repeats them enough to need one.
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
            `long_texts="cut"` only in the first. In training, each gets the label. Default 256.
        pairs: Whether it learns from pairs of texts. An imported model always takes them.
        value_scale: For regression, `(mean, deviation)`: a value is `mean + deviation * output`.
            Training sets it to the examples' own, if they are far from a size of 1.
        sigmoid: For one output: `score` is its sigmoid, as some cross-encoders ask.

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
    _model_class = SequenceClassifier
    _plan = Plan(batch_tokens=1024, most_passes=5, rate_factor=0.25, has_classes=True)
    _vocabulary_growth = 10  # Whole words tell a class sooner than their parts do.
    _settings = ("labels", "pairs", "value_scale", "sigmoid")
    _parts: ClassVar[Mapping[str, Any]] = {"naive_bayes": NaiveBayes}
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
        sigmoid: bool = False,
    ) -> None:
        super().__init__(model, tokenizer, labels, max_length=max_length)
        self.pairs = bool(pairs)
        self.value_scale = ValueScale.checked(value_scale)
        self.sigmoid = bool(sigmoid)
        self.naive_bayes = None

    @property
    def naive_bayes(self) -> NaiveBayes | None:
        """The counts that the model is blended with. Set None to use the model alone.

        Their factors suit one state of the model, so they are None once its weights have changed.
        """
        if self._counted is None or self._blended_with != blending.digest_of(self.model):
            return None
        return self._counted

    @naive_bayes.setter
    def naive_bayes(self, counts: NaiveBayes | None) -> None:
        if not isinstance(counts, NaiveBayes | None):
            raise invalid(
                "naive_bayes", f"is made by `fit`, and None turns it off; got {counts!r}."
            )
        self._counted = counts
        self._blended_with = None if counts is None else blending.digest_of(self.model)

    @property
    def problem(self) -> str:
        """What a label is. One output is a number to predict, whatever its loss."""
        return "regression" if self.model.num_classes == 1 else self.model.problem

    @property
    def _gives_logit(self) -> bool:
        return self.model.num_classes == 1 and self.model.problem == "multi_label"

    @property
    def _learns_values(self) -> bool:
        return self.problem == "regression" and not self._gives_logit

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

    @classmethod
    def _checked_examples(cls, examples: Any) -> Iterator[Example]:
        return problems.checked_examples(examples)

    @classmethod
    def _texts_of(cls, example: Example) -> Iterable[str]:
        return example[0] if isinstance(example[0], tuple) else example[:1]

    @classmethod
    def _arguments_for(
        cls, examples: Iterator[Any], tokenizer: Tokenizer, lengths: range, start: Any
    ) -> Arguments:
        text, label = first = next(examples)
        examples, problem = itertools.chain([first], examples), problems.problem_of(label)
        if problem == "regression":
            scale = ValueScale().suited_to([value for _, value in examples])
            new = Arguments({"num_classes": 1}, {"labels": ["value"], "value_scale": scale})
        else:
            new = super()._arguments_for(examples, tokenizer, lengths, None)
        pairs = {"pairs": isinstance(text, tuple)}
        if start is not None and (kept := start._reuse_overrides(problem, new.settings["labels"])):
            return kept._replace(settings={**kept.settings, **pairs})
        types = {"num_token_types": 2} if pairs["pairs"] else {}
        return Arguments({**new.options, **types, "problem": problem}, {**new.settings, **pairs})

    def _reuse_overrides(self, problem: str, labels: list[str]) -> Arguments | None:
        """The changes with which this task's head suits such examples, if it can."""
        if self.problem == "regression":
            loss = problems.for_one_output(problem, labels)
            settings = {"sigmoid": False} if loss == "regression" else {"value_scale": ValueScale()}
            return (
                None if loss is None else Arguments({"problem": loss}, settings, reuses_head=True)
            )
        if (self.problem, problem) == ("multi_label", "single_label"):
            warn(
                "The original model is multi-label, but each example has one label, so the task "
                "gets a new head. To keep it, give lists, or `--problem multi_label`."
            )
        fits = problem == self.problem and set(labels) <= set(self.labels)
        return Arguments(reuses_head=True) if fits else None

    def _adapt_to(self, examples: Iterable[Any], given: Mapping[str, Any] | None) -> None:
        if given is None and self._learns_values and not isinstance(examples, Iterator):
            labels = [label for _, label in self._checked_examples(examples)]
            self._suit_scale_to(problems.as_labels_for(self.problem, labels))
        # Against an adversary the model runs as in inference, which has none of these.
        if given is not None and not given.keys() & {*DROPOUTS, "recompute"}:
            self._has_adversary, self.made_with["dropout"] = True, None
            table = self.model.embedding.embeddings
            table.assign(table * _EMBEDDING_START)

    def _suit_scale_to(self, values: Any) -> None:
        is_trained = bool(self.history) or self.model.fine_tuning_rate is not None
        self.value_scale = self.value_scale.suited_to(values, is_trained)

    def _encode(self, chunks: Iterator[list[Example]]) -> Iterator[IdColumns]:
        encoder = SentenceEncoder(self.tokenizer, self.max_length)
        for texts, labels in map(inputs.unzip, chunks):
            rows, (ids, *types) = (
                encoder.pair_windows(texts)
                if self._are_pairs(texts)
                else encoder.windows((texts, ""))
            )
            yield (
                ids,
                list(self._stored(labels)[rows]),
                *(types if self.model.num_token_types else []),
            )
        encoder.warn()

    def _stored(self, labels: list[Any]) -> np.ndarray:
        """A row of int32 for each: a class number, or the bits of floats."""
        labels = problems.as_labels_for(self.problem, labels)
        if self.problem == "single_label":
            return self._class_numbers(labels)[:, None]
        if self._learns_values:  # in full precision, since they are yet to be scaled
            return np.array(labels, "float64")[:, None].view("int32")
        values = np.zeros((len(labels), len(self.labels)), "float32")
        if self._gives_logit:
            values[:, 0] = labels
            if not 0 <= values.min() <= values.max() <= 1:
                raise UsageError(
                    "This model learns a logit, from labels between 0 and 1. For other values, "
                    "make the task with `from_task` and those examples."
                )
        else:
            rows = np.repeat(np.arange(len(labels)), list(map(len, labels)))
            values[rows, self._class_numbers(itertools.chain(*labels))] = 1
        return values.view("int32")

    def _batches(self, columns: list[Sequences], batching: Batching) -> Batches:
        texts, labels, *types = columns
        has_floats, padding_id = self.problem != "single_label", self.model.padding_id
        batches = bucketed(texts, labels, batching, padding_id, next(iter(types), None), has_floats)

        def scaled(batch: Batch, step: int, rng: np.random.Generator) -> Batch:
            outputs = self.value_scale.outputs_for(batch[1].view("float64"))
            return batch[0], outputs.astype("float32")

        return batches._replace(change=scaled) if self._learns_values else batches

    @contextlib.contextmanager
    def _during_fit(self, trainer: Trainer, ids: list[Sequences], held: Any) -> Iterator[None]:
        self._weigh_classes(trainer, ids[1])
        if trainer.start:
            self.value_scale = ValueScale(*trainer.start.record["settings"].get("value_scale", ()))
        elif self._learns_values:
            self._suit_scale_to(ids[1].joined(np.arange(len(ids[1])))[0].view("float64"))
        extras, is_small = trainer.state.extras, ids[0].lengths.sum() <= _MOST_TOKENS_FOR_ADVERSARY
        if self._has_adversary and is_small and not trainer.start:
            extras["adversary"] = _ADVERSARY
        if "adversary" in extras and not has_own_call(self.model):
            forward = functools.partial(logits_against_adversary, self.model, extras["adversary"])
            trainer.step = trainer.step._replace(forward=forward)
        if has_one_label := self.problem == "single_label":
            trainer.keeper.monitor = "val_accuracy"
        counts = blending.kept_in_checkpoints(trainer, self._counted)
        yield
        if counts is not None or ("adversary" in extras and has_one_label):
            counts = blending.after_training(trainer, counts, ids, 0 if held is None else len(held))
        self.naive_bayes = counts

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

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**super()._checked_options(options), "blend": self.naive_bayes}

    def predict_details(self, texts: Iterable[Any], **options: Any) -> list[dict[str, Any]]:
        texts = list(problems.checked_texts(inputs.several(texts)))
        columns = inputs.unzip(texts) if self._are_pairs(texts) else [texts]
        run = functools.partial(self._run, **self._checked_options(options))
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
            values = mean + deviation * logits[:, 0]
            return {**outputs, "score": finite(tf.sigmoid(values) if self.sigmoid else values)}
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
        shapes = dict.fromkeys(("labels", "probabilities"), (len(self.labels),))
        single = self._served(self._run, options, shapes)
        if not self._takes_pairs or self._lacks_pair_tokens:
            return {"serving_default": single}
        pairs = self._served(self._run, options, shapes, ["text", "text_pair"])
        return {"serving_default": pairs if self.pairs else single, "pairs": pairs}

    def evaluate(self, examples: Iterable[Any]) -> dict[str, float]:
        """`accuracy`, and `f1`, the mean over the labels of each one's F1. Both run from 0 to 1.

        A multi-label task adds `micro_f1`, and counts a text as right if all its labels are. One
        output is scored by `rmse`, and the `pearson` and `spearman` correlations.
        """
        texts, labels = inputs.unzip(self._checked_examples(examples))
        labels = problems.as_labels_for(self.problem, labels)
        if self.problem == "regression":
            values = np.array(self.predict(texts))
            if self._gives_logit and not self.sigmoid:
                values = np.exp(-np.logaddexp(0, -values))
            return scores.value_scores(labels, values.tolist())
        if self.problem == "multi_label":
            self._warn_of_unknown(itertools.chain(*labels))
            return scores.label_set_scores(labels, self.predict(texts))
        self._warn_of_unknown(labels)
        return scores.label_scores(labels, self.predict(texts))
