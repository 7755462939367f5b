"""The commands, from a chat model's import to its way out."""

import io
import json
import sys

import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from tests.pretrained.agreement import CHECKPOINTS
from tests.text.test_chat import said

pytestmark = pytest.mark.only_on("torch")


def test_import_train_chat_and_write_back(tmp_path, monkeypatch, capsysbinary):
    def command(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        status = run(list(map(str, words)))
        return status, *(each.decode() for each in capsysbinary.readouterr())

    monkeypatch.chdir(tmp_path)
    assert "ktb chat start" in command("import", CHECKPOINTS / "qwen2", "--out", "start")[2]
    records = (json.dumps({"messages": said(f"Dog {n}?", "A king.")}) for n in range(20))
    (tmp_path / "chats.jsonl").write_text("\n".join(records))
    flags = [
        "--from",
        "start",
        "--lora",
        2,
        "--train",
        "chats.jsonl",
        "--epochs",
        1,
        "--out",
        "run",
    ]
    status, _, told = command("train", "generate", *flags)
    assert status == 0 and "Training on 19 conversations" in told

    task, options = ktb.load("run"), {"max_new_tokens": 5, "stop": ["\n"], "system": "Hi"}
    (first,) = task.chat([said("Dog?")], **options)
    (second,) = task.chat([said("Dog?", first, "Cat?")], **options)
    flags = ["--max-new-tokens", 5, "--stop", r"\n", "--system", "Hi"]
    assert command("chat", "run", *flags, typed="Dog?\n\nCat?\n")[1] == f"{first}\n{second}\n"

    record = json.dumps({"messages": said("Dog?")})
    assert json.loads(command("predict", "run", *flags, "--json", typed=record)[1])["text"] == first

    assert command("export", "run", "out", "--format", "huggingface")[0] == 0
    assert ktb.pretrained.load("out").chat([said("Dog?")], **options) == [first]
    status, _, told = command("export", "run", "other", "--format", "huggingface", "--beams", 2)
    assert status == 2 and "--beams" in told
