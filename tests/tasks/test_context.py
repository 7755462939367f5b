"""Documents in which only the sentence before tells which pronoun is right."""

import io
import itertools
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from keras_transformer_blocks.models.generation import generate_after
from keras_transformer_blocks.translation.windows import with_context
from tests.helpers import array, as_numpy, log_softmax, pad, randomize, small_transformer
from tests.pretrained.agreement import CHECKPOINTS
from tests.serving.client import BAD, rows_of, serve, warmup_requests

pytestmark = pytest.mark.slow

NOUNS = [("dog", "Ein Hund", "Er"), ("cat", "Eine Katze", "Sie"), ("horse", "Ein Pferd", "Es")]
NOUNS += [("bird", "Ein Vogel", "Er"), ("cow", "Eine Kuh", "Sie"), ("pig", "Ein Schwein", "Es")]
VERBS = [("runs", "rennt"), ("sleeps", "schläft"), ("eats", "frisst"), ("waits", "wartet")]
DOCUMENTS = [
    [(f"A {noun} {first}.", f"{german} {erst}."), (f"It {then}.", f"{pronoun} {dann}.")]
    for (noun, german, pronoun), (first, erst), (then, dann) in itertools.product(
        NOUNS, VERBS, VERBS
    )
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    stories = [DOCUMENTS[n % 96] + DOCUMENTS[n * 37 % 95] for n in range(400)]
    text = "\n".join("".join(f"{s}\t{t}\n" for s, t in story) for story in stories)
    (folder / "stories.tsv").write_text(text, "utf-8")
    size = "--hidden-dim 48 --num-layers 1 --intermediate-dim 96 --dropout 0 --batch-tokens 256"
    command = f"train translate --train {folder}/stories.tsv --out {folder}/run --context 1"
    assert not run(f"{command} {size} --epochs 10 --seed 0".split())
    return folder


@pytest.fixture(scope="module")
def task(folder):
    return ktb.load(folder / "run")


def joined(document, side):
    return " ".join(pair[side] for pair in document)


@pytest.mark.any_backend
@pytest.mark.parametrize("options", [{}, {"position": "relative", "start_id": 0}])
@pytest.mark.thinned("jax")
def test_a_search_after_given_ids_scores_as_a_full_call(options):
    model = randomize(small_transformer(**options))
    sources, written = [[5, 6, 3], [7, 3], [8, 9, 4, 3]], [[4, 5, 6], [], [7]]
    asked = {"beams": 2, "max_new_tokens": 4}
    found = as_numpy(generate_after(model, pad(sources), pad(written), asked))
    for row, (source, before) in enumerate(zip(sources, written, strict=True)):
        new = found["ids"][row, : found["lengths"][row]].tolist()
        logits = model((pad([source]), pad([[model.start_id, *before, *new[:-1]]])))
        own = log_softmax(array(logits)[0])[len(before) :][np.arange(len(new)), new]
        assert found["log_probabilities"][row] == pytest.approx(own.sum(), abs=1e-3)


def test_windows_stay_in_their_document_and_their_room(tokenizer):
    one, two, three, long = ("a", "A"), ("b", "B"), (">>de<< c", "C"), ("d " * 30, "D")
    chunks = iter([[one, two], [three, ("", ""), two, ("x", ""), one, long]])
    windows = itertools.chain(*with_context(chunks, 2, (tokenizer, tokenizer), room=30))
    found = [window[:2] for window in windows]
    windows = [one, ("a\n b", "A\n B"), ("a\n b\n c", "A\n B\n C"), two, ("x", ""), one]
    assert found == [*windows, (long[0].strip(), "D")]


def test_the_run_remembers_its_context_and_finds_the_pronoun(task):
    documents = [DOCUMENTS[n] + DOCUMENTS[-n] for n in range(1, 96, 7)]
    texts = [joined(each, 0) for each in documents]
    assert task.context == 1 and task.predict(texts) == [joined(each, 1) for each in documents]
    assert task.predict(texts, context=0) != task.predict(texts)
    assert all("val_bleu" in record for record in task.history if "val_loss" in record)
    assert ktb.tasks.Translator.from_task(task, DOCUMENTS).context == 1


def test_no_document_changes_another(task):
    texts = ["A cat runs.", "It eats.", "A dog runs.\n\n42\nIt eats. A cow waits. It waits.", ""]
    rows = task.predict_details(texts)
    assert rows == [pytest.approx(task.predict_details([text])[0], abs=1e-4) for text in texts]
    assert rows[2]["text"] == "Ein Hund rennt.\n\n42\nEr frisst. Eine Kuh wartet. Sie wartet."
    (lines,) = task.predict([["A cat runs.", "It eats.", "A dog runs.", "", "It eats."]])
    assert lines[1] == "Sie frisst." and lines[4] == rows[1]["text"]


def test_score_takes_the_previous_pairs(task):
    cat, dog = DOCUMENTS[16][0], DOCUMENTS[0][0]
    pairs = [("It eats.", f"{pronoun} frisst.") for pronoun in ("Sie", "Er")]
    she, he = task.score(pairs, previous=[[cat], [cat]])
    assert she > he + 2 and np.argmax(task.score(pairs, previous=[[dog], [dog]])) == 1
    mixed = task.score(pairs, previous=[[cat], []])
    assert mixed == pytest.approx([she, task.score(pairs)[1]], abs=1e-4)
    (row,) = task.predict_details([f"{cat[0]} It eats."])
    assert row["score"] == pytest.approx(task.score([cat])[0] + she, abs=1e-3)
    for previous in ([[cat]], [cat, cat], [[cat] * 17] * 2):
        with pytest.raises(ValueError, match="`previous`"):
            task.score(pairs, previous=previous)


def test_context_that_does_not_fit_is_left_out_whole(task):
    long = ("A cat runs. " * 100, "Eine Katze rennt. " * 100)
    pair = [("It eats.", "Sie frisst.")]
    assert task.score(pair, previous=[[long]]) == pytest.approx(task.score(pair), abs=1e-4)


@pytest.mark.release
def test_the_commands_and_the_export_agree(task, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    Path("terms.tsv").write_text("eats\tspeist\n")
    flags = "--markup --glossary terms.tsv"
    lines = b"A <b>cat</b> runs.\nIt eats.\n\nA dog runs.\nIt waits.\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    assert not run(f"predict run {flags}".split())
    expected = "Eine <b>Katze</b> rennt.\nSie speist.\n\nEin Hund rennt.\nEr wartet.\n"
    assert capsys.readouterr().out == expected
    stories = Path("stories.tsv").read_text("utf-8").split("\n\n")
    Path("some.tsv").write_text("\n\n".join(stories[::20]), "utf-8")
    assert not run(["evaluate", "run", "--test", "some.tsv", "--json", "--bleu-tokenizer", "intl"])
    results = json.loads(capsys.readouterr().out)
    assert results["bleu"] > 95 and "tok:intl" in results["bleu_signature"]

    assert not run(f"export run serving {flags} --n-best 2".split())
    export, texts = folder / "serving" / "1", ["A <b>cat</b> runs. It eats.", "<i>", *BAD.values()]
    cat, pair = DOCUMENTS[16][0], ("It eats.", "Sie frisst.")
    names = ("previous_source", "previous_target", "source", "target")
    requests = {
        "texts": ("serving_default", {"text": texts}),
        "none": ("serving_default", {"text": []}),
        "score": ("score_in_context", {n: [v] for n, v in zip(names, cat + pair, strict=True)}),
        **{f"warm-up {request[0]}": request for request in warmup_requests(export)},
    }
    replies = {name: rows_of(each) for name, each in serve({export: requests})[export].items()}
    (own,) = task.predict_details(texts[:1], markup=True, glossary="terms.tsv", n_best=2)
    assert (
        replies["texts"][0]["candidates"][0]
        == own["text"]
        == "Eine <b>Katze</b> rennt. Sie speist."
    )
    assert replies["texts"][0]["scores"][0] == pytest.approx(own["scores"][0], abs=1e-3)
    assert replies["none"] == [] and len(replies["texts"]) == len(texts)
    assert replies["score"][0]["score"] == pytest.approx(task.score([pair], [[cat]])[0], abs=1e-3)


def test_general_pairs_are_mixed_in(folder, tmp_path, capsys):
    (own := tmp_path / "own.tsv").write_text(
        "".join(f"A dog {n}.\tHund {n}.\n" for n in range(10, 40))
    )
    files = f"--train {own} --valid {own} --mix {folder}/stories.tsv --mix-share 0.5"
    command = f"train translate --from {folder}/run --context 0 --out {tmp_path}/run {files}"
    assert not run(f"{command} --epochs 1".split())
    count = int(re.search(r"Training on (\d+) pairs", capsys.readouterr().err)[1])
    assert 40 < count < 60  # as many characters again, in longer pairs
    assert 0 <= ktb.load(tmp_path / "run").history[-1]["val_bleu"] <= 100


def test_from_task_leaves_an_iterator_for_training(task):
    pairs = iter(DOCUMENTS[0])
    ktb.tasks.Translator.from_task(task, pairs)
    assert list(pairs) == DOCUMENTS[0]


def test_fine_tuning_reads_the_context_but_learns_only_the_last_sentence():
    start = ktb.pretrained.load(CHECKPOINTS / "t5")
    pairs = [("The dog.", "Der Hund."), ("I saw 12.", "Ich sah 12.")]
    task = ktb.tasks.Translator.from_task(start, pairs, context=1)
    ((inputs, labels),) = task.dataset(pairs, shuffle=False)
    labels, read = np.asarray(labels), np.asarray(inputs["target_ids"])
    first, second = (
        [*ids, task.model.end_id] for ids in task.tokenizer.encode(p[1] for p in pairs)
    )
    assert sorted(labels[labels != 0]) == sorted(first + second)
    assert sorted(read[read != 0]) == sorted(first[:-1] * 2 + second[:-1])


def test_an_imported_model_gets_no_longer_a_window_than_it_can_translate():
    start = ktb.pretrained.load(CHECKPOINTS / "t5")
    start.max_length, pair = 400, ("I saw 12.", "Ich sah 12.")
    size = len(start.tokenizer.encode(["The dog. "])[0])
    short, long = ((text := "The dog. " * (tokens // size), text) for tokens in (40, 110))
    alone, after_short, after_long = start.score([pair] * 3, previous=[[], [short], [long]])
    assert after_long == pytest.approx(alone, abs=1e-4) != after_short
    far_too_long = [("The dog. " * (120 // size), pair[1])]
    assert start.score(far_too_long, [[short, short]]) == pytest.approx(start.score(far_too_long))
    for context, has_both in ((1, False), (3, True)):
        task = ktb.tasks.Translator.from_task(start, [long, pair], context=context)
        ((inputs, labels),) = task.dataset([long, pair], shuffle=False)
        read, learned = (np.count_nonzero(each) for each in (inputs["target_ids"], labels))
        assert (read > learned + 100) == has_both
