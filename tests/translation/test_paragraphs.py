import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.runs.token_cache import tokenized
from keras_transformer_blocks.translation import paragraphs


def as_if_trained(task, pairs, steps=1000):
    task._note_training(tokenized(iter(pairs), task._encode).columns, steps)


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


def test_a_short_text_is_split_unless_the_model_learned_from_paragraphs(
    translator, sentences, pairs, tmp_path
):
    lengths = translator.tokenizer.tokenize([source for source, _ in pairs]).row_lengths() + 1
    translator.save(tmp_path)
    assert max(lengths) - 3 <= ktb.load(tmp_path).trained_length <= max(lengths)
    first, second = sorted(zip(*sentences, strict=True), key=lambda each: len(each[0]))[:2]
    text, joined = [f"{first[0]} {second[0]}"], [f"{first[1]['text']} {second[1]['text']}"]
    lines = [f"{first[0]}\n{second[0]}"]
    task = ktb.tasks.Translator(translator.model, translator.tokenizer, trained_length=30)
    whole = task.predict(text, split_sentences="never")
    assert task.predict(text) == ktb.load(tmp_path).predict(text) == joined != whole

    three = [tuple(map(" ".join, zip(*pairs[n : n + 3], strict=True))) for n in range(50)]
    task.dataset(three)
    assert (task.corpus_profile, task.trained_length) == (None, 30)
    tuned = ktb.tasks.Translator.from_task(translator, three)
    as_if_trained(tuned, three * 20, steps=50)
    assert tuned.predict(text) == joined and tuned.trained_length == translator.trained_length
    as_if_trained(tuned, three * 20)
    assert tuned.corpus_profile["paragraphs"]

    as_if_trained(task, three)
    assert task.predict(text, split_sentences="always") == joined
    assert task.predict_details(text)[0]["text"] == whole[0]
    assert task.predict_details(lines)[0]["text"] == f"{first[1]['text']}\n{second[1]['text']}"

    as_if_trained(task, [(source, "Ein Hund.") for source, _ in three])  # summaries
    assert task.predict_details(lines) == task.predict_details(lines, split_sentences="never")
    with pytest.raises(ValueError, match="`split_sentences` must be one of"):
        translator.predict(text, split_sentences=True)


def test_what_has_no_words_passes_through(translator):
    texts = ["\u200b", "\u3164\ufeff", "-", "12345", "🎉", "ℹ️ 3.5 %", "***\n\n---"]
    rows = translator.predict_details(texts)
    assert rows == [{"text": text, "score": 0, "truncated": False, "reason": ""} for text in texts]
    text = "🎉 The dog sees a cat.[1] 🌊 The cat sees a dog!\n42"
    first, second = translator.predict(["The dog sees a cat.", "The cat sees a dog!"])
    assert translator.predict([text]) == [f"🎉 {first}[1] 🌊 {second}\n42"]


@pytest.mark.slow
def test_a_model_that_learned_from_digits_gets_them(tmp_path):
    pairs = [(f"{a} {b}", f"{b} {a}") for a in range(10) for b in range(10)] * 10
    task = ktb.tasks.Translator.from_examples(pairs, hidden_dim=32, num_layers=1, dropout=0.0)
    task.fit(pairs, epochs=25, batch_tokens=256, seed=0, verbose=False)
    task.save(tmp_path)
    unmeasured = ktb.tasks.Translator(task.model, task.tokenizer)  # as a run of the first release
    for each in (ktb.load(tmp_path), unmeasured):
        assert each.predict(["1 2", "7 3", "🎉", "\u200b"]) == ["2 1", "3 7", "🎉", "\u200b"]


def test_an_output_far_from_its_usual_length_is_flagged(translator, sentences):
    text = " ".join(sorted(sentences[0], key=len)[:4])
    with pytest.warns(UserWarning, match=r"1 of 2 lines are flagged \(line 2\).*far too short"):
        translator.predict([sentences[0][0], text], split_sentences="never")
    assert translator.predict_details([text], split_sentences="never")[0]["truncated"]
    with pytest.warns(UserWarning, match="far too long"):
        translator.predict(["A dog."], min_new_tokens=14, max_new_tokens=60)
    assert not any(row["truncated"] for row in sentences[1])


def test_n_best_lists_are_ranked_and_differ(translator, sentences):
    (one, other), (first, second) = sentences[0][:2], sentences[1][:2]
    texts = [one, other, f"{one}\n{other}", "42"]
    *rows, both, number = translator.predict_details(texts, n_best=5, length_penalty=0.0)
    for source, row in zip(texts, rows, strict=False):
        assert row["candidates"][0] == row["text"] and len(set(row["candidates"])) > 2
        assert row["scores"][:2] == pytest.approx(
            translator.score([(source, each) for each in row["candidates"][:2]]), abs=1e-3
        )
    ranked = [list(zip(row["scores"], row["candidates"], strict=True)) for row in rows]
    combined = sorted(((a + b, f"{x}\n{y}") for a, x in ranked[0] for b, y in ranked[1]))[::-1]
    assert both["candidates"][:3] == [text for _, text in combined[:3]]
    assert both["scores"] == sorted(both["scores"], reverse=True)
    assert both["text"] == f"{first['text']}\n{second['text']}" and number["candidates"] == ["42"]
    with pytest.raises(ValueError, match="`n_best` is 3, and needs at least as many `beams`"):
        translator.predict_details(texts, n_best=3, beams=2)


def test_only_an_export_limits_a_row_and_flags_it(translator, sentences, monkeypatch):
    monkeypatch.setattr(paragraphs, "MOST_SENTENCES", 9)
    sources, alone = sentences
    texts = [" ".join(sources[:count]) for count in (9, 10)]
    served = translator._run(tf.constant(texts), **translator._checked_options({}))
    assert served["truncated"].numpy().tolist() == [False, True]
    assert served["reason"].numpy().tolist() == [b"", b"long text"]
    assert served["text"][1].numpy().decode().strip() == " ".join(row["text"] for row in alone[:9])
    monkeypatch.setattr(paragraphs, "MOST_BYTES", 50)
    assert translator.predict(texts[1:]) == [" ".join(row["text"] for row in alone[:10])]


def test_a_wrapped_line_is_no_sentence_but_a_line_of_a_file_is(translator):
    lines = ["The dog sees", "a cat."]
    assert translator.predict(["\n".join(lines)]) == ["Der Hund sieht eine Katze."]
    assert translator.predict_details([lines]) == [translator.predict_details(lines)]


def test_a_sentence_that_does_not_fit_is_translated_in_parts(translator):
    task = ktb.tasks.Translator(translator.model, translator.tokenizer, max_length=24)
    clauses = ["The dog sees a cat,", "The cat sees a dog;"] * 4
    long, short = task.predict_details([" ".join(clauses), clauses[0]])
    alone = task.predict_details(clauses)
    assert (
        long["text"] == " ".join(row["text"] for row in alone) and short["text"] == alone[0]["text"]
    )
    met_limit = any(row["reason"] == "length" for row in alone)  # on clauses, which it never saw
    assert long["reason"] == ("length" if met_limit else "divided sentence")
