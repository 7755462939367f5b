import pytest

from keras_transformer_blocks.tasks import scores


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-a B-a", [("a", 0, 1), ("a", 3, 3), ("a", 4, 4)]),
        ("I-a I-a I-b O I-b", [("a", 0, 1), ("b", 2, 2), ("b", 4, 4)]),
        (
            "B-creative-work E-creative-work S-a I-a",
            [("creative-work", 0, 1), ("a", 2, 2), ("a", 3, 3)],
        ),
        ("B_a I_a S U", [("a", 0, 1), ("S", 2, 2), ("U", 3, 3)]),
        ("IN IN O", [("IN", 0, 0), ("IN", 1, 1)]),
    ],
)
def test_entities_are_read_as_the_conll_scorer_reads_them(tags, expected):
    assert scores.entities(tags.split()) == expected


def test_an_entity_needs_both_its_ends_and_a_cut_prediction_misses_the_rest():
    right = [["B-a", "I-a", "B-b"], ["O", "B-a"]]
    results = scores.entity_scores(right, [["B-a", "O", "B-b"], ["O"]])
    expected = {"accuracy": 3 / 5, "f1": 0.4, "precision": 1 / 2, "recall": 1 / 3}
    assert results == pytest.approx(expected)


def test_f1_is_the_mean_over_labels():
    results = scores.label_scores(list("aaab"), list("aabb"))
    assert results == pytest.approx({"accuracy": 0.75, "f1": (0.8 + 2 / 3) / 2})
