"""`make compare`: real checkpoints give what they give in transformers."""

import json
import subprocess
from pathlib import Path

import pytest

import keras_transformer_blocks as ktb
from tests.helpers import ROOT, SHARED, needs_shared
from tests.pretrained import agreement
from tests.pretrained.reference.awkward import AWKWARD

pytestmark = [needs_shared, pytest.mark.xla, pytest.mark.filterwarnings("ignore:T5 needs")]
RECORD = [ROOT / ".venv-reference/bin/python", Path(__file__).parent / "reference/record.py"]
NAMES = [
    "google-t5/t5-small",
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
    agreement.CHECKPOINTS / "marian",  # random weights, as transformers saved them
    "google-bert/bert-base-uncased",
    "dslim/bert-base-NER",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def news(language):
    return (SHARED / f"data/newstest2014/newstest2014.{language}").read_text("utf-8").split("\n")


def samples_for(name):
    lines = news("en")
    if "t5" in name:
        return [f"translate English to German: {line}" for line in (lines[0], lines[2], lines[5])]
    if "bart" in name:
        return [" ".join(lines[:12]), " ".join(lines[30:36])]
    if "Modern" in name:  # longer than its window
        return [lines[0], " ".join(lines[:8])]
    return [lines[0], lines[1][:40].strip()] if "marian" in name else lines[:4]


@pytest.mark.parametrize("name", list(map(str, NAMES)), ids=lambda name: Path(name).name)
def test_a_checkpoint_agrees(name, tmp_path):
    texts = {"lines": [*news("en")[:500], *news("de")[:500], *AWKWARD]}
    texts["samples"] = samples_for(name)
    done = subprocess.run(
        [*RECORD, name, tmp_path], input=json.dumps(texts), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    expected, task = agreement.read_expected(tmp_path), ktb.pretrained.load(name)

    error = agreement.output_error(task, expected)
    print(f"\n{Path(name).name}: outputs differ by {error:.0e} of their scale")
    assert error < 1e-3
    agreement.assert_same_ids(task, expected)
    if "entities" in expected:
        agreement.assert_same_entities(task, expected)
    if "filled" in expected:
        agreement.assert_same_filled(task, expected)
    if "pairs" in expected:
        agreement.assert_same_on_pairs(task, expected)
    if "greedy" in expected:
        agreement.assert_same_greedy_ids(task, expected)
        # Without a length of its own, transformers stops at 20 tokens.
        if task.kind == "generate" or "max_new_tokens" in task.default_options:
            agreement.assert_same_text_by_default(task, expected)
