import pytest
import regex
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.translation.sentences import split_sentences, unwrapped


def split(texts):
    rows = split_sentences(tf.constant(texts, tf.string), tf.ones(len(texts), tf.bool)).to_list()
    return [[sentence.decode() for sentence in row] for row in rows]


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Smith paid 3.50 euros.",
        "Dr. Smith paid 3.50 euros. |Mrs. J. K. Jones did not!  |Why? |Nobody knows…",
        'He said "Stop." |"Why?" she asked. |(It was 1999.) |2000 came.',
        "See e.g. Fig. 3 of the U.S. Senate, i.e. No. 5 vs. No. 6, etc. and so on.",
        "Am 3. Oktober kam er, z. B. mit ca. 20 Leuten. |„Gut“, sagte sie.",
        "Visit example.com or Yahoo! today. |¿Qué pasa?",
        "A title\n|A line, no stop\r\n\r\n  |last",
        "\n|After a break",
        "東京です。|「はい。」|そうですか？",
        "« Bonjour. » |Il part. |« Oui ! » |- Yes. |- Never. |»Gut«, sagte er.",
        "a dog runs . |a cat sits .",
        "It is late. 🌊 |It is cold! 👩‍🚀🇩🇪 |We go.",
        "It is late.[1] |We go.[2][note 3] |They stay.² |It ends.<sup>4</sup> |Yes.",
        "<p>|It is late.</p> <p>|We go.</p><p>|They stay.",
        "It is <b>late.</b> |<i>We</i> go. |**We** go. |_It is late._ |&quot;Go.&quot;&nbsp;|Now.",
        "Ուշ է։ |Մենք գնում ենք։",
        "دیر ہو گئی۔ |ہم جاتے ہیں۔",
        "ሰላም ነው። |እንሂድ።",
        "နောက်ကျပြီ။|သွားမယ်။",
        "देर हो गई॥ |हम जाते हैं। |ठीक",
        "値は３．５です．|次です．",
        "彼は「行きます。」と言った。|次です。",
        "He paid 3.50. |Smith is 25. |He took plan B. |It has pens etc. |They left.",
        "1. The first step",
    ],
)
def test_boundaries(marked):
    assert split([marked.replace("|", "")]) == [marked.split("|")]


@pytest.mark.parametrize(
    "marked",
    [
        "Please do not~return the device.",
        "We met the~President and Dr.~Smith on a~day in May.\nThen we left.",
        "This line is about as long as the lines of an old letter are,~London being far.",
        "This line is about as long as the lines of an old letter are and~has no stop",
        "- Do not~return it.\n- Keep the\n- box.\na) one thing\nb) another.",
        "wash the dishes\nfeed the cat\n\nmilk\neggs\nbread.",
        "Roses are red,\nviolets are blue.",
        "The woods are lovely, dark and deep\nBut I have promises to keep.",
        "# A heading\nsome text.",
        "Buy these things:\nred apples.\nand so on\n\nand on.",
    ],
)
def test_only_a_line_break_inside_a_sentence_becomes_a_space(marked):
    texts = tf.constant([marked.replace("~", wrap) for wrap in ("\n", " \r\n  ")])
    assert unwrapped(texts).numpy().tolist() == [marked.replace("~", " ").encode()] * 2


def test_every_terminator_of_unicode_ends_a_sentence():
    stops = regex.findall(r"[^\P{Sentence_Terminal}\u2024]", "".join(map(chr, range(0x20000))))
    assert len(stops) > 150
    texts = [f"It is late{stop} We go" for stop in stops]
    assert split(texts) == [[f"It is late{stop} ", "We go"] for stop in stops]


@given(
    st.lists(st.text("Aa3 «».!\n\0。”\u00a0") | st.text(st.characters(codec="utf-8")), max_size=4)
)
def test_nothing_is_lost_and_no_row_changes_another(texts):
    rows = split(texts)
    assert list(map("".join, rows)) == texts
    assert rows == [split([text])[0] for text in texts]
