"""A run folder among a user's own files, and one that someone else has changed."""

import errno
import json
import shutil
import zipfile
import zlib
from pathlib import Path
from unittest.mock import Mock

import keras
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks import folders
from keras_transformer_blocks.cli.main import run
from keras_transformer_blocks.errors import UsageError
from tests.helpers import largest_file
from tests.release.store import STORED
from tests.runs.test_checkpoints import RUN, T, new

MINE = [".draft-chapter1/a.txt", ".draft-12345678-12345678/a", ".tokens/ids", ".lock", "notes.txt"]


def put_mine(folder, names=MINE):
    for path in (folder / name for name in names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")


def files_in(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED / "format-1" / "classify", tmp_path / "run")


@pytest.mark.parametrize("corpus", ["mistyped.tsv", "notes.txt"])
@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--resume"]])
def test_a_failed_command_leaves_the_folder_as_it_was(tmp_path, corpus, flags):
    put_mine(tmp_path)
    command = ["train", "classify", "--train", str(tmp_path / corpus), "--out", str(tmp_path)]
    assert run([*command, *flags]) == 2
    assert files_in(tmp_path) == {*MINE}


@pytest.mark.eager
def test_a_whole_run_deletes_nothing_that_it_did_not_write(tmp_path):
    alike = ["model.keras", "history.json", "target_tokenizer.model", "checkpoint.zip"]
    put_mine(tmp_path, MINE + alike)
    examples = [("a dog", "a"), ("a cat", "b")]
    task = new(T.TextClassifier, examples)
    with pytest.warns(UserWarning, match="kept as") as caught:
        task.fit(examples, folder=tmp_path, overwrite=True, **{**RUN, "epochs": 1})
    mine = {name for name in files_in(tmp_path) if (tmp_path / name).read_bytes() == b"mine"}
    kept = {"model.old1.keras", "history.old1.json", "checkpoint.old1.zip"}
    assert mine == {*MINE, *kept, "target_tokenizer.model"} and len(caught) >= len(kept)
    before = files_in(tmp_path)
    ktb.load(tmp_path).save(tmp_path, overwrite=True)
    assert files_in(tmp_path) == before - {"checkpoint.zip"}


def test_files_that_only_look_like_a_runs_are_kept(stored):
    (stored / "history.json").write_text('[{"step": 1, "note": "mine"}]')
    with zipfile.ZipFile(stored / "checkpoint.zip", "w") as archive:
        archive.writestr("checkpoint.json", '{"epoch": 3}')
    for name in (".uv.lock", ".lock"):
        (stored / name).symlink_to("elsewhere")
    task, before = ktb.load(stored), files_in(stored)
    task.history = []
    task.save(stored, overwrite=True)
    assert files_in(stored) == before


def test_the_draft_of_a_killed_process_is_cleared(stored):
    before, draft = files_in(stored), folders.new_working_folder(stored, ".draft")
    (draft / "model.keras").write_text("half")
    ktb.load(stored).save(stored, overwrite=True)
    assert files_in(stored) == before


def test_a_save_that_is_killed_at_any_point_leaves_one_whole_run(stored, tmp_path, monkeypatch):
    old, task = ktb.load(stored), ktb.load(STORED / "format-2" / "bert-embed")
    (stored / "history.json").write_text('[{"step": 1, "loss": 2.0}]')
    shutil.copy(STORED / "format-1" / "unfinished" / "checkpoint.zip", stored)
    killed = []

    def copying_after(change):
        def changed(*arguments, **options):
            result = change(*arguments, **options)
            killed.append(shutil.copytree(stored, tmp_path / str(len(killed))))
            return result

        return changed

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, copying_after(getattr(Path, name)))
        task.save(stored, overwrite=True)
    assert len(killed) >= 7 and old.kind != task.kind
    for folder in killed:
        loaded = ktb.load(folder)
        assert (loaded.kind, loaded.history) == (task.kind, [])
        with pytest.raises(FileExistsError, match="already holds a run"):
            task.save(folder)
        assert files_in(folder) == files_in(stored)


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (RuntimeError("A layer's own."), RuntimeError, "^A layer's own.$"),
        (RuntimeError("file write failed: errno = 28, error"), OSError, "No space.*disk full"),
        (OSError(errno.EIO, "failed"), OSError, "Input/output error. What it held is intact.$"),
    ],
)
def test_a_failed_save_gives_its_own_cause(stored, monkeypatch, error, kind, message):
    monkeypatch.setattr(keras.Model, "save", Mock(side_effect=error))
    with pytest.raises(kind, match=message):
        ktb.load(stored).save(stored, overwrite=True)


def test_a_fault_of_the_machine_is_not_called_damage(stored, monkeypatch):
    with pytest.raises(OSError, match="set TMPDIR"), largest_file(10):
        ktb.load(STORED / "format-1" / "unfinished" / "checkpoint.zip")
    for error in (OSError(errno.EMFILE, "Too many"), RuntimeError("RESOURCE_EXHAUSTED")):
        monkeypatch.setattr(keras.saving, "load_model", Mock(side_effect=error))
        with pytest.raises(type(error)):
            ktb.load(stored)


def test_a_lock_that_is_a_link_makes_no_file_elsewhere(stored, tmp_path):
    (stored / ".draft.keras-transformer-blocks.lock").symlink_to(tmp_path / "outside")
    with pytest.raises(UsageError, match="is a link"):
        ktb.load(stored).save(stored, overwrite=True)
    assert not (tmp_path / "outside").exists()


def edit_json(content, change):
    change(value := json.loads(content))
    return json.dumps(value)


def edit_member(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, member: edit_json(members[member], change)}.items():
            archive.writestr(name, content)


def edit_manifest(folder, change):
    (folder / "task.json").write_text(edit_json((folder / "task.json").read_bytes(), change))


@pytest.fixture
def never_built(monkeypatch):
    monkeypatch.setattr(ktb.layers.Encoder, "__init__", lambda *_, **__: pytest.fail("built"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": []}, "`task` cannot be"),
        ({"task": "summarize"}, "Upgrade"),
        ({"settings": None}, "`settings` cannot be"),
        ({"tokenizers": {"tokenizer": "../tokenizer.model"}}, "not a run's tokenizers"),
        ({"tokenizers": {"tokenizer": []}}, "damaged"),
        ({"crc32": []}, "damaged"),
        ({"format_version": "one"}, "damaged"),
    ],
)
def test_a_foreign_manifest_is_refused(stored, never_built, change, message):
    edit_manifest(stored, lambda manifest: manifest.update(change))
    with pytest.raises(UsageError, match=message):
        ktb.load(stored)


@pytest.mark.parametrize(
    "size", ["vocabulary_size", "hidden_dim", "num_layers", "intermediate_dim", "head_dim"]
)
def test_a_config_that_is_larger_than_its_file_is_refused(stored, tmp_path, never_built, size):
    def enlarge(model):
        model["config"][size] = 60_000_000

    edit_member(stored / "model.keras", "config.json", enlarge)
    checksum = zlib.crc32((stored / "model.keras").read_bytes())
    edit_manifest(stored, lambda manifest: manifest["crc32"].update({"model.keras": checksum}))
    checkpoint = shutil.copy(STORED / "format-1" / "unfinished" / "checkpoint.zip", tmp_path)
    edit_member(checkpoint, "checkpoint.json", lambda record: enlarge(record["model"]))
    for path in (stored, checkpoint):
        with pytest.raises(UsageError, match=r"damaged: its model's config needs over"):
            ktb.load(path)


@pytest.mark.parametrize("is_part", [False, True])
def test_a_class_that_was_not_imported_is_not_called_damage(tmp_path, is_part):
    def rename(record):
        own = {"module": None, "class_name": "Mine", "registered_name": "my>Mine"}
        part = {"position": {**own, "config": {}}}
        record["model"]["config"].update(part) if is_part else record["model"].update(own)

    checkpoint = shutil.copy(STORED / "format-1" / "unfinished" / "checkpoint.zip", tmp_path)
    edit_member(checkpoint, "checkpoint.json", rename)
    with pytest.raises(UsageError, match=r"zip needs the class 'Mine'.*Import the module"):
        ktb.load(checkpoint)
