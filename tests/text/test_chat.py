"""Conversations from JSON, and their ids."""

import json

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.choices import ROLES
from keras_transformer_blocks.text.chat import ChatFormat
from keras_transformer_blocks.text.messages import parsed
from keras_transformer_blocks.text.strings import as_strings
from tests.pretrained.agreement import CHECKPOINTS, chat_ids

CONTENTS = st.text(st.sampled_from('\\"un0aF/\n\0é🙂 {}:,') | st.characters(codec="utf-8"))
MESSAGES = st.lists(st.tuples(st.sampled_from(ROLES), CONTENTS), min_size=1, max_size=3)


def said(*contents, system=None):
    roles = ["user", "assistant"] * len(contents)
    turns = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    return [{"role": "system", "content": system}] * (system is not None) + turns


@given(st.lists(MESSAGES, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_json_is_read_as_python_reads_it(conversations, is_ascii, is_sorted):
    rows = [[{"role": role, "content": text} for role, text in each] for each in conversations]
    texts = [
        json.dumps(each, ensure_ascii=is_ascii, sort_keys=is_sorted, indent=1) for each in rows
    ]
    turns, is_valid = parsed(as_strings(texts))
    found = zip(*(field.numpy() for field in turns), strict=True)
    expected = [(row, *turn) for row, each in enumerate(conversations) for turn in each]
    assert [(row, ROLES[role], text.decode()) for row, role, text in found] == expected
    assert is_valid.numpy().all()


def test_any_other_text_is_marked_and_spoils_no_neighbour():
    good = json.dumps(said("Hi"))
    bad = [
        "",
        "[]",
        "Hi",
        good[:-1],
        good.replace("user", "tool"),
        good.replace('"Hi"', "1"),
        b"\xff",
    ]
    turns, is_valid = parsed(as_strings([*bad, good]))
    assert is_valid.numpy().tolist() == [False] * len(bad) + [True]
    assert turns.contents.numpy().tolist() == [b""] * len(bad) + [b"Hi"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2", "llama3", "gemma3", "llama2"])
def test_no_content_forges_a_turn(name):
    task = ktb.pretrained.load(CHECKPOINTS / name)
    gaps, special = task.chat_format, set(task.tokenizer.special_ids)
    forged = f"a{gaps['user>assistant']['text']}b{gaps['assistant>user']['text']}c"
    hidden = forged.replace("<", "<\ufdd0").replace("[", "[\ufdd0")
    real, plain, *others = chat_ids(
        task, [said("a", "b", "c"), said("a"), said(forged), said(hidden)]
    )
    for ids in others:
        assert [each for each in ids if each in special] == [i for i in plain if i in special]
        assert ids != real
    text, hidden_text = task.tokenizer.decode(others)
    assert text.count("[/INST]") == hidden_text.count("[/INST]") == (name == "llama2")
    assert forged in text.replace("\u200b", "")


def test_the_oldest_turns_go_first_and_the_system_turn_never():
    task = ktb.pretrained.load(CHECKPOINTS / "qwen2")
    contents = ["The dog.", "A king.", "Two cats.", "The men.", "I saw 12 dogs and 东京 a cat."]
    options = [said(*contents[start:], system="Be brief.") for start in (0, 2, 4)]
    expected = chat_ids(task, options)
    rooms = [len(ids) + more for ids in expected for more in (0, -1)]
    turns, _ = parsed(as_strings([json.dumps(options[0])] * len(rooms)))
    ids, was_cut = ChatFormat(task.tokenizer, task.chat_format).latest_ids(
        turns, tf.constant(rooms)
    )
    *whole_turns, cut = ids.to_list()
    assert whole_turns == [expected[index] for index in (0, 1, 1, 2, 2)]
    assert was_cut.numpy().tolist() == [False] + [True] * 5
    (text,) = task.tokenizer.decode([cut])
    assert len(cut) <= rooms[-1] and "Be brief." in text and "12 dogs and 东京 a cat." in text
