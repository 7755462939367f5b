"""Windows of a stream, batches by length, and hidden tokens."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.data.batches.batching import Batching
from keras_transformer_blocks.data.batches.bucketing import bucketed
from keras_transformer_blocks.data.batches.masking import with_hidden_tokens
from keras_transformer_blocks.data.batches.packing import packed_sequences
from keras_transformer_blocks.data.batches.windows import overlapping_windows, stream_windows
from keras_transformer_blocks.data.splitting import hold_out
from keras_transformer_blocks.runs.datasets import by_pass
from tests.data.batches.stored import stored


def joined(dataset):
    return [np.concatenate(part) for part in zip(*dataset.as_numpy_iterator(), strict=True)]


@given(st.integers(2, 60), st.integers(2, 12))
def test_windows_for_scoring_have_each_next_token_once(size, length):
    stream = np.arange(1, size + 1)
    (parts,) = stored(np.array_split(stream, 3))
    in_order = joined(by_pass(stream_windows(parts, length, Batching(30, False, 0), 0)))
    for ids, labels in (in_order, overlapping_windows(stream, length, 0)):
        assert labels[labels != 0].tolist() == stream[1:].tolist()
        assert (labels == ids + 1)[labels != 0].all()


def test_training_windows_move_on_each_pass_and_the_seed_fixes_them():
    (stream,) = stored([np.arange(1, 101)])
    first, again = (by_pass(stream_windows(stream, 10, Batching(50, True, 3), 0)) for _ in "ab")
    (ids, labels), (later, _) = joined(first), joined(first)
    assert (labels == ids % 100 + 1).all() and len(first) == 2
    assert set(ids[:, 0]) != set(later[:, 0]) and (ids == joined(again)[0]).all()


@given(st.lists(st.integers(1, 70), min_size=1, max_size=40), st.integers(1, 300))
def test_buckets_give_each_example_once_within_the_token_budget(lengths, tokens):
    rows = [np.full(length, 5) for length in lengths]
    dataset = by_pass(bucketed(*stored(rows, range(len(rows))), Batching(tokens, True, 0), 0))
    batches = list(dataset.as_numpy_iterator())
    found = [pair for ids, labels in batches for pair in zip(labels, ids.sum(1) // 5, strict=True)]
    assert sorted(found) == list(enumerate(lengths)) and len(batches) == len(dataset)
    assert all(ids.size <= tokens or len(ids) == 1 for ids, _ in batches)


@pytest.mark.parametrize("shuffle", [True, False])
def test_tokens_are_hidden_at_berts_rates(shuffle):
    rows, batching = [np.array([7] * 30 + [3])] * 1000, Batching(10**6, shuffle, 0)
    packed = packed_sequences(*stored(rows, rows), batching, 0, 0)
    dataset = by_pass(with_hidden_tokens(packed, np.arange(500) > 3, 1, 0))
    ((inputs, labels),), ((_, later),) = (dataset.as_numpy_iterator() for _ in range(2))
    chosen, shown = labels != 0, inputs["ids"][labels != 0]
    assert set(labels[chosen]) == {7} and set(inputs["ids"][~chosen]) == {0, 3, 7}
    assert chosen[:, :30].mean() == pytest.approx(0.15, abs=0.01)
    assert [(shown == 1).mean(), (shown == 7).mean()] == pytest.approx([0.8, 0.1], abs=0.02)
    assert (labels == later).all() != shuffle


@given(st.integers(10, 200_000))
def test_passages_come_from_all_over_a_stream_and_nothing_is_lost(count):
    text = "".join(f"{number}\n" for number in range(count))
    body, passages = hold_out(text)
    assert len(body) + sum(map(len, passages)) == len(text) and len(body) > 0.9 * len(text)
    if count > 50_000:
        held = [int(line) for line in "".join(passages).split()]
        assert sorted(held + list(map(int, body.split()))) == list(range(count))
        assert min(held) < count / 4 and max(held) > count * 3 / 4
