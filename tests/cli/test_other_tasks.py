"""`ktb train`, `predict` and `evaluate` for the tasks besides translation."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.cli.test_commands import SMALL, call

pytestmark = [pytest.mark.slow, pytest.mark.eager]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, pairs):
    folder, texts = tmp_path_factory.mktemp("corpus"), [text for text, _ in pairs[:100]]
    (folder / "plain.txt").write_text("\n".join(texts))
    rows = (json.dumps({"text": text, "label": text.split()[0]}) for text in texts)
    (folder / "labeled.jsonl").write_text("\n".join(rows))
    tags = ("".join(f"{w} {'O' if w.islower() else 'B-x'}\n" for w in t.split()) for t in texts)
    (folder / "tags.conll").write_text("\n".join(tags))
    command = f"train fill-mask --train {folder}/plain.txt --position alibi --out {folder}/encoder"
    assert call(f"{command} --epochs 1 {SMALL}") == 0
    return folder


@pytest.fixture(autouse=True)
def in_corpus(corpus, monkeypatch):
    monkeypatch.chdir(corpus)


@pytest.fixture
def output_of(monkeypatch, capsys):
    def run(command, text=""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert call(command) == 0
        return capsys.readouterr().out.splitlines()

    return run


def test_generate_writes_a_line_for_each_prompt(output_of, monkeypatch):
    assert (
        call(f"train generate --train plain.txt --epochs 1 --max-length 16 --out lm {SMALL}") == 0
    )
    task, options = ktb.load("lm"), {"seed": 1, "top_k": 9, "max_new_tokens": 30}
    lines = output_of("predict lm --json --seed 1 --top-k 9 --max-new-tokens 30", "The\n\n")
    assert list(map(json.loads, lines)) == task.predict_details(["The", ""], **options)
    expected = task.evaluate(Path("plain.txt").read_text())["nats_per_char"]
    assert output_of("evaluate lm --test plain.txt") == [f"nats_per_char {expected:.4f}"]
    monkeypatch.setattr(ktb.tasks.TextGenerator, "predict", lambda *_: ["é\n\\n\u2028"])
    assert output_of("predict lm", "a") == [r"é\n\\n\u2028"]


@pytest.mark.parametrize(
    ("kind", "flags", "text", "examples"),
    [
        ("translate", "--languages de en", "en|de\n007|Tür", [{"source": "Tür", "target": "007"}]),
        ("classify", "--columns 2 1", "1|a\u2028b", [{"text": "a\u2028b", "label": "1"}]),
        ("tag", "", "Ada B-x\n", [{"words": ["Ada"], "labels": ["B-x"]}]),
        ("generate", "", "a\r\n\r\nb", [{"text": "a\n\nb"}]),
        ("fill-mask", "", "a\r\n\r\nb", [{"text": "a"}, {"text": "b"}]),
    ],
)
def test_preview_prints_each_example_on_one_line(output_of, kind, flags, text, examples):
    Path("sample").write_bytes(text.encode("utf-16"))
    lines = output_of(f"preview {kind} sample {flags} {'--delimiter |' if flags else ''}")
    assert list(map(json.loads, lines)) == examples


@pytest.mark.parametrize(("kind", "file"), [("classify", "labeled.jsonl"), ("tag", "tags.conll")])
def test_a_pretrained_encoder_is_carried_into_a_labeling_task(output_of, kind, file):
    command = f"train {kind} --train {file} --from encoder --learning-rate 1e-9 --epochs 1"
    assert call(f"{command} --out {kind}") == 0
    start, task = ktb.load("encoder"), ktb.load(kind)
    for old, new in zip(start.model.get_weights(), task.model.get_weights(), strict=False):
        np.testing.assert_allclose(old, new, atol=1e-6)
    first, _ = output_of(f"predict {kind}", "The dog\n\n")
    assert set(first.split()) <= set(task.labels) and len(first.split()) == 1 + (kind == "tag")
    results = json.loads(*output_of(f"evaluate {kind} --test {file} --json"))
    assert 0 <= results["f1"] <= 1 and 0 <= results["accuracy"] <= 1
    found = json.loads(*output_of(f"info {kind} --json"))
    assert (found["task"], found["parent"], found["labels"]) == (kind, "encoder", task.labels)
    assert f"version: {ktb.__version__}" in output_of(f"info {kind}")
    if kind == "tag":
        long = "The dog sees a cat. " * 100
        (whole,), (cut,) = (output_of(f"predict tag{x}", long) for x in ("", " --long-texts cut"))
        assert len(cut.split()) < 256 and len(whole.split()) == 500
        output_of("export tag served --max-items 500 --signatures serving_default")
        assert output_of("predict served", long) == [whole]
        assert json.loads(*output_of("predict served --json", long + "a"))["reason"] == "items"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "train generate --train plain.txt --from encoder --out a",
            "cannot be fine-tuned for `generate`",
        ),
        ("train tag --train tags.conll --from encoder --num-heads 2 --out a", "`--num-heads`"),
        ("train tag --train tags.conll --from encoder --out encoder --overwrite", "never changed"),
        ("train fill-mask --train plain.txt --columns a b --out a", "`--columns` does not apply"),
        ("preview classify labeled.jsonl --languages en de", "`--languages` does not apply"),
        ("train classify --train plain.txt --out a", "line 1: there is no tab"),
        ("export encoder a --beams 2", "`--beams` does not apply here"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(capsys, command, message):
    assert call(command) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not Path("a").exists()


def test_pairs_with_several_labels_need_their_flags_only_in_training(output_of):
    Path("pairs.csv").write_text("text,text_pair,label\n" + "a,b,x;y\nc,d,\n" * 10)
    flags = "--pair-column text_pair --problem multi_label --class-weight x=2 y=0.5"
    assert call(f"train classify --train pairs.csv {flags} --epochs 1 --out pairs {SMALL}") == 0
    task, examples = ktb.load("pairs"), [(("a", "b"), ["x", "y"]), (("c", "d"), [])]
    assert output_of("predict pairs", "a\tb\n") == [",".join(*task.predict([("a", "b")]))]
    (scores,) = output_of("evaluate pairs --test pairs.csv --json")
    assert json.loads(scores) == task.evaluate(examples)


def test_completions_keep_the_space_that_they_begin_with(output_of):
    Path("qa.jsonl").write_text('{"prompt": "2 + 2 =", "completion": " 4\\n"}')
    (line,) = output_of("preview generate qa.jsonl --columns prompt completion")
    assert json.loads(line) == {"prompt": "2 + 2 =", "completion": " 4\n"}
