import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer_blocks.data.batches.batching import Batching
from keras_transformer_blocks.data.batches.packing import assign_rows, packed_pairs
from keras_transformer_blocks.data.synthetic import synthetic_pairs
from keras_transformer_blocks.runs.datasets import by_pass, from_step
from tests.data.batches.stored import stored

sentences = st.lists(st.integers(4, 99), max_size=40).map(lambda ids: [*ids, 3])


def packed(examples, batch_tokens=128, seed=0):
    columns = stored(*zip(*examples, strict=True))
    return packed_pairs(*columns, Batching(batch_tokens, True, seed), start_id=2, padding_id=0)


def dataset(examples, batch_tokens=128):
    return by_pass(packed(examples, batch_tokens))


def unpack(batches):
    examples = []
    for inputs, labels in batches.as_numpy_iterator():
        for row in range(len(labels)):
            for segment in range(1, inputs["source_segment_ids"][row].max() + 1):
                in_source = inputs["source_segment_ids"][row] == segment
                in_target = inputs["target_segment_ids"][row] == segment
                source, target = inputs["source_ids"][row, in_source], labels[row, in_target]
                assert inputs["target_ids"][row, in_target].tolist() == [2, *target[:-1]]
                assert inputs["source_positions"][row, in_source].tolist() == [*range(len(source))]
                assert inputs["target_positions"][row, in_target].tolist() == [*range(len(target))]
                examples.append((source.tolist(), target.tolist()))
        padding = inputs["target_segment_ids"] == 0
        assert not labels[padding].any() and not inputs["target_ids"][padding].any()
    return examples


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=30), st.integers(1, 300))
def test_every_example_comes_once_in_batches_of_one_shape(examples, batch_tokens):
    batches = dataset(examples, batch_tokens)
    assert sorted(unpack(batches)) == sorted(examples)
    assert batches.element_spec[1].shape.is_fully_defined()


def test_each_pass_has_a_new_order_that_the_seed_fixes():
    examples = [([token] * 9 + [3], [token, 3]) for token in range(4, 99)]
    batches = dataset(examples)
    first, second = unpack(batches), unpack(batches)
    assert first != second and first == unpack(dataset(examples))


@given(st.integers(0, 20))
def test_batches_go_on_from_any_step(step):
    batches = packed([([token] * 9 + [3], [token, 3]) for token in range(4, 99)])
    assert unpack(from_step(batches, lambda: step, 1).take(9)) == unpack(
        by_pass(batches).repeat().skip(step).take(9)
    )


def test_a_corpus_that_is_sorted_by_length_is_mixed_in_every_batch():
    sizes = np.sort(np.random.default_rng(0).integers(2, 30, 6000))
    batches = from_step(packed([([5] * size, [5] * size) for size in sizes], 2048), int, 1)
    for step in range(3):
        lengths = [len(source) for source, _ in unpack(batches.skip(step).take(1))]
        assert abs(np.mean(lengths) - sizes.mean()) < 2.5 and np.std(lengths) > 6


def test_a_few_long_examples_do_not_lengthen_every_row():
    sizes = [*np.random.default_rng(0).integers(3, 20, 2000), 100, 70]
    examples = [([4 + n] * size, [4 + n] * (size - 1)) for n, size in enumerate(sizes)]
    batches = dataset(examples, batch_tokens=256)
    for _ in range(2):
        shapes = [tuple(labels.shape) for _, labels in batches]
        assert len(shapes) == len(batches) and shapes[0] == (8, 32)
        assert [shape for shape in shapes if shape != (8, 32)] == [(2, 104)]
    assert sorted(unpack(batches)) == sorted(examples)
    assert unpack(batches) != unpack(batches)


def test_rows_are_nearly_full():
    rng = np.random.default_rng(0)
    source_lengths = rng.integers(5, 30, 3000)
    lengths = np.stack([source_lengths, source_lengths + rng.integers(-2, 5, 3000)], axis=1)
    _, starts = assign_rows(lengths, 64, np.arange(3000))
    assert lengths[:, 1].sum() / (64 * (len(starts) - 1)) > 0.95


def test_the_synthetic_corpus_has_agreement_and_word_order():
    pairs = dict(synthetic_pairs(5000))
    assert len(pairs) == 5000
    for source, target in pairs.items():
        if source.endswith(" a small dog."):
            assert "einen kleinen Hund" in target
        if source.startswith("I know that") and " has " in source:
            assert target.endswith(" hat.")
        if source.startswith("Today two") and " can " in source:
            assert target.startswith("Heute können zwei ")
