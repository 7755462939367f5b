"""`make compare`: chat from an export, today's tokenizers, and the way back to transformers."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from tests.helpers import ROOT, array, floats, needs_shared
from tests.pretrained import agreement
from tests.pretrained.agreement import CHECKPOINTS
from tests.pretrained.compare_with_transformers import news
from tests.pretrained.reference.awkward import AWKWARD
from tests.serving.client import rows_of, serve

pytestmark = [needs_shared, pytest.mark.xla, pytest.mark.filterwarnings("ignore:T5 needs")]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reference(script, given, *arguments):
    command = [ROOT / ".venv-reference/bin/python", Path(__file__).parent / "reference" / script]
    done = subprocess.run(
        [*command, *arguments], input=json.dumps(given), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_fifty_conversations_in_python_and_from_the_export(tmp_path):
    reference("record.py", {"lines": news("en")[:500], "samples": ["Hello"]}, SMOL, tmp_path)
    task, expected = ktb.pretrained.load(SMOL), agreement.read_expected(tmp_path)
    assert len(expected["chats"]) == 50
    agreement.assert_same_chats(task, expected)

    def served(conversations, **options):
        export = task.export(tmp_path / "serving", signatures=["chat"], **options)
        clients = [{"messages": [json.dumps(each)]} for each in conversations]
        return [rows_of(each)[0] for each in serve({export: {"": ("chat", clients)}})[export][""]]

    agreement.assert_same_chats(task, expected, served)


@pytest.mark.parametrize("kind", ["llama2", "mistral", "gemma3", "llama3", "qwen"])
def test_a_tokenizer_of_8000_pieces_gives_the_ids_of_the_tokenizers_library(kind, tmp_path):
    marks = [*" \n\r\t\u00a0\u2028\x85'sS1٣.é▁猫", "  ", "the", "<s>", "</s>", "<b>", "<|im_end|>"]
    draws = random.Random(0)
    lines = [*news("en")[:500], *news("de")[:500], *AWKWARD]
    lines += ["".join(draws.choices(marks, k=draws.randint(1, 12))) for _ in range(5000)]
    shutil.copy(CHECKPOINTS / "llama2/config.json", tmp_path)
    texts = {"corpus": news("en")[500:] + news("de")[500:] + lines[-5000::5], "lines": lines}
    ids = json.loads(reference("tokenize_news.py", texts, kind, tmp_path).splitlines()[-1])
    tokenizer = read_tokenizer(Checkpoint(tmp_path, None), 9000, start_id=1, end_id=2)
    task = type("Task", (), {"tokenizer": tokenizer})
    agreement.assert_same_ids(task, {"lines": lines, "ids": ids})


def test_every_family_loads_in_transformers_as_imported_and_after_lora(tmp_path):
    jobs, ours = {}, []
    for name in [*sorted(CHECKPOINTS.iterdir()), SMOL, "EleutherAI/pythia-70m"]:
        task = ktb.pretrained.load(name)
        ids = [*task.tokenizer.ids_before, *task.tokenizer.encode(["The dog sees two cats."])[0]]
        inputs = {"input_ids": ids}
        if task.kind == "translate":
            inputs["decoder_input_ids"] = [task.model.start_id, *ids]
        for stage in ("imported", "adapted"):
            jobs[str(ktb.pretrained.save(task, tmp_path / f"{Path(name).name}-{stage}"))] = inputs
            given = tuple(np.array([each]) for each in inputs.values())
            ours.append(array(_unpooled(task, given if len(given) > 1 else given[0])))
            if stage == "imported":
                task.model.enable_lora(2)
                for index, weight in enumerate(task.model.trainable_weights):
                    weight.assign_add(0.03 * floats(*weight.shape, seed=index))
    reference("written.py", jobs, tmp_path / "outputs.npz")
    theirs = np.load(tmp_path / "outputs.npz").values()
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)]
    assert {name: e for name, e in zip(jobs, errors, strict=True) if not e < 1e-3} == {}
    assert all((a != b).any() for a, b in zip(ours[::2], ours[1::2], strict=True))


def _unpooled(task, inputs):
    model = task.model
    return model.encoder(model.embedding(inputs)) if task.kind == "embed" else model(inputs)
