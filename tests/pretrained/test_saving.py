"""`ktb.pretrained.save`. `make compare` also loads each result in transformers."""

import json

import numpy as np
import pytest
import safetensors.numpy

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, floats
from tests.pretrained import agreement
from tests.pretrained.agreement import CHECKPOINTS

pytestmark = [pytest.mark.only_on("torch"), pytest.mark.filterwarnings("ignore:T5 needs")]
NAMES = sorted(path.name for path in CHECKPOINTS.iterdir())


def tensors_in(folder):
    found = map(safetensors.numpy.load_file, folder.glob("*.safetensors"))
    return {name: each.astype("float32") for part in found for name, each in part.items()}


@pytest.mark.parametrize("name", NAMES)
def test_it_writes_the_tensors_and_the_files_that_transformers_wrote(name, tmp_path):
    ktb.pretrained.load(CHECKPOINTS / name).save(tmp_path / "run")
    folder = ktb.pretrained.save(ktb.load(tmp_path / "run"), tmp_path / "checkpoint")
    ours, theirs = tensors_in(folder), tensors_in(CHECKPOINTS / name)
    for key in theirs.keys() ^ ours.keys():  # a pooler without a use, or biases of 0
        assert "pooler" in key or not (ours | theirs)[key].any(), key
    for key in theirs.keys() & ours.keys():
        assert ours[key].shape == theirs[key].shape, key
        if not any(word in key for word in ("position", "token_type")):  # which are added up
            assert_close(ours[key], theirs[key], 1e-6)
    config = json.loads((folder / "config.json").read_text())
    assert config["dtype"] == "float32" and (folder / "tokenizer_config.json").is_file()
    expected = agreement.read_expected(CHECKPOINTS / name)
    assert agreement.output_error(ktb.pretrained.load(folder), expected) < 1e-4


def test_adapters_are_merged_and_shards_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_transformer_blocks.pretrained.saving._SHARD_BYTES", 5000)
    start = ktb.pretrained.load(CHECKPOINTS / "gemma3")
    task = ktb.tasks.TextGenerator.from_task(start, ["The dog."], lora_rank=2)
    for index, weight in enumerate(task.model.trainable_weights):
        weight.assign(0.3 * floats(*weight.shape, seed=index))
    folder, ids = ktb.pretrained.save(task, tmp_path / "checkpoint"), np.array([[2, 300, 301]])
    assert len(list(folder.glob("model-*.safetensors"))) > 1
    assert_close(ktb.pretrained.load(folder).model(ids), task.model(ids))
    assert np.abs(array(start.model(ids)) - array(task.model(ids))).max() > 0.01


def test_a_new_head_is_written_if_transformers_has_one_like_it(tmp_path):
    start = ktb.pretrained.load(CHECKPOINTS / "bert-embed")
    tagger = ktb.tasks.TextTagger.from_task(start, [(["The", "dog"], ["O", "B-animal"])])
    again = ktb.pretrained.load(ktb.pretrained.save(tagger, tmp_path / "tagger"))
    assert again.labels == tagger.labels
    assert_close(again.model(np.array([[2, 20, 3]])), tagger.model(np.array([[2, 20, 3]])))
    classifier = ktb.tasks.TextClassifier.from_task(start, [("dog", "a"), ("cat", "b")])
    with pytest.raises(ValueError, match="its head is none of those that transformers has"):
        ktb.pretrained.save(classifier, tmp_path / "classifier")


def test_what_cannot_be_written_is_refused_with_the_reason(tmp_path):
    t5 = ktb.pretrained.load(CHECKPOINTS / "t5")
    with pytest.raises(ValueError, match="added characters to its tokenizer"):
        ktb.pretrained.save(type(t5).from_task(t5, [("A dog", "Ein жж")] * 5), tmp_path / "new")
    with pytest.raises(ValueError, match="trained from scratch"):
        ktb.pretrained.save(ktb.tasks.TextGenerator.from_examples("a b c"), tmp_path / "new")
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="not empty"):
        ktb.pretrained.save(t5, tmp_path)
