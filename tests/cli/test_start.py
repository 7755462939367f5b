"""What a command does before it has a model, and what it says meanwhile."""

import re
import sys
import time

import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.training import progress
from tests.cli.test_commands import call
from tests.data.readers.test_records import as_parquet
from tests.helpers import ROOT, run_python

IMPORTED = """
import atexit, sys, _ktb_launcher
atexit.register(lambda: print(sorted({"keras", "tensorflow"} & set(sys.modules))))
try:
    _ktb_launcher.main()
except SystemExit as stop:
    print("status", stop.code)
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("--help", 0),
        ("train --help", 0),
        ("train translate --trian a", 2),
        ("train translate --train missing --out a", 2),
        ("preview translate {}", 0),
        ("preview generate {}", 0),
    ],
)
def test_help_mistakes_and_previews_do_not_wait_for_keras(tmp_path, command, status):
    as_parquet(path := tmp_path / "a.parquet", [{"source": "a", "target": "b", "text": "c"}])
    output = run_python("-c", IMPORTED, *command.format(path).split(), cwd=ROOT)
    assert output.splitlines()[-2:] == [f"status {status}", "[]"]


def test_the_command_gives_the_packages_version_without_keras():
    output = run_python("-c", IMPORTED, "--version", cwd=ROOT)
    assert output.splitlines() == [f"ktb {ktb.__version__}", "status 0", "[]"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", ktb.__version__)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train translate --trian a --out b", "no flag --trian (did you mean --train?)"),
        ("train translate --train a --out b --epoch=1", "--epoch (did you mean --epochs?)"),
        ("plot mask --lenght 4", "--lenght (did you mean --length?)"),
        ("preview translate a.csv --columns prefix kind", "no columns `prefix` and `kind`"),
        ("preview translate a.csv --delimiter `seed`", "`--delimiter` must be one character"),
        ("preview translate a.csv --delimiter `seed`", "got '`seed`'"),
    ],
)
def test_a_message_has_the_users_own_words(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("source,target\na,b")
    assert call(command) == 2 and message in capsys.readouterr().err


def test_a_fault_of_the_package_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr("keras_transformer_blocks.cli.examples.preview", lambda _: int("a"))
    with pytest.raises(ValueError, match="invalid literal"):
        call("preview translate a")


def test_a_silent_step_is_reported_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0.01)
    said, deadline = "", time.monotonic() + 60
    assert not sys.stderr.isatty()
    with progress.Status(verbose=True) as status:
        status.doing = "Compiling the model."
        while said.count(status.doing) < 2:
            said += capsys.readouterr().err
            assert time.monotonic() < deadline
