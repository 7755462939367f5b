"""What each format version stored opens whole, with the same outputs."""

import json
import shutil
import warnings

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.runs.stored import FORMAT_VERSION
from keras_transformer_blocks.training.optimizers import has_scaled_muon
from tests.release.store import IDS, PAIRS, STORED, outputs_of_model, outputs_of_task
from tests.release.surface import ATTRIBUTES
from tests.serving.client import assert_same_row

FOLDERS = [STORED / f"format-{version}" for version in range(1, FORMAT_VERSION + 1)]
EXPECTED = {each: json.loads((each / "expected.json").read_text()) for each in FOLDERS}


def cases(part):
    return [
        pytest.param(folder / name, outputs, id=f"{folder.name}/{name}")
        for folder in FOLDERS
        for name, outputs in EXPECTED[folder][part].items()
    ]


@pytest.mark.parametrize(("path", "expected"), cases("models"))
def test_a_keras_file_gives_the_same_outputs(path, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # as when an optimizer's state is skipped
        model = keras.saving.load_model(f"{path}.keras")
    found, expected = np.array(outputs_of_model(model)), np.array(expected)
    real = IDS != 0 if found.ndim == 3 else ...  # outputs at padded positions mean nothing
    np.testing.assert_allclose(found[real], expected[real], atol=1e-4)


@pytest.mark.parametrize(("path", "expected"), cases("runs"))
def test_a_run_folder_gives_the_same_outputs(path, expected):
    task = ktb.load(path)
    assert bool(task.history) == (path.name == "trained")
    for row, stored in zip(outputs_of_task(task), expected, strict=True):
        if task.kind == "generate":  # a cut output now says so
            stored = {**stored, "truncated": True}
        if task.kind in ("generate", "translate") and stored["truncated"]:
            stored = {**stored, "text": stored["text"].rstrip("\ufffd")}  # and has whole characters
        assert_same_row({name: row[name] for name in stored}, stored)


def test_what_was_loaded_has_the_public_attributes():
    tasks = [ktb.load(FOLDERS[0] / name) for name in ("translate", "classify")]
    owners = {"tasks": tasks, "models": [tasks[0].model], "text": [tasks[0].tokenizer]}
    for package, names in ATTRIBUTES.items():
        for name in names:
            assert any(hasattr(owner, name) for owner in owners[package]), name


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.eager
def test_a_checkpoint_resumes_to_the_same_loss(folder, tmp_path):
    run = shutil.copytree(folder / "unfinished", tmp_path / "run")
    if not has_scaled_muon():
        pytest.skip("the run uses Muon, which needs Keras 3.13")
    history = ktb.load(run / "checkpoint.zip").fit(PAIRS, folder=run, resume=True, verbose=False)
    assert history.history["loss"] == pytest.approx(EXPECTED[folder]["losses"], rel=1e-3)
