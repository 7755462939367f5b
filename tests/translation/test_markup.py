"""Marks and terms around a made-up model, whose words and attention are given."""

import html
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer_blocks.translation import entities, markup, stand_ins
from keras_transformer_blocks.translation.alignment import Attention
from keras_transformer_blocks.translation.marked import as_parts
from keras_transformer_blocks.translation.restoring import restored
from keras_transformer_blocks.translation.terms import Glossary


def marks_in(text):
    return [each.decode() for each in markup.masked(tf.constant([text]))[1].texts.numpy()]


def translated(text, model, terms=None):
    """`model` maps the words that it reads to pairs: a word, and the index of its source."""
    masked, marks = markup.masked(tf.constant([text]))
    _, parts = as_parts(masked, (tf.constant([0]), marks), terms and Glossary(terms))
    read = b"".join(parts.read.numpy()).decode().split()
    written = model(read)
    scores = np.zeros((1, len(written) + 2, len(read) + 1), "float32")
    for place, (_, index) in enumerate(written):
        scores[0, place, index] = 1
    pieces = [tf.constant([*words, ""]) for words in (read, [word for word, _ in written])]
    attention = Attention(tf.constant(scores), *pieces, tf.constant(""))
    output = tf.constant(" ".join(word for word, _ in written))
    return restored(output, parts, parts.read, attention, masked[0]).text.numpy().decode()


def backwards(words):
    return [(word.upper(), index) for index, word in enumerate(words)][::-1]


@pytest.mark.parametrize(
    "mark",
    [
        *("{name}", "{0}", "{}", "{{ user.name }}", "${x}", "%{n}", "{n:>3}", "$HOME", "&product;"),
        *("%s", "%1$s", "%(name)s", "%.2f", "%@", "%1", "<code>a. B</code>", "X1X", "\ufde2"),
        *("https://a.org/b?lang=en&amp;c=d", "https://a.org/A_(b)", "www.a.org", "a.b+c@d-e.org"),
        *("🎉", "👩🏽‍🚀", "🇩🇪", "1️⃣", "<br>", '<img alt="a > b. C">', "<x/>", "<!-- a <b> c -->"),
        "<script>if (a<b) c('</i>')</script>",
        *("`a. B`", "a.org/b?c=d", "{% if a %}", '<i translate="no">a <i>b</i>. C</i>'),
    ],
)
def test_a_mark_is_found_whole(mark):
    assert marks_in(f"See ({mark}), or {mark}.") == [mark, mark]


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("See [a link](docs/x.md) or ![it](a_(b).png 'x'", ["docs/x.md"]),
        ("Hi %(name)s, <b>{{name}}</b> 🎉 &amp; ``a b``.", ["%(name)s", "{{name}}", "``a b``"]),
        ("Ask jürgen@a.de?subject=b&cc=c.", ["jürgen@a.de?subject=b&cc=c"]),
        ("It`s 5% of $20, isn`t it? ``Yes'' and ``no''. [1] (a)", []),
    ],
)
def test_plain_text_has_only_marks_to_copy(text, marks):
    found = markup.masked_in_plain_text(tf.constant([text]))[1].texts.numpy()
    assert [each.decode() for each in found] == marks


def test_stand_ins_become_their_marks_once_each():
    texts = tf.constant(["X2X a X1X.", "b X1X,X1X,X7X!", "c"])
    counts = tf.constant([0, 2, 4]), tf.constant([2, 2, 0])
    found, lacked = stand_ins.put_back(texts, *counts, tf.constant(["%s", "X1X", "{a}", "{b}"]))
    assert found.numpy().tolist() == [b"X1X a %s.", b"b {a},, {b}!", b"c"]
    assert lacked.numpy().tolist() == [False, True, False]


def test_a_link_is_mended_or_reported():
    texts, sources = tf.constant([["[b ] (X1X)."], ["b X1X."]]), tf.constant(["[a](X1X)."] * 2)
    found, is_broken = stand_ins.with_links_closed(texts, sources)
    assert found[0, 0] == "[b](X1X)." and is_broken.numpy().tolist() == [False, True]


@pytest.mark.parametrize(
    "text", ["a < b > c", "5% of 100%ig", "a <b>c", "a</i> b", "a <b><i>x</b></i> c", '<a b="c>d']
)
def test_what_is_malformed_is_text(text):
    assert marks_in(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one <b>two</b> three four", "FOUR THREE <b>TWO</b> ONE"),
        ('<a href="x">one <i>two</i></a> three', 'THREE <a href="x"><i>TWO</i> ONE</a>'),
        ("<i>one</i> two <i>three</i>", "<i>THREE</i> TWO <i>ONE</i>"),
        ("one <b>{name}</b> %s", "%s <b>{name}</b> ONE"),
        ("r&amp;d &lt;b&gt; caf&eacute; &#x41;", "A CAFÉ &lt;B&gt; R&amp;D"),
        ("a < b & c", "C & B < A"),
        ("say &quot;no&quot;", "&quot;NO&quot; SAY"),
    ],
)
def test_marks_follow_their_words(text, expected):
    assert translated(text, backwards) == expected


@pytest.mark.parametrize("text", ["one 🍕 two <img/>three<x/> four", "one <a></a>two 🎉, three"])
def test_points_keep_their_places_and_spaces(text):
    assert translated(text, lambda words: [(w, i) for i, w in enumerate(words)]) == text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([("Hallo", 0), ("Welt", 2)], "Hallo {name} Welt"),
        ([("Hallo", 0), ("Hund", 1), ("Welt", 2)], "Hallo {name} Welt"),
        ([("X1X", 0), ("X1X", 1), ("X2X", 2)], " {name} "),
        ([], "{name}"),
    ],
)
def test_a_placeholder_comes_out_once_whatever_the_model_writes(written, expected):
    assert translated("Hello {name} world", lambda _: written) == expected


def test_a_stand_in_from_the_context_does_not_come_out():
    assert translated("Welcome back", lambda _: [("Willkommen", 0), ("X1X", 1)]) == "Willkommen "


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("the lamp is on", "die Lampe ist an", "die Leuchte ist an"),
        ("the LAMP is on", "die leuchten ist an", "die Leuchten ist an"),
        ("the lamp is on", "die Tischleuchte ist an", "die Tisch-Leuchte ist an"),
        ("an egg", "eine Eizelle", "eine Ei"),
        ("the lamps are on", "die Lampen sind an", "die Lampen sind an"),
        ("lamp and lamp", "Leuchte und Lampe", "Leuchte und Leuchte"),
        ("a street lamp", "eine Straßen Lampe", "eine Laterne"),
        ("a <b>street</b> lamp", "eine Straßen Lampe", "eine <b>Laterne</b>"),
        ("tell us US news", "sag uns US Neues", "sag uns USA Neues"),
    ],
)
def test_a_term_gets_its_translation(text, written, expected):
    terms = {"lamp": "Leuchte", "street lamp": "Laterne", "lamp and street": "-", "US": "USA"}
    terms["egg"] = "Ei"
    words = [(word, index) for index, word in enumerate(written.split())]
    assert translated(text, lambda _: words, terms) == expected


@given(
    st.lists(st.lists(st.sampled_from("abc"), max_size=8).map(" ".join), max_size=3),
    st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(" ".join), min_size=1),
)
def test_terms_are_found_as_a_regular_expression_finds_them(texts, terms):
    glossary = Glossary({term: term.upper() for term in terms})
    rows, parts = as_parts(tf.constant(texts, tf.string), None, glossary)
    found = [b"".join(row).decode() for row in rows.with_values(parts.switched).to_list()]
    pattern = "|".join(sorted(terms, key=len, reverse=True))
    assert found == [re.sub(pattern, lambda term: term[0].upper(), text) for text in texts]


def test_entities_are_read_as_python_reads_them():
    texts = ["&amp;lt; &#228;&#xE4;&#X1F389; &euro; &apos;", "& &; &#; a&b"]
    assert [each.decode() for each in entities.decoded(tf.constant(texts)).numpy()] == [
        html.unescape(text) for text in texts
    ]


TREES = st.recursive(
    st.sampled_from(["one ", "two", " three, ", "{n}", "🎉", "<x/>", "&amp;", " "]),
    lambda inner: (
        st.lists(inner, max_size=3).map("".join)
        | st.tuples(st.sampled_from("abi"), inner).map(
            lambda e: f'<{e[0]} k="&lt;">{e[1]}</{e[0]}>'
        )
    ),
)
WORDS = st.sampled_from(["eins", "<b>", "</a>", "&", '">', "X1X", "X2X,", "]]>", "<!--", "."])


def nesting(text):
    root = ElementTree.fromstring(f"<root>{text}</root>")
    return sorted(
        (outer.tag, inner.tag, str(inner.attrib)) for outer in root.iter() for inner in outer
    )


@settings(max_examples=100)
@given(TREES, st.lists(st.tuples(WORDS, st.integers(0, 9)), max_size=6))
def test_any_output_keeps_the_tags_their_nesting_and_the_placeholders(text, written):
    text = f"go {text}"
    output = translated(text, lambda read: [(word, i % len(read)) for word, i in written])
    assert nesting(output) == nesting(text)
    assert [output.count(each) for each in ("{n}", "🎉")] == [text.count("{n}"), text.count("🎉")]
