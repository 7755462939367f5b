"""`make compare`: each encoder family and head serves, in float32 and in int8."""

import platform
import warnings

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.serving.client import assert_same_row, rows_of, serve

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8's kernel is for x86")
MASKED = ["The capital of France is [MASK].", "She opened the [MASK] and walked into the room."]
TEXTS = ["Maria Schmidt flew from London/Paris to Berlin (Siemens).", "How large is Berlin?"]
PASSAGES = ["The museum is closed on Mondays.", "Berlin has 3.7 million inhabitants."]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def served(task, folder, signature="serving_default", **inputs):
    """The rows in float32 and in int8, and whether the export warned of int8's error."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        exports = [task.export(folder, quantize=q, signatures=[signature]) for q in (None, "int8")]
    requests = {"": (signature, inputs)}
    replies = (serve({each: requests}, TF_ENABLE_ONEDNN_OPTS="1")[each][""] for each in exports)
    return *map(rows_of, replies), any("In int8" in str(each.message) for each in warned)


def column(rows, name):
    return np.array([row[name] for row in rows])


@pytest.mark.parametrize(
    "name",
    ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"],
)
def test_masks_are_filled(name, tmp_path):
    task = ktb.pretrained.load(name)
    exact, rounded, has_warned = served(task, tmp_path, text=MASKED)
    wanted = task.predict(MASKED)
    print(f"\n{name} in int8: {column(rounded, 'text')}{', with a warning' * has_warned}")
    assert column(exact, "text").tolist() == wanted
    assert has_warned or column(rounded, "text").tolist() == wanted


def test_mpnet_embeds(tmp_path):
    task = ktb.pretrained.load("sentence-transformers/all-mpnet-base-v2")
    exact, rounded, has_warned = served(task, tmp_path, text=TEXTS)
    for row, own in zip(exact, task.predict_details(TEXTS), strict=True):
        assert_same_row(row, own)
    cosine = np.sum(column(exact, "embedding") * column(rounded, "embedding"), axis=1).min()
    print(f"\nMPNet in int8: a cosine of {cosine:.3f}{', with a warning' * has_warned}")
    assert has_warned or cosine > 0.98


def test_a_reranker_scores_pairs(tmp_path):
    task = ktb.pretrained.load("cross-encoder/ms-marco-MiniLM-L6-v2")
    exact, rounded, _ = served(task, tmp_path, "pairs", text=TEXTS[1:] * 2, text_pair=PASSAGES)
    wanted = task.predict([(TEXTS[1], each) for each in PASSAGES])
    np.testing.assert_allclose(column(exact, "score"), wanted, atol=1e-3)
    np.testing.assert_allclose(column(rounded, "score"), wanted, atol=0.5)


def test_a_tagger_gives_offsets(tmp_path):
    task = ktb.pretrained.load("dslim/bert-base-NER")
    wanted = [[each["start"] for each in row] for row in task.entities(TEXTS)]
    for rows in served(task, tmp_path, "entities", text=TEXTS)[:2]:
        assert [row["starts"][: row["length"]] for row in rows] == wanted


@pytest.mark.parametrize(
    ("labels", "output"), [([["a", "b"], ["b"]], "probabilities"), ([0.25, 0.75], "score")]
)
def test_several_labels_and_a_value(labels, output, tmp_path):
    examples = list(zip(TEXTS, labels, strict=True))
    task = ktb.tasks.TextClassifier.from_task(ktb.pretrained.load(MINILM), examples)
    task.fit(examples, epochs=10, verbose=False)
    exact, rounded, _ = served(task, tmp_path, text=TEXTS)
    wanted = column(task.predict_details(TEXTS), output)
    np.testing.assert_allclose(column(exact, output), wanted, atol=1e-3)
    np.testing.assert_allclose(column(rounded, output), wanted, atol=0.1)
