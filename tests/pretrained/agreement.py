"""Checks of an imported task against what `reference/record.py` wrote."""

import json
from pathlib import Path

import numpy as np

from tests.helpers import array, as_numpy

CHECKPOINTS = Path(__file__).with_name("checkpoints")
NEW_TOKENS = 20


def read_expected(folder):
    expected = json.loads((folder / "expected.json").read_text())
    with np.load(folder / "expected.npz") as outputs:
        return {**expected, "outputs": list(outputs.values())}


def model_ids(tokenizer, lines):
    before, after = tokenizer.ids_before, tokenizer.ids_after
    return [[*before, *ids, *after] for ids in tokenizer.tokenize(lines).to_list()]


def assert_same_ids(task, expected):
    sides = {"ids": task.tokenizer, "target_ids": getattr(task, "target_tokenizer", None)}
    for side in sides.keys() & expected.keys():
        lines = expected["lines"]
        rows = zip(lines, model_ids(sides[side], lines), expected[side], strict=True)
        assert [(line, ours, theirs) for line, ours, theirs in rows if ours != theirs] == []


def padded(rows, model):
    length = max(map(len, rows))
    return np.array([[*row, *[model.padding_id] * (length - len(row))] for row in rows], "int32")


def output_error(task, expected):
    """The largest difference over the largest output. Ours come from one padded batch."""
    model = task.model
    inputs = padded(expected["sample_ids"], model)
    if task.kind == "translate":
        inputs = inputs, padded([[model.start_id, *ids[:-1]] for ids in expected["greedy"]], model)
    pairs = zip(array(model(inputs)), expected["outputs"], strict=True)
    return max(np.abs(ours[: len(own)] - own).max() / np.abs(own).max() for ours, own in pairs)


def assert_same_greedy_ids(task, expected):
    found = as_numpy(task.model.generate(expected["sample_ids"], max_new_tokens=NEW_TOKENS))
    rows = zip(found["ids"].tolist(), found["lengths"], strict=True)
    assert [ids[:length] for ids, length in rows] == expected["greedy"]


def assert_same_text_by_default(task, expected):
    length = {"max_new_tokens": NEW_TOKENS} if task.kind == "generate" else {}
    rows = task.predict_details(expected["samples"], **length)
    assert [row["text"] for row in rows] == expected["by_default"]
