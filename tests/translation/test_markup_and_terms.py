"""Markup and glossaries, through a model that was trained on neither."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.translation.attempts import MOST_MARKS

pytestmark = pytest.mark.filterwarnings("ignore:.*lines (are flagged|were truncated)")
TAG = re.compile("<[^<>]*>")


def test_tags_enclose_the_matching_words(translator):
    texts = {
        'The <a href="a. B">dog</a> sees a cat.': 'Der <a href="a. B">Hund</a> sieht eine Katze.',
        "<p>A cow can <i>call</i> a man.</p>": "<p>Eine Kuh kann einen Mann <i>rufen</i>.</p>",
        "  <ul><li>A cow sees a man.<li>🎉</ul>": "  <ul><li>Eine Kuh sieht einen Mann.<li>🎉</ul>",
        "A cow sees a <b>man. A man</b> sees a cow.": (
            "Eine Kuh sieht einen <b>Mann. Ein Mann</b> sieht eine Kuh."
        ),
    }
    assert translator.predict(list(texts), markup=True) == list(texts.values())


def test_elements_side_by_side_are_translated_apart(translator):
    labels = ["A cow sees a man", "The dog sees a cat"]
    row = "<nav><a><b>{}</b></a><a>{}</a> | <img/></nav>"
    found = translator.predict([row.format(*labels)], markup=True)
    assert found == [row.format(*translator.predict(labels))]


def test_a_file_may_have_an_element_over_several_lines(translator):
    lines = ['<?xml version="1.0"?>', "<book>", " <para>A cow sees a man.", " </para>", "</book>"]
    expected = [line.replace("A cow sees a man", "Eine Kuh sieht einen Mann") for line in lines]
    assert translator.predict([lines], markup=True) == [expected]


def test_placeholders_come_out_once_each(translator):
    marks = ["{name}", "%1$s", "${x}", "https://a.org/b?lang=en", "me@a.org", "👩🏽‍🚀"]
    texts = [f"The dog sees {mark} today." for mark in marks] + [f"A cat sees {' '.join(marks)}."]
    for text, output in zip(texts, translator.predict(texts, markup=True), strict=True):
        assert [output.count(mark) for mark in marks] == [text.count(mark) for mark in marks]
        assert "sees" not in output


def test_plain_text_keeps_what_is_to_be_copied(translator):
    marks = ["%(name)s", "{{name}}", "https://a.org/b?lang=en", "me@a.org?subject=a", "`the dog`"]
    texts = [f"The dog sees {mark} today." for mark in marks] + [f"A cat sees {' '.join(marks)}."]
    for text, output in zip(texts, translator.predict(texts), strict=True):
        assert [output.count(mark) for mark in marks] == [text.count(mark) for mark in marks]
        assert "sees" not in output


@pytest.mark.parametrize("markup", [False, True])
def test_a_fenced_block_is_copied(translator, markup):
    text = "A cow sees a man.\n```sh\nthe dog\n\n  sees a cat.\n```\nA cow sees a man."
    expected = text.replace("A cow sees a man", "Eine Kuh sieht einen Mann")
    found = translator.predict([text, text.split("\n")], markup=markup)
    assert found == [expected, expected.split("\n")]


def test_a_block_that_is_not_to_be_translated_is_copied(translator):
    kept = '<div translate="no"><p>A cow <b translate=no>sees</b> a man.</p></div>'
    found = translator.predict([f"{kept}<p>A cow sees a man.</p>"], markup=True)
    assert found == [f"{kept}<p>Eine Kuh sieht einen Mann.</p>"]


@given(
    st.lists(st.sampled_from([*"<>/&\"'. \n{}\0", "<b>", "</b>", "<p>", "dog", "\ufde0"])).map(
        "".join
    )
)
def test_malformed_markup_fails_no_batch_and_adds_no_tag(translator, text):
    good, bad = translator.predict(["The <b>dog</b> sees a cat.", text], markup=True, beams=1)
    assert good == "Der <b>Hund</b> sieht eine Katze."
    assert all(bad.count(tag) <= text.count(tag) for tag in re.findall(r"</?\w[^<>]*>", bad))


@pytest.mark.parametrize(
    "filler", ["<x/>" * (MOST_MARKS + 1), "<b>a</b>" + " dog" * 100_000], ids=len
)
def test_a_sentence_with_too_many_marks_or_words_is_left_and_flagged(translator, filler):
    text = f"A dog {filler} sees a cat."
    with pytest.warns(UserWarning, match="over 200 tags"):
        assert translator.predict([text], markup=True) == [text]


def test_a_glossary_is_a_dict_or_a_file(translator, tmp_path):
    (path := tmp_path / "terms.csv").write_text("en;de\ncat;Mieze\ndo;tun\ncat;Kater\n", "utf-16")
    texts = ["The dog sees a cat.", "The dog sees two cats.", "The <b>cat</b> sees a cat."]
    expected = ["Der Hund sieht eine Mieze.", "Der Hund sieht zwei Katzen."]
    many = {f"word{number} and more": "x" for number in range(10_000)}
    assert translator.predict(texts[:2], glossary={"cat": "Mieze", **many}) == expected
    (plain := tmp_path / "terms.json").write_text('{"cat": "Mieze"}', "utf-8-sig")
    assert translator.predict(texts[:2], glossary=plain) == expected
    with pytest.warns(UserWarning, match="several translations for 1 of its terms, such as 'cat'"):
        found = translator.predict(texts, glossary=path, markup=True)
    assert found == [*expected, "Die <b>Mieze</b> sieht eine Mieze."]


def test_a_term_that_the_model_finds_unlikely_brings_no_other_words(translator, pairs):
    terms = {"cat": "Mieze", "dog": "Köter", "horse": "Ross", "doctor": "Mediziner"}
    texts = [text for text, _ in pairs if terms.keys() & set(re.findall(r"\w+", text))][:300]
    outputs = zip(translator.predict(texts, glossary=terms), translator.predict(texts), strict=True)
    longer = [found for found, plain in outputs if len(found.split()) > len(plain.split())]
    assert len(texts) == 300 and len(longer) <= 3, longer


def test_a_term_stays_text(translator):
    (output,) = translator.predict(["A cow sees a cat."], glossary={"cat": "<i>&"}, markup=True)
    assert "&lt;i&gt;&amp;" in output and not TAG.search(output)


@pytest.mark.parametrize("glossary", [3, {"cat": ""}, {"cat": 1}, ["cat"], {"a " * 30: "b"}])
def test_a_bad_glossary_is_refused(translator, glossary):
    with pytest.raises(ValueError, match="`glossary`"):
        translator.predict(["A cat."], glossary=glossary)
