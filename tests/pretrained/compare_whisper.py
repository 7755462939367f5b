"""`make compare`: the Whisper example's export gives the tokens that transformers gives."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.serving.client import rows_of, serve

TRANSCRIBE = [
    ROOT / ".venv-reference/bin/python",
    Path(__file__).parent / "reference/transcribe.py",
]
SENTENCES = [
    "The weather is cold today.",
    "Please open the window and close the door.",
    "Two men are playing chess in the park.",
    "How many people live in this city?",
    "She bought three apples, a loaf of bread and some milk on her way home.",
]


@pytest.mark.skipif(
    not (shutil.which("espeak-ng") and shutil.which("sox")), reason="needs espeak-ng and sox"
)
def test_the_export_gives_the_greedy_tokens_of_transformers(tmp_path, monkeypatch, capsys):
    paths = [str(tmp_path / f"{number}.wav") for number in range(len(SENTENCES))]
    for sentence, path in zip(SENTENCES, paths, strict=True):
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "raw.wav", sentence],
            check=True,
        )
        subprocess.run(["sox", "-R", tmp_path / "raw.wav", "-r", "16000", path], check=True)
    printed = subprocess.check_output([*TRANSCRIBE, "openai/whisper-tiny", *paths])
    expected = json.loads(printed.splitlines()[-1])

    example = runpy.run_path(str(ROOT / "examples" / "whisper.py"))
    monkeypatch.setattr(sys, "argv", ["whisper.py", "--beams", "1", "--export", str(tmp_path)])
    example["main"]()
    folder = example["download"]()
    frames = np.stack(
        [example["log_mel_frames"](example["read_samples"](p), folder) for p in paths]
    )
    replies = serve({tmp_path / "1": {"all": ("serving_default", {"inputs": frames.tolist()})}})
    rows = rows_of(replies[tmp_path / "1"]["all"])
    assert [row["ids"][: row["lengths"] - 1] for row in rows] == expected
    assert not any(row["truncated"] for row in rows)

    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["whisper.py", paths[1], "--beams", "4"])
    example["main"]()
    assert "open the window" in capsys.readouterr().out
