"""Entities as spans of the text as it was given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks import scores
from keras_transformer_blocks.text import spans
from keras_transformer_blocks.text.strings import as_strings

TAGS = ["O", "B-a", "I-a", "E-a", "S-a", "B-b", "I-b", "noun"]


@given(st.lists(st.text(" \t\n\0(/é東\u200b🙂a\u0301", max_size=12), min_size=1, max_size=3))
def test_each_word_stands_at_its_offset(texts):
    words = spans.words_in(as_strings(texts))
    for text, own, starts in zip(texts, *(each.to_list() for each in words), strict=True):
        own = [word.decode() for word in own]
        assert [text[at : at + len(word)] for word, at in zip(own, starts, strict=True)] == own
        assert "".join(own).count("a") == text.count("a")


@given(st.lists(st.lists(st.sampled_from(TAGS), max_size=6), min_size=1, max_size=3))
def test_spans_are_the_entities_that_evaluation_counts(rows):
    words = spans.words_in(as_strings(["xy " * len(tags) for tags in rows]))
    chances = np.eye(len(TAGS), dtype="float32")[[TAGS.index(t) for tags in rows for t in tags]]
    found = spans.spans_of(words, chances, TAGS)
    columns = (found[name].to_list() for name in ("labels", "starts", "ends"))
    for tags, *own in zip(rows, *columns, strict=True):
        wanted = [(kind.encode(), 3 * a, 3 * b + 2) for kind, a, b in scores.entities(tags)]
        assert list(zip(*own, strict=True)) == wanted


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_a_tagger_leaves_punctuation_out_of_its_entities():
    words = ["London", "/", "Paris", "(", "Siemens", ")", "New", "York", "é", "\ufffd"]
    tags = ["B-place", "O", "B-place", "O", "B-firm", "O", "B-place", "I-place", "O", "O"]
    examples = [(words[n:] + words[:n], tags[n:] + tags[:n]) for n in range(7)]
    task = ktb.tasks.TextTagger.from_examples(examples, num_layers=1, dropout=0.0)
    task.fit(examples, epochs=40, class_weight="balanced", verbose=False)
    text = " é\t\ud83d  London/Paris (Siemens) New\nYork"
    found, nothing = task.entities([text, ""])
    assert [(text[each["start"] : each["end"]], each["label"]) for each in found] == [
        ("London", "place"),
        ("Paris", "place"),
        ("Siemens", "firm"),
        ("New\nYork", "place"),
    ]
    assert nothing == [] and all(0.5 < each["score"] <= 1 for each in found)
