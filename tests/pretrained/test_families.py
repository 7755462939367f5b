"""Each family, on tiny random checkpoints that transformers saved along with its outputs."""

import functools
import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy

import keras_transformer_blocks as ktb
from tests.helpers import as_numpy
from tests.pretrained import agreement
from tests.pretrained.agreement import CHECKPOINTS

pytestmark = pytest.mark.any_backend
KINDS = {
    "t5": "translate",
    "flan-t5": "translate",
    "bart": "translate",
    "marian": "translate",
    "marian-renormalized": "translate",
    "bert-rerank": "classify",
    "roberta-classify": "classify",  # with several labels
    "roberta-fill-mask": "fill-mask",
    "xlm-roberta-tag": "tag",
    "mpnet-classify": "classify",
    "modernbert-classify": "classify",
    "bert-classify": "classify",
    "bert-tag": "tag",
    "bert-fill-mask": "fill-mask",
    "bert-embed": "embed",
    "distilbert-classify": "classify",
    "distilbert-fill-mask": "fill-mask",
    "gpt2": "generate",
    "llama": "generate",  # sharded, in bfloat16
}
DECODERS = ("gpt-neox", "llama2", "llama3", "mistral", "qwen2", "qwen3", "gemma3")
KINDS |= dict.fromkeys(DECODERS, "generate")


ON_JAX = ("marian", "bert-rerank", "gpt2")  # which compiles each shape of each model


def marks_of(name):
    speed = [] if name == "t5" else [pytest.mark.slow]
    if name in DECODERS and name != "gemma3":  # where nothing is traced
        return [pytest.mark.only_on("torch")]
    return speed if name in ON_JAX else [*speed, pytest.mark.only_on("tensorflow", "torch")]


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in KINDS])
def test_a_saved_import_agrees_with_transformers(name, tmp_path):
    ktb.pretrained.load(CHECKPOINTS / name).save(tmp_path)
    task, expected = ktb.load(tmp_path), agreement.read_expected(CHECKPOINTS / name)
    assert task.kind == KINDS[name]
    agreement.assert_same_ids(task, expected)
    assert agreement.output_error(task, expected) < 1e-4
    if task.kind in ("translate", "generate"):
        agreement.assert_same_greedy_ids(task, expected)
        agreement.assert_same_text_by_default(task, expected)
    if name.endswith(("classify", "tag")):
        assert task.labels == ["low", "mid", "high"]
    if "chats" in expected:
        agreement.assert_same_chats(task, expected)
    if "pairs" in expected:
        agreement.assert_same_on_pairs(task, expected)


@pytest.mark.slow
@pytest.mark.only_on("tensorflow", "torch")
def test_beams_are_those_of_transformers_where_padding_is_likely():
    folder = CHECKPOINTS / "marian-renormalized"
    task, expected = ktb.pretrained.load(folder), agreement.read_expected(folder)
    ids, scores = zip(*expected["beams"], strict=True)
    search = functools.partial(task.model.generate, beams=4, n_best=4, max_new_tokens=8)
    assert task.default_options["renormalize"]
    found = as_numpy(search(expected["sample_ids"], renormalize=True))
    assert found["ids"].tolist() == list(ids)
    np.testing.assert_allclose(found["ranking_scores"], scores, atol=1e-4)
    assert (as_numpy(search(expected["sample_ids"]))["ranking_scores"] < np.min(scores)).all()


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.only_on("tensorflow")
def test_pickled_weights_give_the_same_outputs(shards, tmp_path):
    import torch  # only `make test-slow` installs it

    folder = shutil.copytree(CHECKPOINTS / "bert-tag", tmp_path / "copy")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = ["pytorch_model.bin"] if shards == 1 else ["part-1.bin", "part-2.bin"]
    places = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        own = {name: torch.tensor(tensors[name]) for name in tensors if places[name] == file}
        torch.save(own, folder / file)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    task = ktb.pretrained.load(folder)
    assert agreement.output_error(task, agreement.read_expected(folder)) < 1e-4

    torch.save({"weight": Fraction(1, 2)}, folder / files[0])
    with pytest.raises(ValueError, match="holds more than tensors"):
        ktb.pretrained.load(folder)


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "bert-tag", "bert-classify"])
@pytest.mark.slow
@pytest.mark.only_on("tensorflow")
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
