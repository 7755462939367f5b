"""Files that are easily taken for something else: each is read right, or refused."""

from pathlib import Path

import pytest

import keras_transformer_blocks as ktb
from tests.data.readers.test_labeled import read, table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CASES = Path(__file__).with_name("cases")
ADA = (["Ada", "writes"], ["B-PER", "O"])
PAIRS = [
    ("A dog runs.", "Ein Hund läuft."),
    ("Hello, world", "Hallo, schöne Welt"),
    ('He said "no".', "Er sagte „nein“."),
    ("It costs 5 €.", "Es kostet 5 €."),
]


def test_a_column_of_sentence_numbers_divides_the_sentences(tmp_path):
    assert ktb.data.read_conll(CASES / "sentence-ids.tsv") == [ADA, ADA]
    text = "Sentence #,Word,POS,Tag\n" + "".join(
        f"Sentence: {number},Ada,NNP,B-PER\n,writes,VBZ,O\n" for number in (1, 2)
    )
    assert read(tmp_path, "a.csv", text, ktb.data.read_conll) == [ADA, ADA]
    text = "1\tAda\tB-PER\n1\twrites\tO\n2\tAda\tB-PER\n2\twrites\tO"
    with pytest.raises(ValueError, match=r"numbers the words or the sentences.*--columns"):
        read(tmp_path, "a.tsv", text, ktb.data.read_conll)
    assert read(tmp_path, "a.tsv", text, ktb.data.read_conll, columns=["2", "3"]) == [ADA, ADA]


def test_labels_are_not_read_as_words(tmp_path):
    with pytest.raises(ValueError, match=r"line 1: .*hold the labels.*--columns 2 1"):
        ktb.data.read_conll(CASES / "label-first.bio")
    assert ktb.data.read_conll(CASES / "label-first.bio", columns=["2", "1"]) == [ADA] * 8
    assert read(tmp_path, "a", "tag\tword\nB-PER\tAda\nO\twrites", ktb.data.read_conll) == [ADA]
    parts_of_speech = "".join(f"{('NOUN', 'VERB')[n % 2]} word{n}\n" for n in range(20))
    with pytest.raises(ValueError, match="hold the labels"):
        read(tmp_path, "a", parts_of_speech, ktb.data.read_conll)


def test_a_spreadsheets_quoting_is_no_part_of_a_word(tmp_path):
    assert ktb.data.read_conll(CASES / "quoted.conll") == [ADA, (['"', ","], ["O", "O"])]
    bare = read(tmp_path, "a", '"\tO\nAda\tB-PER\n""\tO', ktb.data.read_conll)
    assert bare[0][0] == ['"', "Ada", '""']


def test_records_in_a_column_are_read_by_their_languages():
    with pytest.raises(ValueError, match=r"line 2: .*--languages de en"):
        ktb.data.read_pairs(CASES / "nested.csv")
    assert ktb.data.read_pairs(CASES / "nested.csv", languages=["en", "de"]) == PAIRS


def test_json_is_not_read_as_text():
    assert ktb.data.read_documents(CASES / "texts.jsonl") == ["café\nbar", "b"]
    assert ktb.data.read_text(CASES / "texts.jsonl") == "café\nbar\n\nb"


def test_a_title_is_no_example():
    with pytest.warns(UserWarning, match=r"skipped 1 above the header \(first at line 1"):
        assert ktb.data.read_pairs(CASES / "title.csv") == PAIRS


@pytest.mark.parametrize(
    "header", ["English,中文", "src_text,tgt_text", "英文,日本語", "Anglais,Français", "eng,zho"]
)
def test_a_header_in_any_language_is_no_example(tmp_path, header):
    assert read(tmp_path, "a.csv", f"{header}\n{table(PAIRS)}", ktb.data.read_pairs) == PAIRS


@pytest.mark.parametrize("header", ["text_en,text_de", "question,answer", "English (US),German"])
def test_a_header_that_gives_no_direction_is_refused(tmp_path, header):
    text = f"{header}\n{table(PAIRS)}"
    with pytest.raises(ValueError, match=r"line 1: .*--columns"):
        read(tmp_path, "a.csv", text, ktb.data.read_pairs)
    assert read(tmp_path, "a.csv", text, ktb.data.read_pairs, columns=header.split(",")) == PAIRS


@pytest.mark.parametrize("later", ["Thai,Malay", "\nit,es"])
def test_languages_inside_a_word_list_are_no_header(tmp_path, later):
    text = f"dog,chien\ncat,chat\n{later}\ncow,vache"
    with pytest.raises(ValueError, match="is an example, give `--columns 1 2`"):
        read(tmp_path, "a.csv", text, ktb.data.read_pairs)
    assert len(read(tmp_path, "a.csv", text, ktb.data.read_pairs, columns=["1", "2"])) == 4


@pytest.mark.parametrize(
    "first",
    [
        "foo,bar",
        "Ausgangstext,Zieltext",
        "Texto original,Traducción",
        "Frase inglese,Frase italiana",
        "原文,译文",
        "Exported,2024-01-01\n",
    ],
)
def test_a_first_row_that_may_be_no_example_is_refused(tmp_path, first):
    text = f"{first}\n{table(PAIRS)}"
    with pytest.raises(ValueError, match=r"line 1: .*--columns 1 2"):
        read(tmp_path, "a.csv", text, ktb.data.read_pairs)
    assert read(tmp_path, "a.csv", text, ktb.data.read_pairs, columns=["1", "2"])[1:] == PAIRS


@pytest.mark.parametrize("first", [("Good morning", "Guten Morgen"), ("A word.", "Ein Satz.")])
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_short_first_pair_needs_no_flag(tmp_path, first, gap):
    text = gap.join(map("\t".join, [first, *PAIRS]))
    assert read(tmp_path, "a.tsv", text, ktb.data.read_pairs) == [first, *PAIRS]


@pytest.mark.parametrize("header", ["id,review,sentiment", "nr,meinung,urteil"])
def test_a_header_above_numbered_columns_is_no_class(tmp_path, header):
    text = f"{header}\n1,A fine film,good\n2,A dull film,bad"
    rows = read(tmp_path, "a.csv", text, columns=["2", "3"])
    assert rows == [("A fine film", "good"), ("A dull film", "bad")]


@pytest.mark.parametrize(
    "rows", ["id,en\n1,A dog.\n2,A cat.", "a,0.5\nb,0.25\nc,1", "s1,a\ns2,b\ns3,c"]
)
def test_a_column_of_numbers_is_refused(tmp_path, rows):
    with pytest.raises(ValueError, match=r"seems to number the rows or score them.*--columns"):
        read(tmp_path, "a.csv", rows, ktb.data.read_pairs)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "tokens,ner_tags\n\"['Al', 'runs']\",\"[1, 0]\"", "whole texts"),
        ("a.csv", "text,labels\nAl runs very fast today,B-PER O O O O", "whole texts"),
        ("a.tsv", "doc0\tAl\tB-PER\ndoc0\truns\tO", "numbers the words or the sentences"),
        ("a.tsv", "Al\tB-PER\t0.9\nruns\tO\t0.3", "the last has numbers"),
    ],
)
def test_other_layouts_are_not_read_as_words_and_labels(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, text, ktb.data.read_conll)


def test_a_file_of_returns_has_empty_lines(tmp_path):
    text = "a\tb" + "\r" * 1_000_000 + "c\td"
    assert read(tmp_path, "a", text, ktb.data.read_pairs) == [("a", "b"), ("c", "d")]
    assert read(tmp_path, "a", text, ktb.data.read_text) == text.replace("\r", "\n")
