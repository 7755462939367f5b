import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks import paragraphs


@pytest.fixture(scope="module")
def sentences(translator, pairs):
    """More than are translated at once, with what each gives alone."""
    sources = [source for source, _ in pairs[-70:]]
    return sources, translator.predict_details(sources)


def test_a_long_row_is_translated_by_sentence_and_keeps_its_line_breaks(translator, sentences):
    sources, alone = sentences

    def laid_out(texts):
        return f"{' '.join(texts[:40])}\r\n\r\n  {' '.join(texts[40:])}\n"

    short, long = translator.predict_details([sources[0], laid_out(sources)])
    assert long["text"] == laid_out([row["text"] for row in alone]) and not long["truncated"]
    assert long["score"] == pytest.approx(sum(row["score"] for row in alone), rel=1e-3)
    assert short["text"] == alone[0]["text"]


def test_a_row_as_short_as_the_training_sources_is_split_only_on_request(
    translator, sentences, pairs, tmp_path
):
    lengths = translator.tokenizer.tokenize([source for source, _ in pairs]).row_lengths() + 1
    translator.save(tmp_path)
    assert max(lengths) - 3 <= ktb.load(tmp_path).trained_length <= max(lengths)
    first, second = sorted(zip(*sentences, strict=True), key=lambda each: len(each[0]))[:2]
    text, joined = [f"{first[0]} {second[0]}"], [f"{first[1]['text']} {second[1]['text']}"]
    task = ktb.tasks.Translator(translator.model, translator.tokenizer, trained_length=30)
    assert task.predict(text, split_sentences="always") == joined
    assert task.predict(text) == task.predict(text, split_sentences="never") != joined
    assert task.predict([f"{first[0]}\n{second[0]}"]) == [
        f"{first[1]['text']}\n{second[1]['text']}"
    ]
    with pytest.raises(ValueError, match="`split_sentences` must be one of"):
        translator.predict(text, split_sentences=True)


def test_a_row_past_the_limit_is_flagged(translator, sentences, monkeypatch):
    monkeypatch.setattr(paragraphs, "MOST_SENTENCES", 9)
    sources, alone = sentences
    rows = translator.predict_details([" ".join(sources[:count]) for count in (9, 10)])
    assert [row["truncated"] for row in rows] == [False, True]
    assert rows[1]["text"].strip() == " ".join(row["text"] for row in alone[:9])
