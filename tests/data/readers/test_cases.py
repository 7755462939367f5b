"""Each file of `cases` that a reader could take for something else, and others of its kind."""

import warnings

import pytest

import keras_transformer_blocks as ktb
from tests.data.readers.test_labeled import read
from tests.data.readers.test_localization import unit, xliff
from tests.data.readers.test_misreadings import CASES
from tests.data.readers.test_tmx import memory

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
D, VALUES, SEVERAL = ktb.data, {"problem": "regression"}, {"problem": "multi_label"}
TAGGED = [
    (["Ada", "lives", "in", "London", "."], ["B-PER", "O", "O", "B-LOC", "O"]),
    (["Bob", "visits", "New", "York"], ["B-PER", "O", "B-LOC", "I-LOC"]),
]


@pytest.mark.parametrize(
    ("name", "reader", "options", "expected"),
    [
        ("declared-iso-8859-2.po", D.read_pairs, {}, [("Source", "Źródło"), ("Clear", "Wyczyść")]),
        ("declared-koi8-r.po", D.read_pairs, {}, [("Yes", "Да"), ("No", "Нет")]),
        (
            "declared-koi8-r.po",
            D.read_pairs,
            {"encoding": "latin-1"},
            [("Yes", "äÁ"), ("No", "îÅÔ")],
        ),
        ("octal.po", D.read_pairs, {}, [("Size", "Größe")]),
        (
            "pandas-split.json",
            D.read_pairs,
            {},
            [("A dog.", "Ein Hund."), ("A cat.", "Eine Katze.")],
        ),
        (
            "decimal-comma.csv",
            D.read_labeled,
            VALUES,
            [("Sehr gut", 4.5), ("Schlecht", 1.25), ("Mittel", 3)],
        ),
        (
            "text-pair.csv",
            D.read_labeled,
            {},
            [
                (("A dog runs.", "An animal moves."), "yes"),
                (("A dog runs.", "Nobody moves."), "no"),
            ],
        ),
        (
            "merged-cells.xlsx",
            D.read_labeled,
            {},
            [
                *((text, "good") for text in ("fine", "great", "super")),
                ("dull", "bad"),
                ("awful", "bad"),
            ],
        ),
        ("spanish.txt", D.read_text, {}, (CASES / "spanish.txt").read_text()),
        ("tag-comment-rows.csv", D.read_conll, {}, TAGGED),
        ("tag-empty-row.csv", D.read_conll, {}, TAGGED),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_it_is_read(name, reader, options, expected):
    assert reader(CASES / name, **options) == expected


@pytest.mark.parametrize(
    ("names", "reader", "options", "message"),
    [
        ("thousands-point.csv", D.read_labeled, VALUES, "line 2: '250.000' is ambiguous.*250000"),
        ("indicator-labels.csv", D.read_labeled, SEVERAL, "line 2: .*a 0 or a 1 for each class"),
        ("french-header.tsv", D.read_pairs, {}, "line 1: .*Texte source.*--columns"),
        ("no-text-column.csv", D.read_documents, {}, "no column `text`.*'body'.*--column"),
        ("table-1.tsv table-2.tsv", D.read_pairs, {}, "two tables"),
        ("table-1.tsv", D.read_pairs, {"languages": ["de", "en"]}, "no languages.*--columns 2 1"),
    ],
)
def test_it_is_refused(names, reader, options, message):
    with pytest.raises(ValueError, match=message):
        reader(*(CASES / name for name in names.split()), **options)


@pytest.mark.filterwarnings("ignore:.*All are kept")
def test_the_singular_gets_the_form_for_one(tmp_path):
    pairs = D.read_pairs(CASES / "plurals.po")
    assert pairs[0] == ("One file", "ملف واحد")
    assert [source for source, _ in pairs[1:]] == ["%d files"] * 5
    assert "ملف واحد" not in dict(pairs[1:]).values()
    header = 'msgid ""\nmsgstr ""\n"PO-Revision-Date: today\\n"\n"Plural-Forms: nplurals={}\\n"\n'
    cats = 'msgid "cat"\nmsgid_plural "cats"\nmsgstr[0] "a"\n'
    only_one, unset = header.format("1; plural=0;"), header.format("INTEGER; plural=EXPRESSION;")
    assert read(tmp_path, "a", only_one + cats, D.read_pairs) == [("cat", "a"), ("cats", "a")]
    assert read(tmp_path, "a", f'{unset}{cats}msgstr[1] "b"', D.read_pairs)[1] == ("cats", "b")


def test_escapes_are_bytes_of_the_catalogs_charset(tmp_path):
    text = r"""msgid ""
msgstr "Content-Type: text/plain; charset=ISO-8859-2\n"
#~| msgid "an earlier one"
msgid "a\\101\101\x42"
msgstr "\254r\xf3d"
"\263o"
"""
    assert read(tmp_path, "a.po", text, D.read_pairs) == [("a\\101AB", "Źródło")]


def test_xliff_is_read_by_its_rules():
    with pytest.warns(UserWarning, match="skipped 2 that are not translated yet"):
        assert D.read_pairs(CASES / "units.xlf") == [
            ("The file was not found.", "Die Datei wurde nicht gefunden."),
            ("Hello {{name}}, you have %d items", "Hallo {{name}}, Sie haben %d Artikel"),
            ("The red car", "Das rote Auto"),
        ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (xliff(unit("a\n  b", "c", 'xml:space="preserve"')), ("a\n  b", "c")),
        (xliff(unit('a <x id="1" equiv-text="&lt;b>"/> b', "c")), ("a b", "c")),
        (
            memory([("en", "\n\t\t\t\ta\n\t\t\t\tb"), ("de", "c\nd <ph>{0}</ph>")]),
            ("a b", "c\nd {0}"),
        ),
        (
            """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0"><file><unit>
            <originalData><data id="d">%s</data></originalData><segment state="final">
            <source><ph id="1" dataRef="d"/> has <ph id="2" disp="{n}"/></source>
            <target><ph id="1"/> hat <ph id="2"/></target></segment></unit></file></xliff>""",
            ("%s has {n}", "%s hat {n}"),
        ),
    ],
    ids=range(4),
)
def test_white_space_and_placeholders_in_xml(tmp_path, text, expected):
    assert read(tmp_path, "a", text, D.read_pairs) == [expected]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("250.000;1.250.000;900", [250_000, 1_250_000, 900]),
        ("250.000;1.234,5", [250_000, 1234.5]),
        ("5.000;3.800;0.500", [5, 3.8, 0.5]),
        ("1,250;1,000.75", [1250, 1000.75]),
        ("1\u202f250,5;1'000;\u22123;1e3;\u0664\u066b\u0665;0", [1250.5, 1000, -3, 1000, 4.5, 0]),
    ],
)
def test_a_column_shows_its_decimal_mark(tmp_path, cells, values):
    text = "text\tlabel\n" + "".join(f"a\t{cell}\n" for cell in cells.split(";"))
    assert [value for _, value in read(tmp_path, "a.tsv", text, **VALUES)] == values


def test_a_stored_number_is_never_ambiguous(tmp_path):
    assert read(tmp_path, "a.jsonl", '{"text": "a", "label": 3.125}', **VALUES) == [("a", 3.125)]


def test_a_total_is_no_example(tmp_path):
    with pytest.warns(UserWarning, match="read 5 and skipped 1 that sum up the rows"):
        D.read_labeled(CASES / "total-row.csv", **VALUES)
    assert len(read(tmp_path, "a.csv", "text,label\nfine,4\nbad,1\ntotal,3", **VALUES)) == 3


def test_labels_are_divided_as_other_scripts_divide():
    labels = [names for _, names in D.read_labeled(CASES / "cjk-label-dividers.csv", **SEVERAL)]
    assert labels == [["体育", "财经"], ["体育", "财经"], ["体育", "政治"], ["体育"]]


def test_minus_one_is_no_class_beside_numbers_from_zero(tmp_path):
    def labels(cells, **options):
        text = "text,label\n" + "".join(f"a,{cell}\n" for cell in cells.split())
        return " ".join(label for _, label in read(tmp_path, "a.csv", text, **options))

    with pytest.warns(UserWarning, match="1 without a label"):
        assert D.read_labeled(CASES / "unlabeled.jsonl") == [("a", "0"), ("b", "1")]
    with pytest.warns(UserWarning, match="1 without a label"):
        assert labels("0 1 2 -1") == "0 1 2"
    with pytest.warns(UserWarning, match="1 without a label"):
        assert labels("-1 0 1", missing_label="-1") == "0 1"
    with pytest.raises(ValueError, match="--missing-label"):
        labels("-1 0 1")
    assert labels("-1 0 1", missing_label="") == "-1 0 1" and labels("-1 1") == "-1 1"


def read_as(name, content, folder, read=ktb.data.read_labeled, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(folder / name, **options)


def test_a_stored_number_is_never_read_as_thousands(tmp_path):
    lines = (f'{{"text": "a", "label": {label}}}\n' for label in ("1.125", "2.250", '"3,5"'))
    found = read_as("a.jsonl", "".join(lines), tmp_path, problem="regression")
    assert [value for _, value in found] == [1.125, 2.25, 3.5]
    with pytest.raises(ValueError, match="ambiguous"):
        read_as("a.jsonl", '{"text": "a", "label": "250.000"}', tmp_path, problem="regression")


@pytest.mark.parametrize(
    ("rows", "problem", "expected"),
    [
        ("1,0|0,0|-1,0|2,0|1", "single_label", ["1", "0", "2", "1"]),
        ("1.0|0.0|−1|2.0", "single_label", ["1.0", "0.0", "2.0"]),
        ("1,25,000|980", "regression", [125_000, 980]),
        ('{a,b}|"a\nb"', "multi_label", [["a", "b"]] * 2),
    ],
)
def test_labels_as_spreadsheets_save_them(tmp_path, rows, problem, expected):
    table = "text;label\n" + "".join(f"A text;{label}\n" for label in rows.split("|"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*skipped 1 without a label")
        found = read_as("a.csv", table, tmp_path, problem=problem)
    assert [label for _, label in found] == expected


def test_every_kind_of_total_is_skipped(tmp_path):
    table = "text,label\nTotal,12\nflat a,1\nflat b,2\nSubtotal,3\nflat c,4\nflat d,5\nSubtotal,9\n"
    with pytest.warns(UserWarning, match="read 4 and skipped 3"):
        read_as("a.csv", table, tmp_path, problem="regression")


@pytest.mark.parametrize(
    "top", ["Customer message,Agent reply", "My corpus,version 2", "source,target\nEnglish,German"]
)
def test_a_title_or_a_second_header_is_refused(tmp_path, top):
    with pytest.raises(ValueError, match="--columns"):
        read_as("a.csv", f"{top}\nGood day.,Guten Tag.\nGo.,Geh.\n", tmp_path, ktb.data.read_pairs)


def test_a_first_row_with_a_line_break_is_no_title(tmp_path):
    table = '"Good\nday.",Guten Tag.\nGo.,Geh.\nStop it.,Halt.\n'
    assert len(read_as("a.csv", table, tmp_path, ktb.data.read_pairs)) == 3


def test_a_second_text_in_later_records_only_is_refused(tmp_path):
    lines = '{"text": "a", "label": "x"}\n{"text": "b", "text_pair": "c", "label": "y"}'
    with pytest.raises(ValueError, match="line 2 has `text_pair`"):
        read_as("a.jsonl", lines, tmp_path)


def test_a_catalog_with_an_odd_language_and_a_named_encoding(tmp_path):
    header = r'"Language: German (Germany)\nContent-Type: text/plain; charset=ISO-8859-1\n"'
    catalog = f'msgid ""\nmsgstr {header}\n\nmsgid "Size"\nmsgstr "Gr\\303\\266sse"\n'
    found = read_as("a.po", catalog, tmp_path, ktb.data.read_pairs, encoding="utf-8")
    assert found == [("Size", "Grösse")]


def test_a_suggestion_lends_no_placeholder(tmp_path):
    def side(tag, shown):
        return f'<{tag}>Hi <x id="1" equiv-text="{shown}"/></{tag}>'

    unit = (
        f"{side('source', '%s')}{side('target', '%s')}<alt-trans>{side('target', '%d')}</alt-trans>"
    )
    file = f'<xliff><file><body><trans-unit id="1">{unit}</trans-unit></body></file></xliff>'
    assert read_as("a.xlf", file.replace("Hi", "Hallo", 1), tmp_path, ktb.data.read_pairs) == [
        ("Hallo %s", "Hi %s")
    ]


def test_sentences_of_two_documents_stay_apart(tmp_path):
    table = "doc_id,sentence_id,word,tag\n1,1,Anna,B-PER\n1,1,runs,O\n2,1,Bonn,B-LOC\n"
    assert len(read_as("a.csv", table, tmp_path, ktb.data.read_conll)) == 2
