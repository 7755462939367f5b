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
from tests.helpers import ROOT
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


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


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


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/serving.md"])
def test_python_blocks(page, pairs, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: CHECKPOINTS / "t5")
    write_corpus(pairs[:60], "train.en", "train.de")
    names = {}
    exec("\n".join(python_blocks(page)), names)
    assert names["ktb"] is ktb


def test_time_series_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "time_series.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_landscape_example(monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["landscape.py", "--blocks", "1", "--epochs", "1", "--points", "3"]
    )
    runpy.run_path(str(ROOT / "examples" / "landscape.py"), run_name="__main__")
    assert capsys.readouterr().out.count("accuracy") == 2 and Path("landscape.png").is_file()


def test_the_serving_page_runs_an_export_without_a_server(translator, capsys):
    translator.export("serving/en-de")
    exec(python_blocks("docs/serving.md")[-1], {})
    assert "Hund" in capsys.readouterr().out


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
