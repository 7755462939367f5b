"""Pairs of texts, several labels, values, class weights and completions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks import scores
from keras_transformer_blocks.tasks.text_classifier.value_scale import ValueScale
from keras_transformer_blocks.text.pairs import framed_pair
from tests.helpers import array, log_softmax
from tests.pretrained.agreement import CHECKPOINTS

pytestmark = pytest.mark.only_on("tensorflow", "torch")
Classifier = ktb.tasks.TextClassifier
SMALL = {"hidden_dim": 32, "num_layers": 1, "intermediate_dim": 32, "dropout": 0.0}
FIT = {"epochs": 60, "learning_rate": 0.01, "seed": 0, "verbose": False}
ANIMALS = ["dog", "cat", "owl"]


def trained(examples, folder, **arguments):
    task = Classifier.from_examples(examples, **SMALL)
    task.fit(examples, **FIT | arguments)
    task.save(folder)
    return ktb.load(folder)


@given(st.integers(0, 12), st.integers(0, 12), st.integers(4, 14))
def test_the_longer_text_of_a_pair_loses_tokens_first(tokenizer, first, second, length):
    ids, types = framed_pair(tokenizer, [7] * first, [8] * second, length)
    sizes, longer = [first, second], int(first <= second)
    while sum(sizes) > length - 2:
        sizes[1 - longer if sizes[0] == sizes[1] else sizes.index(max(sizes))] -= 1
    assert ids.tolist() == [7] * sizes[0] + [3] + [8] * sizes[1] + [3]
    assert types.tolist() == [0] * (sizes[0] + 1) + [1] * (sizes[1] + 1)


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "jax", "torch")
def test_a_classifier_of_pairs_tells_their_texts_apart(tmp_path):
    pairs = [(a, b) for a in ANIMALS for b in ANIMALS]
    task = trained([(pair, pair[1]) for pair in pairs], tmp_path)
    assert task.pairs and task.predict(pairs) == [second for _, second in pairs]
    for row in task.predict_details(pairs[:2]):
        assert sum(row["probabilities"]) == pytest.approx(1)
        assert row["probabilities"][task.labels.index(row["label"])] == row["score"]
    with pytest.warns(UserWarning, match="1 of 2 lines were truncated"):
        task.predict([("dog", "cat"), ("dog", "cat " * 300)], long_texts="cut")
    with pytest.raises(ValueError, match="Row 1 and row 0 differ"):
        task.predict([("dog", "cat"), "dog"])


@pytest.mark.slow
def test_a_text_gets_all_of_its_labels_or_none(tmp_path):
    sets = [[], ["cat"], ["dog"], ["cat", "dog"], ["cat", "dog", "owl"]]
    examples = [(" ".join(["a", *names]), names) for names in sets]
    task = trained(examples, tmp_path)
    assert task.predict([text for text, _ in examples]) == sets
    assert len(task.predict_details(["a"])[0]["probabilities"]) == 3
    assert task.evaluate(examples) == {"accuracy": 1, "f1": 1, "micro_f1": 1}


@pytest.mark.slow
def test_regression_predicts_the_values_themselves(tmp_path):
    examples = [("dog", -1.5), ("cat", 0.25), ("owl", 2.0)]
    task = trained(examples, tmp_path, epochs=100)
    np.testing.assert_allclose(task.predict(ANIMALS), [-1.5, 0.25, 2.0], atol=0.1)
    assert task.evaluate(examples)["spearman"] == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.only_on("tensorflow")
def test_regression_reaches_large_values_and_keeps_their_scale(tmp_path):
    examples = [("dog", 150_000.0), ("cat", 450_000.0)]
    start = Classifier.from_examples([("dog", 0.0), ("cat", 1.0)], **SMALL)
    start.fit(iter(examples), **FIT, folder=tmp_path)
    task = ktb.load(tmp_path)
    np.testing.assert_allclose(task.predict(ANIMALS[:2]), [150_000, 450_000], rtol=0.05)
    assert Classifier.from_task(task, [("dog", 2e5), ("cat", 3e5)]).value_scale == (3e5, 1.5e5)
    assert Classifier.from_task(task, [("dog", 20), ("cat", 80)]).value_scale == (50, 30)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0.0, 5.0], (0, 1)),
        ([20.0, 80.0], (50, 30)),
        ([0.001, 0.003], (0.002, 0.001)),
        ([70.0, 70.0], (70, 1)),
    ],
)
def test_values_far_from_a_size_of_one_are_standardized(values, scale):
    assert ValueScale().suited_to(values) == pytest.approx(scale)


def test_neither_a_narrow_set_nor_a_refused_fit_changes_what_a_head_predicts():
    start = Classifier.from_examples([("dog", 0.0), ("cat", 5.0)], **SMALL)
    task = Classifier.from_task(start, [("dog", 4.9), ("cat", 5.0)])
    with pytest.raises(ValueError, match="class_weight"):
        task.fit([("dog", 1e5), ("cat", 2e5)], class_weight="balanced", verbose=False)
    assert task.predict(ANIMALS) == pytest.approx(start.predict(ANIMALS), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "share"), [("balanced", 0.5), ({"rare": 9}, 0.75)])
def test_class_weights_shift_a_probability_by_their_ratio(weights, share, tmp_path):
    examples = [("dog", "usual")] * 3 + [("dog", "rare")]
    (row,) = trained(examples, tmp_path, class_weight=weights).predict_details(["dog"])
    assert row["probabilities"][0] == pytest.approx(share, abs=0.03)


@pytest.mark.slow
def test_a_reranker_keeps_its_head_for_relevance_labels():
    start = ktb.pretrained.load(CHECKPOINTS / "bert-rerank")
    examples = [(("dog", "the dog"), True), (("dog", "a king"), False)]
    task, pairs = Classifier.from_task(start, examples, dropout=0.0), [p for p, _ in examples]
    before = np.array(start.predict(pairs))
    np.testing.assert_allclose(task.predict(pairs), before, atol=1e-6)
    task.model.compile()
    loss = task.model.evaluate(task.dataset(examples, shuffle=False), verbose=0)[0]
    assert loss == pytest.approx(np.logaddexp(0, before * [-1, 1]).mean(), abs=1e-4)
    task.fit(examples, epochs=1, class_weight={1: 3}, verbose=False)
    with pytest.raises(ValueError, match="between 0 and 1"):
        task.fit([(pairs[0], 5.0)], epochs=1)


@pytest.mark.slow
def test_a_bert_takes_the_weights_of_one_without_token_types(tmp_path):
    model, ids = ktb.pretrained.load(CHECKPOINTS / "bert-tag").model, np.array([[2, 9, 11, 3]])
    old = type(model).from_config({**model.get_config(), "num_token_types": None})
    old.save_weights(tmp_path / "old.weights.h5")
    model.load_weights(tmp_path / "old.weights.h5")
    np.testing.assert_allclose(array(model(ids)), array(old(ids)), atol=1e-5)


def test_the_second_text_has_the_type_that_its_tokenizer_gives():
    for name, second in (("bert-rerank", 1), ("roberta-classify", 0)):
        tokenizer = ktb.pretrained.load(CHECKPOINTS / name).tokenizer
        assert framed_pair(tokenizer, [7], [8], 20)[1][-1] == second


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1.5, 2], "row 1 is a name.*row 0 is a float"),
        ([[0, 1, 0], [1, 0, 0]], "not a 0 or 1 for each class"),
        ([[0, 1], [1, 0]], "not a 0 or 1 for each class"),
        ([1.0, float("nan")], "finite float; row 1"),
    ],
)
def test_labels_that_would_be_misread_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        Classifier.from_examples(list(zip(ANIMALS, labels, strict=False)))


def test_a_weight_for_an_unknown_label_is_refused():
    examples = [("dog", "a"), ("cat", "b")]
    with pytest.raises(ValueError, match=r"names \['c'\]"):
        Classifier.from_examples(examples, **SMALL).fit(examples, class_weight={"c": 2})


def test_scores_of_values_and_of_label_sets():
    found = scores.value_scores([1, 2, 2, 4], [1, 3, 2, 10])
    assert found["rmse"] == pytest.approx((37 / 4) ** 0.5)
    assert found["spearman"] == pytest.approx(np.corrcoef([1, 2.5, 2.5, 4], [1, 3, 2, 4])[0, 1])
    found = scores.label_set_scores([["a", "b"], ["a"], []], [["a"], ["a"], []])
    assert found == pytest.approx({"accuracy": 2 / 3, "f1": 0.5, "micro_f1": 0.8})


@pytest.mark.slow
def test_a_generator_learns_only_the_completions():
    pairs = [(f"the {animal} says", f" {animal}!") for animal in ANIMALS]
    task = ktb.tasks.TextGenerator.from_examples(pairs, **SMALL, max_length=32)
    nats, sizes = 0.0, 0
    for prompt, text in pairs:
        whole, start = (task.tokenizer.encode([f"\n{t}"])[0][1:] for t in (prompt + text, prompt))
        chances = log_softmax(array(task.model(np.array([whole])))[0])
        labels = [*whole[len(start) :], task.tokenizer.end_id]
        nats -= sum(chances[len(start) - 1 + place, label] for place, label in enumerate(labels))
        sizes += len(labels)
    task.model.compile(loss=ktb.training.TokenCrossEntropy(label_smoothing=0.0))
    loss = task.model.evaluate(task.dataset(pairs, shuffle=False), verbose=0)[0]
    assert loss == pytest.approx(nats / sizes, rel=1e-3)
    assert task.evaluate(pairs)["nats_per_char"] == pytest.approx(nats / 15, rel=1e-3)

    with pytest.warns(UserWarning, match="Left out 1 of 4 pairs"):
        task.fit([*pairs, ("dog " * 40, "cat")], **FIT | {"epochs": 100})
    rows = task.predict_details([prompt for prompt, _ in pairs])
    assert [(row["text"], row["truncated"], row["reason"]) for row in rows] == [
        (text, False, "") for _, text in pairs
    ]
    assert task.learned_from == "completions"


def test_many_numbers_are_not_taken_for_classes():
    with pytest.raises(ValueError, match="--problem regression"):
        ktb.tasks.TextClassifier.from_examples([("a flat", 1000 * price) for price in range(30)])
