"""The examples in the docstrings, the docs and examples/ run as they are written."""

import doctest
import gzip
import importlib
import re
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.models.presets import PRESETS
from tests.helpers import ROOT

PACKAGES = [name for name in ktb.__all__ if name != "load"]
PUBLIC = [f"{package}.{name}" for package in PACKAGES for name in getattr(ktb, package).__all__]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS["tiny"], "num_layers", 1)  # four take XLA half a minute to compile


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


@pytest.mark.parametrize("page", ["README.md", "docs/layers.md", "docs/model.md"])
def test_python_blocks(page, pairs):
    write_corpus(pairs[:60], "train.en", "train.de")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["ktb"] is ktb


def test_time_series_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "time_series.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_multi30k_example_on_a_stand_in_corpus(pairs, monkeypatch, capsys):
    for split in ("train", "val", "test_2016_flickr"):
        write_corpus(pairs[:10], f"{split}.en.gz", f"{split}.de.gz")
    monkeypatch.setattr(sys, "argv", ["multi30k.py", "--data", ".", "--epochs", "1"])
    runpy.run_path(str(ROOT / "examples" / "multi30k.py"), run_name="__main__")
    assert "BLEU on test2016" in capsys.readouterr().out
    assert Path("runs/multi30k/serving/1/saved_model.pb").is_file()
