"""Checks of an imported task against what `reference/record.py` wrote."""

import json
from pathlib import Path

import numpy as np
import pytest

from keras_transformer_blocks.text.chat import ChatFormat
from keras_transformer_blocks.text.messages import parsed
from keras_transformer_blocks.text.pairs import framed_pair
from keras_transformer_blocks.text.strings import as_strings
from keras_transformer_blocks.text.windows import Reader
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


def assert_same_on_pairs(task, expected):
    """The ids for serving and for training, and what `predict_details` makes of the outputs."""
    pairs, tokenizer = expected["pairs"], task.tokenizer
    for length, own in expected["of_pairs"].items():
        task.max_length, logits = int(length), np.array(own["logits"])
        sides = map(as_strings, zip(*pairs, strict=True))
        first_window = Reader(tokenizer, task.max_length, is_whole=False)
        assert first_window.of_pairs(*sides).ids.to_list() == own["ids"]
        framed = (framed_pair(tokenizer, *tokenizer.encode(p), task.max_length) for p in pairs)
        assert [ids.tolist() for ids, _ in framed] == own["ids"]
        name, wanted = {
            "regression": ("score", logits[:, 0]),
            "multi_label": ("probabilities", 1 / (1 + np.exp(-logits))),
            "single_label": ("probabilities", np.exp(logits) / np.exp(logits).sum(1)[:, None]),
        }[task.problem]
        found = [row[name] for row in task.predict_details(pairs, long_texts="cut")]
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def assert_same_entities(task, expected):
    found = task.entities(expected["lines"][: len(expected["entities"])])
    for ours, theirs in zip(found, expected["entities"], strict=True):
        assert [list(each.values()) for each in ours] == [
            [*span, pytest.approx(score, abs=1e-3)] for *span, score in theirs
        ]


def assert_same_filled(task, expected):
    rows = task.predict_details(list(expected["filled"]))
    for row, (text, (word, score)) in zip(rows, expected["filled"].items(), strict=True):
        assert row["text"] == text.replace("[MASK]", word)
        assert row["scores"][0][0] == pytest.approx(
            score, abs=0.02
        )  # ours leave out special tokens


def assert_same_greedy_ids(task, expected):
    found = as_numpy(task.model.generate(expected["sample_ids"], max_new_tokens=NEW_TOKENS))
    rows = zip(found["ids"].tolist(), found["lengths"], strict=True)
    assert [ids[:length] for ids, length in rows] == expected["greedy"]


def assert_same_text_by_default(task, expected):
    length = {"max_new_tokens": NEW_TOKENS} if task.kind == "generate" else {}
    rows = task.predict_details(expected["samples"], **length)
    for row, text in zip(rows, expected["by_default"], strict=True):
        assert_same_text(task, row["text"], text)


def chat_ids(task, conversations):
    turns, _ = parsed(as_strings(list(map(json.dumps, conversations))))
    return ChatFormat(task.tokenizer, task.chat_format).ids(turns, len(conversations)).to_list()


def assert_same_chats(task, expected, rows_for=None):
    """Those whose first role the template has kept. `rows_for` is by default `predict_details`."""
    chats = [
        c for c in expected["chats"] if f"start>{c['messages'][0]['role']}" in task.chat_format
    ]
    conversations = [each["messages"] for each in chats]
    assert len(chats) >= len(expected["chats"]) / 2
    assert chat_ids(task, conversations) == [each["ids"] for each in chats]
    rows = (rows_for or task.predict_details)(conversations, max_new_tokens=NEW_TOKENS)
    for row, chat in zip(rows, chats, strict=True):
        assert_same_text(
            task, row["text"], chat["reply"], strips=task.tokenizer.puts_space_in_front
        )


def assert_same_text(task, ours, theirs, strips=False):
    """But for bytes that are no character, which transformers keeps at an output's end."""
    if "<0xFF>" in task.tokenizer.definition.pieces and "\ufffd" in theirs:
        return  # it then replaces a whole run of fallback bytes
    assert ours == (theirs.removeprefix(" ") if strips else theirs).rstrip("\ufffd")
