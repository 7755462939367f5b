"""Imported tasks: their tokenizers, defaults, fine-tuning and exports."""

import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from tests.helpers import array, log_softmax, small_transformer
from tests.pretrained.agreement import CHECKPOINTS, model_ids
from tests.pretrained.test_refusals import change
from tests.serving.as_server import encoded
from tests.serving.client import BAD, assert_same_row, rows_of, serve

pytestmark = pytest.mark.slow
T = ktb.tasks


@functools.cache
def imported(name):
    return ktb.pretrained.load(CHECKPOINTS / name)


@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=4))
def test_byte_pairs_lose_nothing(texts):
    tokenizer = imported("gpt2").tokenizer
    ids = tokenizer.tokenize(texts)
    assert [text.decode() for text in tokenizer.detokenize(ids).numpy()] == texts
    assert tokenizer.padding_id not in ids.values.numpy()


def test_the_padding_token_in_a_text_is_not_hidden_from_the_model():
    tokenizer = imported("bert-tag").tokenizer
    plain, spaced = tokenizer.tokenize(["a [PAD] b", "a [ PAD ] b"]).to_list()
    assert plain == spaced and tokenizer.padding_id not in plain


def test_a_translator_reads_the_name_of_the_end_token_as_text():
    task = imported("t5")
    end, texts = task.tokenizer.end_id, ["a </s> dog", "</s>"]
    assert all(end in ids for ids in task.tokenizer.encode(texts))
    read = task._engine.source_ids(tf.constant(texts))[0].to_list()
    assert [ids.count(end) for ids in read] == [1, 1]


def test_a_text_that_normalizing_shrinks_is_still_reported_when_cut():
    (row,) = imported("bert-classify").predict_details(
        ["dog" + " " * 50_000 + "cat"], long_texts="cut"
    )
    assert row["truncated"]


def test_a_run_remembers_its_checkpoint_and_its_parent(tmp_path):
    imported("bert-embed").save(tmp_path / "start")
    T.TextEmbedder.from_task(ktb.load(tmp_path / "start"), [("a", "b")]).save(tmp_path / "next")
    origin = {"checkpoint": str(CHECKPOINTS / "bert-embed"), "parent": str(tmp_path / "start")}
    assert ktb.load(tmp_path / "next").origin == origin


def test_a_prefix_goes_before_each_text_and_is_stored(tmp_path):
    ktb.pretrained.load(CHECKPOINTS / "bert-embed", prefix="The").save(tmp_path)
    assert ktb.load(tmp_path).predict(["dog"]) == imported("bert-embed").predict(["The dog"])
    plain = imported("marian")
    task = T.Translator(plain.model, plain.tokenizer, plain.target_tokenizer, prefix=">>de<< ")
    assert task.score([("A dog.", "Ein Hund.")]) == plain.score([(">>de<< A dog.", "Ein Hund.")])
    assert task.predict([" "]) == [""]


def test_a_caller_overrules_the_checkpoints_search(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "gpt2", tmp_path / "gpt2")
    change(folder / "generation_config.json", do_sample=True, temperature=0.7)
    task = ktb.pretrained.load(folder)
    assert task.default_options == {"temperature": 0.7, "top_k": 50, "top_p": 1.0}
    plain = imported("gpt2")
    assert task.predict(["A"], beams=1) == plain.predict(["A"])
    assert task.predict(["A"], seed=1) == plain.predict(["A"], temperature=0.7, top_k=50, seed=1)


def test_masks_and_words_are_read_at_their_places_after_the_first_token():
    task = imported("bert-fill-mask")
    (ids,) = model_ids(task.tokenizer, ["The [MASK] sees."])
    logits = array(task.model(np.array([ids])))[0, ids.index(task.tokenizer.mask_id)]
    best = task.tokenizer.detokenize([5 + int(logits[5:].argmax())]).numpy().decode()
    assert task.predict(["The [MASK] sees."]) == [f"The {best} sees."]

    task = imported("bert-tag")
    (ids,) = model_ids(task.tokenizer, ["Katzen [UNK] dog"])
    classes = array(task.model(np.array([ids])))[0].argmax(-1)
    second = ids.index(task.tokenizer.unknown_id)
    expected = [task.labels[classes[place]] for place in (1, second, second + 1)]
    assert task.predict(["Katzen \u200b dog"]) == [expected]
    ((_, labels),) = task.dataset([(["Katzen", "\u200b", "dog"], ["low", "mid", "high"])])
    assert np.flatnonzero(labels.numpy()[0] >= 0).tolist() == [1, second, second + 1]
    ((_, labels),) = task.dataset([([",dog", ","], ["low", "mid"])])
    assert np.flatnonzero(labels.numpy()[0] >= 0).tolist() == [2, 3]
    assert task.predict([",dog"])[0] == task.predict([", dog"])[0][1:]


@pytest.mark.parametrize("name", ["t5", "bart", "marian"])
def test_packed_training_scores_pairs_as_they_are_scored_alone(name):
    """In T5 and Marian the start id is the padding id, and two of the three have an output bias."""
    pairs = [("The dog.", "Der Hund."), ("I saw.", "Ich sah 12."), ("A cat", "Katzen")]
    task = T.Translator.from_task(imported(name), pairs)
    task.model.compile()
    found = task.model.evaluate(task.dataset(pairs, shuffle=False), verbose=0, return_dict=True)
    tokens = sum(map(len, model_ids(task.target_tokenizer, [target for _, target in pairs])))
    assert np.log(found["perplexity"]) == pytest.approx(-sum(task.score(pairs)) / tokens, rel=1e-4)


def test_the_first_token_of_a_text_is_scored_too():
    task = imported("gpt2")
    ids = [task.model.start_id, *task.tokenizer.tokenize("The dog").numpy()]
    scores = log_softmax(array(task.model(np.array([ids[:-1]])))[0])
    nats = -scores[np.arange(len(ids) - 1), ids[1:]].sum()
    assert task.evaluate("The dog")["nats_per_char"] == pytest.approx(nats / 7, rel=1e-4)


def test_a_prompt_may_end_in_a_space():
    task, bare = imported("gpt2"), ["The dog", "The dog:\n "]
    fits = [[piece[:1] == b" " != piece for piece in task.tokenizer.piece_bytes.all]] * 2
    found = task.model.generate(task.tokenizer.encode(bare), first_choices=fits, max_new_tokens=3)
    spaced = task.predict([f"{text} " for text in bare], max_new_tokens=3)
    assert [f" {text}" for text in spaced] == task.tokenizer.decode(found["ids"])


def test_characters_that_the_tokenizer_lacks_are_reported():
    with pytest.warns(UserWarning, match="1 of 2 texts as unknown, such as those with П в"):
        imported("t5").dataset([("A dog.", "Привет"), ("A cat.", "Katzen")], shuffle=False)


def test_the_commands_import_and_adapt_without_changing_the_start(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(["import", str(CHECKPOINTS / "distilbert-fill-mask"), "--out", "start"]) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "start").iterdir()}
    (tmp_path / "a.tsv").write_text("The dog\tanimal\nA king\tman\n" * 8)
    train = "train classify --train a.tsv --out new --lora 2 --epochs 60 --learning-rate 0.05"
    assert run(train.split()) == 2 and "`--from RUN`" in capsys.readouterr().err
    assert run([*train.split(), "--from", "start", "--dropout", "0"]) == 0
    assert ktb.load("new").predict(["The dog", "A king"]) == ["animal", "man"]
    assert before == {path: path.read_bytes() for path in (tmp_path / "start").iterdir()}


def test_exports_hold_each_kind_of_tokenizer(tmp_path):
    texts = ["The [MASK] sees 12  cats.", "The dog ", "A cat:\n  ", *BAD.values()]
    names = ["marian", "bart", "gpt2", "bert-fill-mask", "bert-tag"]
    requests = {"all": ("serving_default", {"text": texts})}
    requests["none"] = ("serving_default", {"text": []})
    # Only an export limits a whole text. tests/serving/test_every_task.py has that limit.
    cut = {name: {"long_texts": "cut"} if "bert" in name else {} for name in names}
    exports = [
        imported(n).export(tmp_path / n, signatures=["serving_default"], **cut[n]) for n in names
    ]
    replies = serve(dict.fromkeys(exports, requests))
    for name, reply in zip(names, replies.values(), strict=True):
        alone = [imported(name).predict_details([encoded(text)], **cut[name])[0] for text in texts]
        for served, own in zip(rows_of(reply["all"]), alone, strict=True):
            assert_same_row(served, own)
        assert rows_of(reply["none"]) == []


def test_a_language_tag_reaches_each_sentence():
    task, tagged = imported("marian"), [">>de<< The dog.", ">>de<< A cat."]
    (row,) = task.predict_details([">>de<< The dog. A cat."], split_sentences="always")
    alone = task.predict_details(tagged)
    assert row["text"] == " ".join(each["text"] for each in alone)
    assert row["score"] == pytest.approx(sum(each["score"] for each in alone), rel=1e-4)


def test_stale_special_ids_cost_no_text(tmp_path):
    folder, own = shutil.copytree(CHECKPOINTS / "gpt2", tmp_path / "gpt2"), imported("gpt2")
    letter = int(own.tokenizer.tokenize("a")[0])
    change(folder / "generation_config.json", bos_token_id=letter, eos_token_id=50256)
    tokenizer = ktb.pretrained.load(folder).tokenizer
    assert tokenizer.start_id == tokenizer.end_id == own.tokenizer.end_id
    assert tokenizer.detokenize([letter]).numpy() == b"a"


def test_a_sentence_encoder_may_fold_the_case_itself(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "bert-embed", tmp_path / "encoder")
    change(folder / "tokenizer_config.json", do_lower_case=False)
    assert not np.allclose(*ktb.pretrained.load(folder).predict(["The DOG", "the dog"]))
    change(folder / "sentence_bert_config.json", do_lower_case=True)
    assert np.allclose(*ktb.pretrained.load(folder).predict(["The DOG", "the dog"]))


def test_fine_tuning_has_a_rate_of_its_own(tokenizer):
    model = small_transformer(tokenizer.vocabulary_size, hidden_dim=64, norm_placement="pre")
    translator = T.Translator(model, tokenizer)

    def first_rate(start, **options):
        model = T.Translator.from_task(start, [("a", "b")], **options).model
        model.compile()
        assert model.optimizer.weight_decay == 0 and model.loss.label_smoothing == 0
        return 2 * float(model.optimizer.learning_rate)

    assert first_rate(imported("bart")) == pytest.approx(0.03 / 8)
    assert first_rate(translator) == pytest.approx(0.5 / 64 / 4)
    assert first_rate(translator, lora_rank=2, fine_tuning_rate=1e-4) == pytest.approx(16e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"num_decoder_layers": 1},
        {"tie_embeddings": False},
        {"output_bias": True},
        {"target_vocabulary_size": 300},
    ],
)
def test_a_change_that_the_weights_do_not_fit_is_refused_by_name(tokenizer, change):
    start = T.Translator(small_transformer(tokenizer.vocabulary_size, num_layers=2), tokenizer)
    with pytest.raises(ValueError, match=f"trained with `{next(iter(change))}=.*cannot change"):
        T.Translator.from_task(start, [("a", "b")], dropout=0.2, **change)
