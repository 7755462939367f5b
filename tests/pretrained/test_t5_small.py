"""The classic faults of machine translation, on the real t5-small. It is downloaded, 240 MB."""

import warnings

import pytest

import keras_transformer_blocks as ktb
from tests.serving.client import rows_of, serve

pytestmark = [pytest.mark.slow, pytest.mark.release]


@pytest.fixture(scope="module")
def t5():
    return ktb.pretrained.load("google-t5/t5-small", prefix="translate English to German:")


def unflagged(task, text, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return task.predict([text], **options)[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Good morning! How are you? I am fine.", ["Morgen", "Wie", "Ich"]),
        ("The door is old. It does not close.", ["Tür", "nicht"]),
        ("The train is late. 🌊 It is raining.", ["Zug", ". 🌊 ", "regnet"]),
        ("The train is late.[1] We are waiting.", ["Zug", ".[1] ", "warten"]),
        ("<p>The train is late.</p> <p>We are waiting.</p>", ["Zug", ".</p> <p>", "warten"]),
        ("The train is late. **We** are waiting.", ["Zug", "warten"]),
    ],
)
def test_no_sentence_is_lost(t5, text, words):
    output = unflagged(t5, text)
    assert [word for word in words if word not in output] == [], output


def test_what_has_no_words_passes_through(t5):
    texts = ["\u200b", "-", "12345", "🎉"]
    assert t5.predict(texts) == texts


def test_markup_is_kept(t5):
    output = unflagged(t5, "Click <b>Save</b>, {name}.", markup=True)
    assert "<b>Speichern</b>" in output and output.count("{name}") == 1
    address = "https://example.org/help?lang=en"
    assert unflagged(t5, f"Visit {address} for help.", markup=True).split().count(address) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello %(name)s", "Hallo %(name)s"),
        ("Visit https://a.org/help?lang=en now.", "Besuchen Sie https://a.org/help?lang=en jetzt."),
        ("Run `pip install acme` first.", "Starten Sie zuerst `pip install acme`."),
        ("[a link](docs/x.md)", "[ein Link](docs/x.md)"),
        ("It was <s>10</s> but now it is five.", "Es war <s>10</s>, aber jetzt ist es fünf."),
        ("Please do not\nreturn the device.", "Bitte geben Sie das Gerät nicht zurück."),
        ("WASH YOUR HANDS BEFORE EATING.", "WASCHEN SIE IHRE HÄNDE BEVOR SIE ESSEN."),
    ],
)
def test_plain_text_needs_no_option(t5, text, expected):
    assert unflagged(t5, text) == expected


def test_a_sentinel_stays_one_token(t5):
    sentinel = t5.tokenizer.encode(["<extra_id_0>"])[0][0]
    assert sentinel in t5._ids_read("The <extra_id_0> is old.")


def test_a_term_costs_no_other_word_and_brings_its_own_characters(t5):
    terms = {"lamp": "Leuchte", "doctors": "Ärzte"}
    assert unflagged(t5, "Ask the doctors.", glossary=terms) == "Fragen Sie die Ärzte."
    assert unflagged(t5, "The floor lamp is old.", glossary=terms) == "Die Boden-Leuchte ist alt."


def test_unknown_characters_are_carried_over_or_flagged(t5):
    assert unflagged(t5, "He lives in Łódź.") == "Er lebt in Łódź."
    assert "\ufffd" not in unflagged(t5, "Click <b>Save</b>, {name}.")
    texts = ["Doctors recommend apples.", "Doctors like 🍎 very much.", "你好吗。"]
    with pytest.warns(UserWarning, match="3 of 3 lines are flagged.*unknown characters"):
        outputs = t5.predict(texts)
    assert "🍎rzte" not in outputs[1] and outputs[2] == texts[2]
    assert all(row["truncated"] for row in t5.predict_details(texts))


def test_fine_tuning_adds_characters(t5, tmp_path):
    pairs = [
        ("The doctors are here.", "Die Ärzte sind hier."),
        ("Doctors help people.", "Ärzte helfen Menschen."),
        ("Apples are healthy.", "Äpfel sind gesund."),
        ("Moscow is Москва, and a long way to Владивосток.", "Moskau ist Москва."),
        ("A list of signs.", "".join(map(chr, range(0x4E00, 0x4E20)))),  # more than the spare ids
    ]
    with pytest.warns(UserWarning, match="read only once"):
        assert ktb.tasks.Translator.from_task(t5, iter(pairs)).tokenizer is t5.tokenizer
    task = ktb.tasks.Translator.from_task(t5, pairs, lora_rank=4)
    assert task.tokenizer.decode(task.tokenizer.encode(pairs[3])) == list(pairs[3])
    assert task.model.vocabulary_size > t5.model.vocabulary_size == t5.tokenizer.vocabulary_size
    task.fit(pairs, epochs=10, batch_tokens=64, verbose=False)
    task.save(tmp_path)
    assert unflagged(ktb.load(tmp_path), "Doctors recommend apples.") == "Ärzte empfehlen Äpfel."


def test_context_and_terms_in_python_and_in_the_export(t5, tmp_path):
    lines = ["I bought a lamp.", "It is very bright."]
    assert t5.predict([lines], context=1)[0][1] == "Sie ist sehr hell."
    options = {"context": 1, "markup": True, "glossary": {"lamp": "Leuchte"}}
    texts = ["I bought a <b>lamp</b>. It is very bright.", "He lives in Łódź.", "Doctors agree."]
    export = t5.export(tmp_path, **options)
    rows = rows_of(serve({export: {"": ("serving_default", {"text": texts})}})[export][""])
    assert rows == [pytest.approx(row, abs=1e-3) for row in t5.predict_details(texts, **options)]
    assert "eine <b>Leuchte</b>" in rows[0]["text"] and "Sie ist sehr hell." in rows[0]["text"]
    assert [row["truncated"] for row in rows] == [False, False, True]
