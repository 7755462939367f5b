import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.strings import as_strings

Tokenizer = ktb.text.SentencePieceTokenizer
awkward = st.text(st.sampled_from(" \t\n\0a▁\ufdd0\ufdd1\ufdd2\ufffd\u2585<s>"))


@pytest.fixture(scope="module")
def tokenizer(pairs):
    return Tokenizer.train(text for pair in pairs for text in pair)


def round_trip(tokenizer, texts):
    return [text.decode() for text in tokenizer.detokenize(tokenizer.tokenize(texts)).numpy()]


@settings(max_examples=200)
@given(st.lists(st.text() | awkward, min_size=1, max_size=4))
@example(["½ m²", "", " ", "  two  spaces ", "ﬁ Ａ e\u0301 é", "猫 🙂", "<s></s><unk><0x41>"])
def test_any_text_survives_the_round_trip(tokenizer, texts):
    assert round_trip(tokenizer, texts) == texts
    assert all(token > 3 for token in tokenizer.tokenize(texts).flat_values.numpy())


@given(st.lists(st.text() | awkward, max_size=5), st.sampled_from([None, 262, 8000]))
def test_any_corpus_trains(texts, size):
    tokenizer = Tokenizer.train([*texts, "x"], size)
    assert tokenizer.vocabulary_size <= (size or 1000)
    assert round_trip(tokenizer, [*texts, "unseen"]) == [*texts, "unseen"]


@given(st.lists(st.integers(0, 300), max_size=8))
def test_any_ids_give_valid_utf8(tokenizer, ids):
    text = tokenizer.detokenize([ids]).numpy()[0]
    assert text.decode("utf-8", "replace").encode() == text


def test_ids_are_those_of_sentencepiece_itself(tokenizer, pairs, tmp_path):
    tokenizer.save(tmp_path / "tokenizer.model")
    reference = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    texts = [target for _, target in pairs[:50]] + ["½ ▁ 猫"]
    assert Tokenizer.load(tmp_path / "tokenizer.model").tokenize(
        texts
    ).to_list() == reference.encode(texts)
    special = (reference.pad_id(), reference.unk_id(), reference.bos_id(), reference.eos_id())
    assert special == (0, 1, 2, 3)
    assert len(reference.encode("Der Hund sieht die Katze.")) == 6


def test_the_vocabulary_shrinks_for_a_small_corpus_and_is_full_for_a_larger(pairs):
    assert Tokenizer.train(["a dog", "a cat"], 8000).vocabulary_size < 300
    assert Tokenizer.train([target for _, target in pairs], 400).vocabulary_size == 400


def test_more_characters_than_pieces_and_one_very_long_line():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 5000))) * 2
    tokenizer = Tokenizer.train([text], 400)
    assert tokenizer.vocabulary_size == 400 and round_trip(tokenizer, [text]) == [text]


def test_invalid_text_is_repaired_and_special_ids_give_no_text(tokenizer):
    assert round_trip(tokenizer, [b"a\xffb"]) == ["a\ufffdb"]
    assert set(round_trip(tokenizer, ["\ud83d"])[0]) == {"\ufffd"}
    ids = tokenizer.tokenize("Der Hund").numpy().tolist()
    assert tokenizer.detokenize([2, *ids, 3, 0, 0]).numpy() == b"Der Hund"


def test_runs_in_tf_data(tokenizer):
    batches = tf.data.Dataset.from_tensor_slices(["a dog", "ein Hund"]).batch(2)
    texts = batches.map(tokenizer.tokenize).map(tokenizer.detokenize).get_single_element()
    assert texts.numpy().tolist() == [b"a dog", b"ein Hund"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tokenizer.train(["", " "]), "no text"),
        (lambda: Tokenizer.train("one string"), "list of strings"),
        (lambda: Tokenizer.train([("a", "b")]), "must hold strings"),
        (lambda: Tokenizer.train(["a"], 100), "`vocabulary_size` must be .* at least 262"),
        (lambda: Tokenizer.load(__file__), "not a SentencePiece model"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_it_survives_setting_a_seed():
    tokenizer = ktb.text.SentencePieceTokenizer.train(["a dog runs"])
    before = tokenizer.tokenize(["a dog"]).to_list()
    tf.random.set_seed(1)
    assert tokenizer.tokenize(["a dog"]).to_list() == before


@given(st.lists(st.text() | st.text(" \t\n\xa0\x1c\u3000▁\ufdd0a"), min_size=1, max_size=4))
def test_the_python_path_equals_the_ops(tokenizer, texts):
    ids = tokenizer.encode(texts)
    assert ids == tokenizer.tokenize(texts).to_list() and tokenizer.decode(ids) == texts
    sentences, _ = framing.tokenize_sentences(tokenizer, as_strings(texts), 999, "to:")
    assert framing.encode_sentences(tokenizer, texts, 999, "to:") == sentences.to_list()
    for is_first, ids_of in ((True, framing.prompt_ids), (False, framing.stretch_ids)):
        parts = framing.encode_parts(tokenizer, [(text, is_first) for text in texts])
        assert parts == ids_of(tokenizer, as_strings(texts)).to_list()


@pytest.mark.parametrize("ids", [None, [5, 6], [[5.5]], [[-1]], [[10**6]]])
def test_decode_takes_only_rows_of_ids(tokenizer, ids):
    with pytest.raises(ValueError, match="`ids` must be rows"):
        tokenizer.decode(ids)
