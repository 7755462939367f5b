import json
import warnings

import keras
import numpy as np
import pytest
import sacrebleu

import keras_transformer_blocks as ktb
from tests.helpers import array, log_softmax, small_transformer


def untrained(tokenizer, **options):
    return ktb.tasks.Translator(small_transformer(tokenizer.vocabulary_size, **options), tokenizer)


def test_translates_unseen_sentences_in_their_order(translator, pairs):
    sources, references = map(list, zip(*pairs[-100:], strict=True))
    translations = translator.predict(sources)
    assert np.mean([a == b for a, b in zip(translations, references, strict=True)]) > 0.8
    results = translator.evaluate(pairs[-100:])
    assert results["bleu"] == sacrebleu.corpus_bleu(translations, [references]).score
    assert results["chrf"] == sacrebleu.corpus_chrf(translations, [references]).score
    assert "case:mixed" in results["bleu_signature"] and "nc:6" in results["chrf_signature"]


def test_score_is_the_log_probability_of_a_full_pass(translator, pairs):
    source, target = pairs[-1]
    source_ids, target_ids = translator.tokenizer.tokenize([source, target]).to_list()
    logits = translator.model((np.array([[*source_ids, 3]]), np.array([[2, *target_ids]])))
    expected = log_softmax(array(logits))[0, np.arange(len(target_ids) + 1), [*target_ids, 3]].sum()
    right, wrong = translator.score([(source, target), (source, pairs[0][1])])
    assert right == pytest.approx(expected, abs=1e-3) and wrong < right - 5


def test_truncation_is_never_silent(translator):
    with pytest.warns(UserWarning, match=r"1 of 3 lines were truncated \(line 2\)"):
        translations = translator.predict(["", "dog " * 9000, "The dog sees a cat."])
    assert translations[0] == "" and translator.predict([]) == []
    (row,) = translator.predict_details(["The dog sees a cat."], max_new_tokens=2)
    assert row["truncated"] and row["text"] == "Der Hund" and row["reason"] == "length"
    assert translator.predict_details(["dog " * 9000])[0]["reason"] == "long sentence"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # the caller knows of that limit
        translator.predict(["The dog sees a cat."], max_new_tokens=2)


def test_capitals_are_translated_and_stay_capitals(translator):
    texts = ["THE DOG SEES A CAT. A cow sees a man."]
    assert translator.predict(texts) == ["DER HUND SIEHT EINE KATZE. Eine Kuh sieht einen Mann."]
    found = translator.predict(
        ["THE <b>DOG</b> SEES A CAT."], markup=True, glossary={"cat": "Mieze"}
    )
    assert found == ["DER <b>HUND</b> SIEHT EINE MIEZE."]


def test_a_model_without_context_warns_and_loses_no_sentence(translator):
    text = "The dog sees a cat. A cow can call a man."
    with pytest.warns(UserWarning, match="trained without `context`"):
        (output,) = translator.predict([text], context=1)
    assert output == translator.predict([text])[0]


def test_dataset_counts_what_it_leaves_out(translator):
    fits, too_long = " ".join(["dog"] * 39), " ".join(["dog"] * 40)
    examples = [("dog", "Hund"), (" ", "Hund"), ("dog", ""), (too_long, "Hund"), (fits, "Hund")]
    with pytest.warns(UserWarning, match="3 of 5 pairs: 2 with an empty side, 1 of more than 40"):
        ((_, labels),) = translator.dataset(iter(examples))
    assert (labels.numpy() == 3).sum() == 2


def test_packed_loss_equals_the_scores_of_separate_pairs(translator, pairs):
    logs = translator.model.evaluate(translator.dataset(pairs[:50]), verbose=0, return_dict=True)
    tokens = translator.tokenizer.tokenize([target for _, target in pairs[:50]]).flat_values
    expected = np.exp(-sum(translator.score(pairs[:50])) / (len(tokens) + 50))
    assert logs["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_fit_ends_with_the_weights_that_validated_best(translator, pairs, capsys):
    task = untrained(translator.tokenizer)
    # Reversed pairs: the better the model learns German, the worse it does on these.
    validation = [(target, source) for source, target in pairs[:40]]
    history = task.fit(pairs[:400], validation, epochs=8, batch_tokens=256).history
    assert np.argmin(history["val_loss"]) < 7
    final = task.model.evaluate(task.dataset(validation), verbose=0, return_dict=True)["loss"]
    assert final == pytest.approx(min(history["val_loss"]), rel=1e-4)
    progress = capsys.readouterr().err
    assert "tokens/s" in progress and "left" in progress and "validation loss" in progress


def test_fit_stops_at_a_loss_that_is_not_finite(translator, pairs):
    with pytest.raises(FloatingPointError, match="learning rate below"):
        untrained(translator.tokenizer).fit(
            pairs[:200], minutes=1, learning_rate=1e30, verbose=False
        )


@pytest.mark.slow
def test_separate_tokenizers_and_mixed_precision_save_as_float32(pairs, tmp_path):
    source, target = (
        ktb.text.SentencePieceTokenizer.train([pair[side] for pair in pairs]) for side in (0, 1)
    )
    model = small_transformer(
        source.vocabulary_size, target_vocabulary_size=target.vocabulary_size, dtype="mixed_float16"
    )
    task = ktb.tasks.Translator(model, source, target, max_length=50)
    history = task.fit(pairs[:200], epochs=3, batch_tokens=256, optimizer="muon", verbose=False)
    assert history.history["loss"][-1] < history.history["loss"][0]
    task.save(tmp_path / "run")
    loaded = ktb.load(tmp_path / "run")
    assert isinstance(loaded.model, keras.Model) and loaded.model.compute_dtype == "float32"
    assert loaded.max_length == 50
    assert loaded.score(pairs[:3]) == pytest.approx(task.score(pairs[:3]), rel=0.01)


def test_a_run_is_overwritten_only_when_asked_and_other_files_stay(translator, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    untrained(translator.tokenizer).save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite"):
        translator.save(tmp_path)
    translator.save(tmp_path, overwrite=True)
    assert ktb.load(tmp_path).predict(["The dog sees a cat."]) == ["Der Hund sieht eine Katze."]
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["history.json", "model.keras", "notes.txt", "task.json", "tokenizer.model"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("task.json", json.dumps({"format_version": 99}), "has format 99.*Upgrade"),
        ("task.json", "{", "damaged"),
        ("task.json", "[]", "damaged"),
        ("model.keras", "cut", "damaged.*: model.keras"),
        ("tokenizer.model", "cut", "damaged.*: tokenizer.model"),
    ],
)
def test_a_damaged_or_newer_run_is_named(translator, tmp_path, name, content, message):
    translator.save(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        ktb.load(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: task.predict("A dog."), "list of texts"),
        (lambda task: task.predict(["a", None]), "Row 1 is not text"),
        (lambda task: task.predict(["a"], num_beams=2), "Did you mean `beams`"),
        (lambda task: task.dataset(["ab", "cd"]), "Row 0 is not a `.source, target.` pair"),
        (lambda task: task.dataset([]), "no examples"),
        (lambda task: task.dataset([("a", "")]), "None of the 1 pairs"),
        (lambda task: task.fit([("a", "b")], minutes=1, epochs=1), "not both"),
        (lambda task: ktb.tasks.Translator(small_transformer(), task.tokenizer), "12 input ids"),
    ],
)
def test_mistakes_are_named(translator, call, message):
    with pytest.raises(ValueError, match=message):
        call(translator)
