"""Each family, on tiny random checkpoints that transformers saved along with its outputs."""

import json
import shutil

import pytest

import keras_transformer_blocks as ktb
from tests.pretrained import agreement
from tests.pretrained.agreement import CHECKPOINTS

pytestmark = pytest.mark.any_backend
KINDS = {
    "t5": "translate",
    "flan-t5": "translate",
    "bart": "translate",
    "marian": "translate",
    "bert-classify": "classify",
    "bert-tag": "tag",
    "bert-fill-mask": "fill-mask",
    "bert-embed": "embed",
    "distilbert-classify": "classify",
    "distilbert-fill-mask": "fill-mask",
    "gpt2": "generate",
    "llama": "generate",  # sharded, in bfloat16
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "t5" else pytest.mark.slow) for name in KINDS]
)
def test_a_saved_import_agrees_with_transformers(name, tmp_path):
    ktb.pretrained.load(CHECKPOINTS / name).save(tmp_path)
    task, expected = ktb.load(tmp_path), agreement.read_expected(CHECKPOINTS / name)
    assert task.kind == KINDS[name]
    agreement.assert_same_ids(task, expected)
    assert agreement.output_error(task, expected) < 1e-4
    if task.kind in ("translate", "generate"):
        agreement.assert_same_greedy_ids(task, expected)
        agreement.assert_same_text_by_default(task, expected)
    if task.kind in ("classify", "tag"):
        assert task.labels == ["low", "mid", "high"]


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "bert-tag", "bert-classify"])
@pytest.mark.slow
def test_older_tokenizer_files_give_the_same_ids(name, tmp_path):
    folder = shutil.copytree(CHECKPOINTS / name, tmp_path / name)
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "tokenizer.json").unlink()
    if model["type"] == "WordPiece":
        (folder / "vocab.txt").write_text("".join(f"{p}\r\n" for p in model["vocab"]), "utf-8")
    if model["type"] == "BPE":
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        merges = ["#version: 0.2", *map(" ".join, model["merges"])]
        (folder / "merges.txt").write_text("\n".join(merges), "utf-8")
    agreement.assert_same_ids(ktb.pretrained.load(folder), agreement.read_expected(folder))
