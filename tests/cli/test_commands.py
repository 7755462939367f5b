import gzip
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli import predicting
from keras_transformer_blocks.cli.main import run
from keras_transformer_blocks.data.splitting import SeenInputs, hold_out_passages
from keras_transformer_blocks.runs.state import StateKeeper
from keras_transformer_blocks.tasks import storing
from keras_transformer_blocks.tasks.prediction import Cause, warn_by_reason
from tests.release.store import STORED

KTB = Path(sys.executable).with_name("ktb")
SMALL = "--hidden-dim 16 --num-layers 1 --num-heads 2 --intermediate-dim 16 --batch-tokens 256"


def call(command):
    try:
        return run(command.split())
    except SystemExit as stop:
        return stop.code


def installed(command, text=""):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run(
        [KTB, *command.split()], input=text, capture_output=True, text=True, env=environment
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, pairs):
    monkeypatch.chdir(tmp_path)
    Path("train.en").write_text("".join(f"{source}\n" for source, _ in pairs[:200]))
    targets = "".join(f"{target}\n" for _, target in pairs[:200])
    Path("train.de.gz").write_bytes(gzip.compress(targets.encode()))
    Path("test.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in pairs[-20:]), encoding="utf-8")


@pytest.fixture
def saved(translator):
    translator.save("run")


@pytest.mark.slow
def test_a_seed_and_epochs_repeat_a_run_and_flags_shape_the_model(capsys):
    command = f"train translate --train train.en train.de.gz --epochs 2 --seed 3 {SMALL}"
    assert call(f"{command} --dropout 0.2 --max-length 99 --vocabulary-size 300 --out a") == 0
    assert call(f"{command} --dropout 0.2 --max-length 99 --vocabulary-size 300 --out b") == 0
    output = capsys.readouterr()
    assert not output.out and "190 pairs and validating on 10" in output.err
    assert re.search(r"a vocabulary of 300 tokens, [\d,]+ parameters; ", output.err)
    assert "Muon with a peak learning rate of 0.008" in output.err
    first, second = ktb.load("a"), ktb.load("b")
    weights = zip(first.model.get_weights(), second.model.get_weights(), strict=True)
    assert all((one == other).all() for one, other in weights)
    config = first.model.get_config()
    assert (config["hidden_dim"], config["dropout"], config["vocabulary_size"]) == (16, 0.2, 300)
    assert first.max_length == 99


@pytest.mark.slow
def test_the_installed_command_trains_for_some_minutes_without_noise(pairs):
    done = installed(
        f"train translate --train test.tsv --valid test.tsv --minutes 0.03 --out a {SMALL}"
    )
    assert done.returncode == 0 and not done.stdout
    lines = done.stderr.splitlines()
    said = ("First example", "Training on", "Compiling", "Making", "epoch", "Saved")
    assert all(line.startswith(said) or "%|" in line[:5] for line in lines), lines
    first = dict(zip(["source", "target"], pairs[-20], strict=True))
    assert f"First example: {json.dumps(first, ensure_ascii=False)}" in lines
    assert "tokens/s, 00:00 left" in done.stderr and ktb.load("a").model.hidden_dim == 16


@pytest.mark.eager
def test_ctrl_c_keeps_the_earlier_run_until_the_resumed_one_ends(saved, monkeypatch, capsys):
    command = f"train translate --train test.tsv --out run --epochs 2 {SMALL}"
    with monkeypatch.context() as patch:
        patch.setattr(StateKeeper, "on_epoch_end", lambda *_: signal.raise_signal(signal.SIGINT))
        assert call(f"{command} --overwrite") == 130
    assert "run/checkpoint.zip holds the run up to step" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="A later one is unfinished"):
        assert ktb.load("run").model.hidden_dim == 64
    assert ktb.load("run/checkpoint.zip").model.hidden_dim == 16
    for flag, message in {
        "--hidden-dim 32": "`--hidden-dim` from 16 to 32",
        "--from other": "`--from` from the default to other",
        "--preset base": "`--preset` from tiny to base",
        "--dropout 0.1": "`--dropout` from the default to 0.1",
        "--batch-tokens 64": "`--batch-tokens` from 256 to 64",
        "--train train.en train.de.gz": "not the training examples",
    }.items():
        assert call(f"{command} --resume {flag}") == 2 and message in capsys.readouterr().err
    assert call("train translate --train test.tsv --out run --resume --tensorboard logs") == 0
    (events,) = Path("logs/train").iterdir()
    logged = {
        v.tag for e in tf.compat.v1.train.summary_iterator(str(events)) for v in e.summary.value
    }
    assert {"epoch_loss", "epoch_learning_rate"} <= logged
    assert "at 50% of the run" in capsys.readouterr().err
    assert ktb.load("run").model.hidden_dim == 16


def test_predict_writes_one_line_for_each_line(saved):
    done = installed(
        "predict run", f"\ufeffThe dog sees a cat.\r\n\n{'dog ' * 99}\nThe dog\u2028sees a cat."
    )
    lines = done.stdout.split("\n")
    assert lines[:2] == ["Der Hund sieht eine Katze.", ""] and len(lines) == 5
    # Whether the translations of the odd lines are flagged too depends on the machine's rounding.
    warned = done.stderr.splitlines()
    assert warned and all(re.match("ktb: warning: [12] of 4 lines", line) for line in warned)
    assert len(set(warned)) == len(warned)


def test_a_fenced_block_is_copied_also_where_a_chunk_would_end(saved, monkeypatch, capsys):
    lines = ["", "```", "The dog", "sees", "```", "The dog sees a cat."]
    monkeypatch.setattr(predicting, "_FEWEST_LINES", 3)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    assert call("predict run") == 0
    assert capsys.readouterr().out.splitlines() == [*lines[:-1], "Der Hund sieht eine Katze."]


def test_a_line_break_in_a_translation_stays_on_its_line(saved, monkeypatch, capsys):
    monkeypatch.setattr(ktb.tasks.Translator, "predict", lambda self, documents: [["one\ntwo"]])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"text\n")))
    assert call("predict run") == 0 and capsys.readouterr().out == "one two\n"


@pytest.mark.filterwarnings("default:.* lines were truncated")
def test_ctrl_c_in_predict_keeps_finished_lines_and_their_numbers(saved, monkeypatch, capsys):
    def predict(self, documents):
        (lines,) = documents
        if "stop" in lines:
            raise KeyboardInterrupt
        rows = [{"reason": line[:4]} for line in lines]
        warn_by_reason(lines, rows, {"long": Cause("Too long.")})
        return [lines]

    lines = ["a", "long 1", "b", "c", "d", "long 2", "stop"]
    monkeypatch.setattr(predicting, "_FEWEST_LINES", 2)
    monkeypatch.setattr(ktb.tasks.Translator, "predict", predict)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    assert call("predict run") == 130
    output = capsys.readouterr()
    assert output.out.splitlines() == lines[:6]
    assert (
        "2 of 6 lines were truncated (line 2, 6): Too long. The first begins 'long 1'" in output.err
    )


def test_predict_divides_no_document_that_gives_context(saved, monkeypatch):
    calls = []
    monkeypatch.setattr(predicting, "_FEWEST_LINES", 2)
    monkeypatch.setattr(ktb.tasks.Translator, "predict", lambda _, d, context: calls.extend(d) or d)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb\nc\n\nd\n")))
    assert call("predict run --context 1") == 0 and calls == [["a", "b", "c", ""], ["d"]]


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, r"\u001b[2J"), (False, "\x1b[2J")])
def test_a_terminal_gets_no_control_characters(saved, monkeypatch, capsys, is_terminal, shown):
    monkeypatch.setattr(ktb.tasks.Translator, "predict", lambda self, documents: documents)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\x1b[2J\n")))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert call("predict run") == 0 and capsys.readouterr().out == f"{shown}\n"


def test_messages_escape_control_characters(capsys):
    with zipfile.ZipFile("corpus.zip", "w") as archive:
        archive.writestr("\x1b[2J.tsv", "no tab")
    with pytest.raises(ValueError, match=r"corpus.zip/\\u001b"):
        ktb.data.read_pairs("corpus.zip")
    for command in ("preview translate corpus.zip", "preview tag \x1b[2J", "demo \x1b[2J"):
        assert call(command) == 2 and r"\u001b[2J" in capsys.readouterr().err


@pytest.fixture
def divided(monkeypatch):
    """Runs `ktb train` without its steps, and gives the sources for training and validation."""
    found = []

    def fit(task, used, held, folder, callbacks, **_):
        found[:] = [{source for source, _ in part} - {""} for part in (used, held or [])]
        task.model.compile()
        callbacks[0].on_train_begin(None)
        storing.write(storing.in_float32(task), folder, trained_on=task.made_with["trained_on"])

    def run(flags):
        assert call(f"train translate {flags}") == 0
        return tuple(found)

    monkeypatch.setattr(ktb.tasks.Translator, "fit", fit)
    return run


def test_nothing_is_held_out_that_was_trained_on(saved, divided, pairs, capsys):
    for name, part in {"old": pairs[:200], "all": pairs[:400], "twice": pairs[:200] * 2}.items():
        Path(f"{name}.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in part), encoding="utf-8")
    old, _ = divided(f"--train old.tsv --valid test.tsv --out a {SMALL}")
    used, held = divided("--train all.tsv --from a --out b")
    assert held and not held & (old | used) and used | held == dict(pairs[:400]).keys()
    assert divided("--train all.tsv --from b --out c")[1] == held
    assert divided("--train old.tsv --from c --out d") == (old, set())
    assert "Nothing is held out" in capsys.readouterr().err
    assert not divided("--train all.tsv --from run --out e")[1]  # which has no record
    used, fewer = divided("--train all.tsv --from a --mix all.tsv --mix-share 0.3 --out f")
    assert fewer and fewer < held and not fewer & used
    used, held = divided(f"--train twice.tsv --context 1 --out g {SMALL}")
    assert not held & used


@pytest.mark.filterwarnings("ignore:The run in .* is unfinished")
@pytest.mark.parametrize("name", ["unfinished", "unfinished/checkpoint.zip"])
def test_a_translator_is_fine_tuned_from_a_checkpoint(divided, name):
    shutil.copytree(STORED / "format-2" / "unfinished", "unfinished")
    used, held = divided(f"--train test.tsv --from {name} --out a")
    assert used and not held and ktb.load("a").origin["parent"] == "unfinished/checkpoint.zip"


def test_passages_that_were_trained_on_stay_in_training(pairs):
    old, new = ("\n".join(side) for side in zip(*pairs, strict=True))
    seen = SeenInputs(str(SeenInputs().add([old])))
    assert seen.hold_out([old], hold_out_passages) == ([old], [])
    _, held = seen.hold_out([old, new], hold_out_passages)
    assert held and all(passage in new for passage in held)


def test_evaluate_prints_scores_with_signatures(saved, translator, pairs, capsys):
    expected = translator.evaluate(pairs[-20:], beams=1)
    assert call("evaluate run --test test.tsv --beams 1 --json") == 0
    assert json.loads(capsys.readouterr().out) == expected
    assert call("evaluate run --test test.tsv --beams 1") == 0
    assert f"BLEU {expected['bleu']:.2f}  nrefs:1|case:mixed" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:This model was trained without")
def test_evaluate_keeps_documents_apart_for_a_default_context(saved, monkeypatch):
    (task := ktb.load("run")).default_options = {"context": 1}
    task.save("run", overwrite=True)
    Path("two.tsv").write_text("a\tb\n\nc\td\n")
    read = []
    monkeypatch.setattr(ktb.tasks.Translator, "evaluate", lambda _, pairs: read.extend(pairs) or {})
    assert call("evaluate run --test two.tsv") == 0
    assert read[:3] == [("a", "b"), ("", ""), ("c", "d")]


def test_export_prints_the_new_version_which_says_what_it_is(
    saved, translator, capsys, monkeypatch
):
    assert call("export run serving --beams 2 --signatures serving_default") == 0
    assert Path(capsys.readouterr().out.strip(), "saved_model.pb") == Path(
        "serving/1/saved_model.pb"
    )
    assert call("info serving --json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads(Path("serving/1/info.json").read_text())
    assert (found["task"], found["version"]) == ("translate", ktb.__version__)
    assert found["options"]["beams"] == 2 and found["limits"]["max_length"] == translator.max_length
    assert found["signatures"].keys() == {"serving_default"}
    assert found["signatures"]["serving_default"]["inputs"] == {"text": "string[batch]"}
    assert call("predict serving --beams 1") == call("predict serving --entities") == 2
    assert "is fixed in an export" in capsys.readouterr().err

    Path("serving/1/info.json").unlink()  # as in an export of version 0.1.0
    assert call("info serving/1 --json") == 0
    assert json.loads(capsys.readouterr().out) == {"signatures": found["signatures"]}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"The dog sees a cat.\n\n")))
    assert call("predict serving") == 0
    expected = translator.predict(["The dog sees a cat.", ""], beams=2)
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.xla
@pytest.mark.slow
def test_the_demo_translates_unseen_sentences(capsys):
    assert call("demo --out demo") == 0
    output = capsys.readouterr().out
    assert "synthetic" in output and float(output.split("BLEU ")[1].split(",")[0]) > 95
    assert isinstance(ktb.load("demo").model, keras.Model) and Path("demo/serving/1").is_dir()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train translate --train train.en test.tsv --out a", "200 lines but test.tsv has 20"),
        ("train translate --train missing.tsv --out a", "missing.tsv: No such file"),
        ("train translate --train test.tsv --out run", "--overwrite"),
        ("train translate --train test.tsv --out test.tsv/a", "is a file"),
        ("train translate --train test.tsv --out a --num-heads 3", "`--num-heads=3`"),
        ("train translate --train test.tsv --out a --minutes 0", "`--minutes` must be"),
        ("train translate --train test.tsv --out a --minutes 1 --epochs 1", "not allowed with"),
        ("train translate --train test.tsv --out a --vocabulary-size 9", "at least 262"),
        ("train translate --train test.tsv --out a --encoding nope", "no text encoding"),
        ("train translate --train test.tsv --out run --resume", "no checkpoint to resume"),
        ("train translate --train test.tsv --out a --resume --overwrite", "not allowed with"),
        ("train translate --train test.tsv --out a --accumulate 0", "`--accumulate` must be"),
        ("train embed --train test.tsv --out a --accumulate 2", "Raise `--batch-tokens`"),
        ("export run a --beams 999", "`--beams` may be at most 256"),
        ("export run a --max-new-tokens 999999", "from 1 to 100,000"),
        ("train summarize --train test.tsv --out a", "invalid choice"),
        ("evaluate nowhere --test test.tsv", "not a run folder"),
        ("export run a --beams 0", "`--beams` must be"),
        ("", "required"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(saved, capsys, command, message):
    assert call(command) == 2
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out
    assert not Path("a").exists()
