"""The examples in the docstrings, the docs and examples/ run as they are written."""

import doctest
import gzip
import importlib
import re
import runpy
import sys
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.presets import (
    CAUSAL_LM_CHANGES,
    CLASSIFIER_CHANGES,
    ENCODER_CHANGES,
    TRANSFORMER_CHANGES,
)
from tests.helpers import ROOT, array, floats, outputs_of, python_blocks, randomize
from tests.pretrained.agreement import CHECKPOINTS

pytestmark = pytest.mark.slow
PACKAGES = [name for name in ktb.__all__ if name != "load"]
PUBLIC = [f"{package}.{name}" for package in PACKAGES for name in getattr(ktb, package).__all__]
PAGES = [
    str(page.relative_to(ROOT))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        TRANSFORMER_CHANGES["tiny"], "num_layers", 1
    )  # tracing takes seconds for each
    monkeypatch.setitem(CAUSAL_LM_CHANGES["tiny"], "num_layers", 1)
    monkeypatch.setitem(ENCODER_CHANGES["tiny"], "num_layers", 1)
    monkeypatch.setitem(CLASSIFIER_CHANGES["tiny"], "num_layers", 1)


def write_corpus(pairs, source_name, target_name):
    for side, name in enumerate((source_name, target_name)):
        text = "".join(f"{pair[side]}\n" for pair in pairs).encode()
        Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.mark.parametrize("path", PUBLIC)
def test_docstring_examples(path):
    package, name = path.split(".")
    item = getattr(importlib.import_module(f"keras_transformer_blocks.{package}"), name)
    names = {"ktb": ktb, "np": np, "keras": keras, "Path": Path}
    assert ">>>" in item.__doc__
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(item, globs=names):
        assert runner.run(test).failed == 0


# tests/serving/test_export.py and tests/test_architectures.py run those of the other two.
@pytest.mark.parametrize("page", sorted({*PAGES} - {"docs/serving.md", "docs/architectures.md"}))
def test_python_blocks(page, pairs, monkeypatch):
    def stand_in(name, **_):
        kinds = {"cross-encoder": "bert-rerank", "HuggingFaceTB": "qwen2"}
        return CHECKPOINTS / kinds.get(name.partition("/")[0], "t5")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", stand_in)
    write_corpus(pairs[:60], "train.en", "train.de")
    names = {}
    exec("\n".join(python_blocks(page)), names)
    assert names["ktb"] is ktb


@pytest.mark.release
def test_time_series_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "time_series.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.release
def test_landscape_example(monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["landscape.py", "--blocks", "1", "--epochs", "1", "--points", "3"]
    )
    runpy.run_path(str(ROOT / "examples" / "landscape.py"), run_name="__main__")
    assert capsys.readouterr().out.count("accuracy") == 2 and Path("landscape.png").is_file()


@pytest.mark.release
def test_multi30k_example_on_a_stand_in_corpus(pairs, monkeypatch, capsys):
    for split in ("train", "val", "test_2016_flickr"):
        write_corpus(pairs[:10], f"{split}.en.gz", f"{split}.de.gz")
    monkeypatch.setattr(sys, "argv", ["multi30k.py", "--data", ".", "--epochs", "1"])
    runpy.run_path(str(ROOT / "examples" / "multi30k.py"), run_name="__main__")
    assert "BLEU on test2016" in capsys.readouterr().out
    assert Path("runs/multi30k/serving/1/saved_model.pb").is_file()


@pytest.mark.parametrize(
    ("command", "score"),
    [
        ("generate.py text.en --minutes 0.01", "nats_per_char"),
        ("pretrain_and_classify.py labeled.tsv labeled.tsv", "f1"),
        ("tag.py tags.conll tags.conll", "recall"),
        ("embed.py text.en text.de", "accuracy"),
    ],
)
def test_the_short_examples_run_on_stand_in_corpora(pairs, monkeypatch, capsys, command, score):
    write_corpus(pairs[:20], "text.en", "text.de")
    Path("labeled.tsv").write_text("a fine film\tgood\na dull film\tbad\n")
    Path("tags.conll").write_text("Ada B-person\nwrites O\n")
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")
    assert f"'{score}': " in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.release
def test_forecast_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "forecast.py"), run_name="__main__")
    naive, own = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert own < naive / 3


@pytest.mark.parametrize("name", ["forecast", "whisper", "dinov2"])
def test_an_example_of_an_own_model_uses_public_names_only(name):
    text = (ROOT / "examples" / f"{name}.py").read_text("utf-8")
    assert not re.findall(r"\._[a-z]|keras_transformer_blocks\.", text)
    assert set(re.findall(r"ktb\.(\w+\.\w+)", text)) <= set(PUBLIC)


def test_the_dinov2_example_trains_its_last_block_alone_on_random_weights():
    example = runpy.run_path(str(ROOT / "examples" / "dinov2.py"))
    config = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 1}
    config |= {"patch_size": 2, "image_size": 6, "layerscale_value": 1.0, "layer_norm_eps": 1e-6}
    backbone = example["new_backbone"](config)
    model = randomize(example["new_classifier"](backbone, size=4, classes=2, tuned=1))
    before, encoder = backbone.get_weights(), backbone.layers[-1]
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    model.fit(255 * floats(2, 4, 4, 3), np.array([0, 1]), verbose=0)
    both = zip(backbone.weights, before, strict=True)
    moved = {id(weight) for weight, old in both if (array(weight) != old).any()}
    assert moved and moved <= set(map(id, encoder.blocks[1].weights + encoder.final_norm.weights))


def test_the_whisper_example_searches_as_it_scores_on_random_weights():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    config |= {"d_model": 8, "vocab_size": 12, "max_source_positions": 4, "max_target_positions": 9}
    generation = {
        "pad_token_id": 7, "eos_token_id": 7, "decoder_start_token_id": 8,
        "lang_to_id": {"<|en|>": 9}, "task_to_id": {"transcribe": 10}, "no_timestamps_token_id": 11,
        "suppress_tokens": [8, 9, 10, 11], "begin_suppress_tokens": [7],
    }  # fmt: skip
    model = runpy.run_path(str(ROOT / "examples" / "whisper.py"))["Whisper"](config, generation)
    frames = floats(1, 8, 3)
    model((frames, np.array([[8]])))
    (output,) = outputs_of(randomize(model, scale=1.0).generate(frames, max_new_tokens=5))
    logits = array(model((frames, np.array([[8, 9, 10, 11, *output[:-1]]]))))[0, 3:, :8]
    logits[0, 7] = -np.inf
    assert logits.argmax(-1).tolist() == output
