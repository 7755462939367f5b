"""Each encoder-only task learns a rule of the synthetic corpus, and keeps it through a save."""

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close

pytestmark = pytest.mark.slow
M, T = ktb.models, ktb.tasks


def small(kind, tokenizer, **options):
    size = (tokenizer.vocabulary_size, 32, 1, 2, 32)
    return kind(*size, position="rotary", norm_placement="pre", scale_embeddings=True, **options)


def trained(task, examples, folder, **options):
    task.fit(examples[:-100], **{"epochs": 4, "batch_tokens": 512, **options}, verbose=False)
    task.save(folder)
    return ktb.load(folder)


def test_the_classifier_keeps_its_labels_names(pairs, tokenizer, tmp_path):
    examples = [(text, "größer" if " two " in text.lower() else 7) for text, _ in pairs[:1500]]
    task = T.TextClassifier(small(M.SequenceClassifier, tokenizer), tokenizer, ["größer", 7])
    task = trained(task, examples, tmp_path)
    assert task.evaluate(examples[-100:])["accuracy"] > 0.95
    first, second = task.predict_details(["The dog sees two cats.", "The dog sees a cat."])
    assert (first["label"], second["label"]) == ("größer", "7") and 0.5 < first["score"] <= 1
    with pytest.warns(UserWarning, match=r"\['other'\] count as errors"):
        assert task.evaluate([("a", "other")])["accuracy"] == 0


def test_the_tagger_labels_words_and_ends_with_its_best_f1(pairs, tokenizer, tmp_path):
    tags = {"two": "B-many", "dogs": "I-many", "king": "B-man"}
    sentences = [text.replace(".", " .").split() for text, _ in pairs[:1500]]
    examples = [(words, [tags.get(word, "O") for word in words]) for words in sentences]
    model = small(M.TokenClassifier, tokenizer, num_classes=4)
    task = T.TextTagger(model, tokenizer, ["O", *tags.values()], max_length=40)
    task = trained(task, examples, tmp_path, validation_examples=examples[:50], epochs=6)
    assert task.evaluate(examples[-100:])["f1"] > 0.95
    row, empty = task.predict_details([" Zürich\u00a0sees  two dogs", ""])
    assert row["words"] == ["Zürich", "sees", "two", "dogs"] and empty["labels"] == []
    assert row["labels"][1:] == ["O", "B-many", "I-many"]
    assert task.predict([["New York", "sees", "two", "dogs"]])[0][1:] == row["labels"][1:]
    assert task.predict(["a king sees two dogs " * 40]) == [
        ["O", "B-man", "O", "B-many", "I-many"] * 40
    ]
    with pytest.warns(UserWarning, match="first 40 tokens.*begins 'king king"):
        assert len(task.predict(["king " * 99], long_texts="cut")[0]) == 39
    ((_, labels),) = task.dataset([(["king", "New York"] * 50, ["B-man", "O"] * 50)])
    assert np.bincount(labels[labels >= 0]).tolist() == [50, 0, 0, 50]


def test_the_mask_filler_finds_a_word_from_its_context(tokenizer, tmp_path):
    lines = ["The dog sees a cat.", "A king can call two men."] * 300
    task = trained(
        T.MaskFiller(small(M.MaskedLM, tokenizer), tokenizer), lines, tmp_path, epochs=20
    )
    texts = ["The dog [MASK] a cat[MASK]", "[MASK] king can call two men.", "No  gap", ""]
    assert task.predict(texts) == [*lines[:2], "No  gap", ""]
    (row,) = task.predict_details(texts[:1], n_best=2)
    assert [best for best, _ in row["candidates"]] == ["sees", "."] and row["length"] == 2
    assert all(1 > first > second > 0 for first, second in row["scores"])
    assert task.evaluate(lines[:100])["accuracy"] > 0.9


def test_the_embedder_learns_to_match_translations(pairs, tokenizer, tmp_path):
    task = T.TextEmbedder(small(M.TextEncoder, tokenizer, pooling="mean"), tokenizer)
    assert task.evaluate(pairs[-100:])["accuracy"] < 0.1
    task = trained(task, pairs, tmp_path, batch_tokens=1024)
    assert task.evaluate(pairs[-100:])["accuracy"] > 0.7
    ids = np.append(tokenizer.tokenize("a dog"), 3)
    assert_close(np.array(task.predict([" a dog"])), array(task.model(ids[None])))


def test_pairs_with_a_text_in_common_are_not_pushed_apart(tokenizer):
    task = T.TextEmbedder(small(M.TextEncoder, tokenizer, pooling="mean"), tokenizer)
    ((_, labels),) = task.dataset([("a", "x"), ("b", "y"), ("c", "x")], shuffle=False)
    assert labels.numpy().tolist() == [0, 1, 0] * 2


def test_a_task_keeps_its_head_for_known_labels_and_gets_a_new_one_for_others():
    examples = [("a dog", "a"), ("a cat", "b"), ("a cow", "c")]
    start = T.TextClassifier.from_examples(examples, hidden_dim=8, num_layers=1)
    same = T.TextClassifier.from_task(start, examples[1:], dropout=0.5)
    assert same.model is not start.model and same.model.options.dropout == 0.5
    assert same.predict_details(["a hen"]) == start.predict_details(["a hen"])
    assert T.TextClassifier.from_task(start, [("a", "c"), ("b", "d")]).labels == ["c", "d"]


def test_signs_of_a_damaged_table_get_a_warning():
    examples = [("a dog", "good"), (" ", "Good."), ("a cow", "bad")]
    with pytest.warns(UserWarning, match="'Good.' and 'good' are two classes"):
        task = T.TextClassifier.from_examples(examples, hidden_dim=8, num_layers=1)
    with pytest.warns(UserWarning, match="swapped"):
        T.TextClassifier.from_task(task, [("good", f"text {index}") for index in range(30)])
    with pytest.warns(UserWarning, match="1 of 3 texts are empty"):
        task.dataset(examples)


def classifier(tokenizer, labels=("a", "b"), **options):
    return T.TextClassifier(small(M.SequenceClassifier, tokenizer), tokenizer, labels, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: classifier(t, ["a", "b", "c"]), "3 labels but the model has `num_classes=2`"),
        (lambda t: classifier(t, ["a", "a"]), "each class once"),
        (lambda t: classifier(t).dataset([("text", "c")]), "'c' is not one of"),
        (lambda t: classifier(t).dataset([("text", float("nan"))]), "string or a whole number"),
        (lambda t: classifier(t).predict(["a"], beams=2), "no option `beams`"),
        (lambda t: T.TextClassifier.from_task("run", []), "ktb.load"),
        (lambda t: T.TextClassifier.from_task(classifier(t), [], position="alibi"), "trained with"),
        (lambda t: T.MaskFiller.from_examples("a b", hiden_dim=8), "Did you mean `hidden_dim`"),
        (lambda t: T.MaskFiller(small(M.CausalLM, t), t), "needs a MaskedLM"),
        (lambda t: T.TextEmbedder(small(M.TextEncoder, t), t), "needs `pooling`"),
        (
            lambda t: T.TextTagger(small(M.TokenClassifier, t), t, ["a", "b"]).dataset(
                [("x", ["a"])]
            ),
            "Row 0 needs a list of words",
        ),
        (
            lambda t: T.MaskFiller(
                M.MaskedLM(t.vocabulary_size, 8, 1, 2, 8, position="learned"), t, max_length=600
            ),
            "512 learned positions",
        ),
    ],
)
def test_mistakes_are_named(tokenizer, call, message):
    with pytest.raises(ValueError, match=message):
        call(tokenizer)
