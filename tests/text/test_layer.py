"""`Tokenize`."""

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import array, assert_close, pad
from tests.pretrained.agreement import CHECKPOINTS, read_expected

TEXTS = ["the dog sees a cat", "", "a cat"]


def test_an_imported_model_behind_it_gives_its_tasks_vectors_also_after_reloading(tmp_path):
    task = ktb.pretrained.load(CHECKPOINTS / "bert-embed")
    texts = keras.Input((), dtype="string")
    model = keras.Model(texts, task.model(ktb.text.Tokenize(task.tokenizer)(texts)))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict(np.array(TEXTS, object), verbose=0), task.predict(TEXTS))


@pytest.mark.parametrize("name", ["bert-classify", "roberta-classify", "t5"])
def test_it_gives_the_ids_of_transformers(name):
    tokenizer = ktb.pretrained.load(CHECKPOINTS / name).tokenizer
    expected = read_expected(CHECKPOINTS / name)
    both = zip(expected["lines"], expected["ids"], strict=True)
    lines, ids = zip(*(row for row in both if row[0] == row[0].strip()), strict=True)
    for found, own in zip(array(ktb.text.Tokenize(tokenizer)(list(lines))), ids, strict=True):
        assert found.tolist() == [*own, *[tokenizer.padding_id] * (len(found) - len(own))]


def test_a_cut_text_keeps_its_special_tokens(tokenizer):
    ids = tokenizer.encode(TEXTS)
    layer = ktb.text.Tokenize(tokenizer, 4, pad_to_max_length=True)
    expected = pad([[*own[:3], tokenizer.end_id] for own in ids])
    assert array(layer(TEXTS)).tolist() == expected.tolist()
    assert array(layer(TEXTS[1:2])).tolist() == expected[1:2].tolist()


def test_mistakes_are_named(tokenizer):
    with pytest.raises(ValueError, match='dtype="string"'):
        ktb.text.Tokenize(tokenizer)(keras.Input(()))
    with pytest.raises(ValueError, match="`tokenizer` must be"):
        ktb.text.Tokenize("bert-base-cased")


@pytest.mark.only_on("jax", "torch")
def test_another_backend_is_refused_by_name(tokenizer):
    with pytest.raises(ValueError, match="Tokenize needs Keras's TensorFlow backend"):
        ktb.text.Tokenize(tokenizer)
