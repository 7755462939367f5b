"""All of a long text counts, and a row says when it does not."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.text.pairs import in_step
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.windows import Reader
from tests.helpers import array, log_softmax, randomize
from tests.pretrained.agreement import CHECKPOINTS

M, T = ktb.models, ktb.tasks
LONG = "The dog sees a cat. " * 6 + "I know that two birds have fed the king."


def small(kind, tokenizer, **options):
    return randomize(kind(tokenizer.vocabulary_size, 16, 1, 2, 16, **options))


def classifier(tokenizer, labels="ab", pairs=False, **options):
    model = small(M.SequenceClassifier, tokenizer, num_classes=len(labels), **options)
    return T.TextClassifier(model, tokenizer, list(labels), max_length=16, pairs=pairs)


def by_window(task, *texts, **options):
    reader = Reader(task.tokenizer, task.max_length, **options)
    read = reader.of_texts if len(texts) == 1 else reader.of_pairs
    ids = read(*(as_strings([text]) for text in texts)).ids.to_list()
    assert len(ids) > 2
    return array(task.model(np.array(ids)))


@pytest.mark.any_backend
def test_a_classifier_takes_the_mean_of_its_windows_or_if_asked_the_first(tokenizer):
    task = classifier(tokenizer)
    logits = by_window(task, LONG)
    for choice, own, reason in (("windows", logits.mean(0), ""), ("cut", logits[0], "input")):
        _, row = task.predict_details(["a", LONG], long_texts=choice)
        np.testing.assert_allclose(row["probabilities"], np.exp(log_softmax(own)), atol=1e-4)
        assert (row["truncated"], row["reason"]) == (bool(reason), reason)
    with pytest.raises(ValueError, match="long_texts"):
        task.predict([LONG], long_texts="all")


def test_one_window_is_enough_for_a_reranker_and_for_one_of_several_labels(tokenizer):
    task = classifier(tokenizer, "x", pairs=True, problem="regression")
    best = by_window(task, "a king", LONG, overlap=0.5).max()
    assert task.predict([("a king", LONG)]) == pytest.approx([best], abs=1e-4)
    with pytest.raises(ValueError, match="learned from pairs"):
        task.predict(["a king"])
    task = classifier(tokenizer, problem="multi_label")
    chances = 1 / (1 + np.exp(-by_window(task, LONG).max(0)))
    np.testing.assert_allclose(task.predict_details([LONG])[0]["probabilities"], chances, atol=1e-4)


def test_a_vector_is_the_mean_of_the_windows_at_length_one(tokenizer):
    model = small(M.TextEncoder, tokenizer, pooling="mean", unit_length=True)
    task = T.TextEmbedder(model, tokenizer, max_length=16)
    mean = by_window(task, LONG).mean(0)
    np.testing.assert_allclose(task.predict([LONG])[0], mean / np.linalg.norm(mean), atol=1e-4)


def test_every_word_is_tagged_as_in_a_text_that_fits(tokenizer):
    # Its tags depend on no token that is further away than half an overlap.
    model = small(M.TokenClassifier, tokenizer, num_classes=3, position="rotary", sliding_window=2)
    tags, bias = ["O", "B-x", "I-x"], model.weights[-1]
    bias.assign(bias - array(model(np.array(tokenizer.encode([LONG]))))[0].mean(0))  # All occur.
    task, wide = (T.TextTagger(model, tokenizer, tags, max_length=each) for each in (24, 256))
    texts = [LONG * 2, "", "a dog"]
    assert task.predict(texts) == wide.predict(texts) and len(set(task.predict(texts)[0])) > 1
    for own, whole in zip(task.entities(texts), wide.entities(texts), strict=True):
        assert own == [pytest.approx(each, abs=1e-4) for each in whole]
    with pytest.warns(UserWarning, match="1 of 3 lines were truncated.*max_items"):
        assert task.predict(texts, max_items=2) == [row[:2] for row in task.predict(texts)]
    assert [row["reason"] for row in task.predict_details(texts, max_items=2)] == ["items", "", ""]


def test_every_mask_is_filled_as_in_a_text_that_fits(tokenizer):
    model = small(M.MaskedLM, tokenizer, position="rotary", sliding_window=2)
    task, wide = (T.MaskFiller(model, tokenizer, max_length=each) for each in (24, 256))
    texts = ["a dog", "The dog [MASK] a cat. " * 12 + "A king[MASK]"]
    assert task.predict(texts) == wide.predict(texts) and "[MASK]" not in task.predict(texts)[1]
    _, row = task.predict_details(texts, long_texts="cut")
    assert row["text"].endswith("[MASK]") and row["reason"] == "input"


def test_a_checkpoints_own_mask_is_filled():
    task = ktb.pretrained.load(CHECKPOINTS / "roberta-fill-mask")
    own, usual = task.predict_details(["The <mask> barks.", "The [MASK] barks."])
    assert own["length"] == 1 and own["candidates"] == usual["candidates"]


class Frame(list):
    columns = ("text",)


@pytest.mark.parametrize("table", [{"text": ["a dog", "a cat"]}, Frame(["text"])])
def test_the_names_of_a_tables_columns_are_never_read_as_its_texts(tokenizer, table):
    tagger = T.TextTagger(small(M.TokenClassifier, tokenizer), tokenizer, ["O", "x"])
    calls = [classifier(tokenizer).predict, tagger.predict, tagger.entities]
    for call in (*calls, T.MaskFiller.from_examples, T.Translator.from_examples):
        with pytest.raises(ValueError, match="has columns"):
            call(table)


def test_a_task_can_be_pickled_and_copied(tokenizer):
    task = classifier(tokenizer)
    for other in (pickle.loads(pickle.dumps(task)), copy.deepcopy(task)):
        assert other.model is not task.model
        assert other.predict_details([LONG]) == task.predict_details([LONG])


def rows_in(task, examples):
    """Each row of a pass, as text without padding, and its label."""
    batches = [tuple(map(array, batch)) for batch in task.dataset(examples, shuffle=False)]
    assert max(ids.shape[1] for ids, _ in batches) <= task.max_length
    return [
        both
        for ids, labels in batches
        for both in zip(task.tokenizer.decode(ids.astype(int)), labels, strict=True)
    ]


@pytest.mark.parametrize("query", [None, "a king"])
def test_a_classifier_learns_from_all_of_a_long_text(tokenizer, query):
    task = classifier(tokenizer, pairs=query is not None)
    texts = [text if query is None else (query, text) for text in (LONG, "a cat")]
    *windows, (short, label) = sorted(
        rows_in(task, zip(texts, "ab", strict=True)), key=lambda row: row[1]
    )
    assert short.endswith("a cat") and label == 1 and {label for _, label in windows} == {0}
    assert all(text.startswith(query or "") for text, _ in windows)
    assert any(text.endswith("the king.") for text, _ in windows)


def test_an_embedder_learns_from_all_of_a_long_text_with_each_sides_prompt(tokenizer):
    model = small(M.TextEncoder, tokenizer, pooling="mean")
    prompts = {"query": "I", "passage": "that"}
    task = T.TextEmbedder(model, tokenizer, max_length=16, prompts=prompts)
    texts, labels = zip(*rows_in(task, [("a king", LONG)]), strict=True)
    queries, windows = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    assert set(queries) == {"I a king"} and len(set(labels)) == 1
    assert all(text.startswith("that") for text in windows) and windows[-1].endswith("the king.")


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 20), st.integers(1, 20))
def test_training_windows_hold_every_token(first, second, size, other_size):
    texts, sizes = [list(range(first)), list(range(second))], [size, other_size]
    for ids, most, windows in zip(
        texts, sizes, zip(*in_step(texts, sizes), strict=True), strict=True
    ):
        assert {each for window in windows for each in window} == set(ids)
        assert max(map(len, windows)) <= most
        assert len(ids) <= most or sum(map(len, windows)) == len(ids)


def test_a_tagger_reads_each_sentence_of_a_long_text_alone(tokenizer):
    model = small(M.TokenClassifier, tokenizer, num_classes=3)
    task = T.TextTagger(model, tokenizer, ["B-x", "B-y", "B-z"], max_length=24)
    sentences = [
        "The dog sees a cat.",
        "Two birds see Mr. King!",
        "I know that\nthe king sleeps.",
    ] * 3
    text, short = "  ".join(sentences), "A dog. A cat."
    assert task.predict([short, f" {text}", ""]) == [
        *task.predict([short]),
        [label for row in task.predict(sentences) for label in row],
        [],
    ]
    starts = np.cumsum([0, *(len(each) + 2 for each in sentences[:-1])])
    alone = [
        (at + each["start"], each["score"])
        for at, row in zip(starts, task.entities(sentences), strict=True)
        for each in row
    ]
    found = [(each["start"], each["score"]) for each in task.entities([short, text])[1]]
    np.testing.assert_allclose(found, alone, atol=1e-4)
