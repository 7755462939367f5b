import json

import pytest

import keras_transformer_blocks as ktb

USER, REPLY = {"role": "user", "content": " 12 "}, {"role": "assistant", "content": "Ja.\n"}


def written(path, *records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def test_contents_stay_as_they_are_and_other_keys_are_left_out(tmp_path):
    path = written(tmp_path / "a.jsonl", {"id": 1, "messages": [USER | {"name": "a"}, REPLY]})
    assert ktb.data.read_conversations(path) == [[USER, REPLY]]


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"messages": [USER, REPLY | {"role": "bot"}]}, "message 2 has the role 'bot'"),
        ({"messages": [USER, {"role": "assistant"}]}, "message 2 must have a `role`, and text"),
        ({"messages": [USER, REPLY | {"weight": 0}]}, "a `weight` of 0"),
        ({"messages": [USER, REPLY | {"weight": 0.0}]}, "a `weight` of 0"),
        ({"messages": [USER, REPLY | {"content": "\ud83d"}]}, "half of a character"),
        ({"messages": [REPLY, USER]}, "no assistant's turn follows a user's"),
        ({"messages": "Hello"}, "must be a list of messages"),
        ({"text": "Hello"}, "must be a list of messages"),
    ],
)
def test_a_wrong_record_is_named_by_its_line(tmp_path, record, problem):
    path = written(tmp_path / "a.jsonl", {"messages": [USER, REPLY]}, record)
    with pytest.raises(ValueError, match=f"a.jsonl, line 2: .*{problem}"):
        ktb.data.read_conversations(path)


def test_conversations_that_share_a_system_turn_are_held_out_apart():
    system = {"role": "system", "content": "Help."}
    examples = [[system, USER | {"content": f"Question {n}"}, REPLY] for n in range(100)]
    assert list(map(len, ktb.data.hold_out(examples))) == [95, 5]
