"""XLIFF and PO."""

import polib
import pytest

import keras_transformer_blocks as ktb
from tests.data.readers import test_labeled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read(folder, text, **options):
    return test_labeled.read(folder, "file", text, ktb.data.read_pairs, **options)


def unit(source, target, attributes=""):
    sides = f"<source>{source}</source><target>{target}</target>"
    return f"\n<trans-unit {attributes}>{sides}</trans-unit>"


def part(*units, target="de"):
    body = "".join(units)
    return f'<file source-language="en-US" target-language="{target}"><body>{body}</body></file>'


def xliff(*units, more=""):
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2">{part(*units)}{more}</xliff>'


def catalog(*entries):
    file = polib.POFile(wrapwidth=0)
    file.metadata = {"Language": "de_DE"}
    file.extend(entries)
    return str(file)


def test_xliff_1_gives_its_text_without_codes_notes_or_suggestions(tmp_path):
    suggestion = "<note>a</note><alt-trans><target>Köter</target></alt-trans></trans-unit>"
    text = xliff(
        f"<group>{unit('dog', 'Hund').replace('</trans-unit>', suggestion)}</group>",
        unit('a <g id="1">big</g> cat<x id="2"/>', "<bpt>&lt;b></bpt>A<ept>&lt;/b></ept> &amp; B"),
    )
    assert read(tmp_path, text) == [("dog", "Hund"), ("a big cat", "A & B")]
    assert read(tmp_path, text, languages=["de", "en"])[0] == ("Hund", "dog")


def test_xliff_2_gives_a_pair_for_each_segment(tmp_path):
    text = """<?xml version="1.0"?>
    <xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file><unit>
    <originalData><data id="d">&lt;b></data></originalData>
    <segment><source>A <pc id="1">dog</pc>.</source><target>Ein Hund.</target></segment>
    <ignorable><source> </source></ignorable>
    <segment><source>Go<ph id="2"/>!</source><target><mrk>Los</mrk>!</target></segment>
    </unit></file></xliff>"""
    assert read(tmp_path, text) == [("A dog.", "Ein Hund."), ("Go!", "Los!")]


def test_what_is_no_translation_in_xliff_is_counted(tmp_path):
    copied = unit("cat", "cat").replace("<target>", '<target state="new">')
    text = xliff(unit("dog", "Hund"), unit("ID", "ID", 'translate="no"'), copied, unit("a", ""))
    counts = r"1 that are not to be .*line 3.*1 that are not translated yet.*1 without a target"
    with pytest.warns(UserWarning, match=counts):
        assert read(tmp_path, text) == [("dog", "Hund")]


def test_two_target_languages_are_not_mixed(tmp_path):
    text = xliff(unit("dog", "Hund"), more=part(unit("dog", "chien"), target="fr"))
    with pytest.raises(ValueError, match=r"line 3: the languages change.*--languages"):
        read(tmp_path, text)
    with pytest.warns(UserWarning, match="skipped 1 from `en-US` to `de`"):
        assert read(tmp_path, text, languages=["en", "fr"]) == [("dog", "chien")]


def test_po_gives_plurals_and_counts_what_is_not_reviewed(tmp_path):
    text = catalog(
        polib.POEntry(msgid='a "dog"\nruns', msgstr="Hund", msgctxt="animal", comment="note"),
        polib.POEntry(msgid="cat", msgid_plural="cats", msgstr_plural={0: "Katze", 1: "Katzen"}),
        polib.POEntry(msgid="cow", msgstr="Kuh", flags=["fuzzy"]),
        polib.POEntry(msgid="hen"),
        polib.POEntry(msgid="owl", msgstr="Eule", obsolete=True),
    )
    with pytest.warns(UserWarning, match="1 that are fuzzy.*1 without a target.*1 that are obso"):
        pairs = read(tmp_path, text + "\n# a last comment\n")
    assert pairs == [('a "dog"\nruns', "Hund"), ("cat", "Katze"), ("cats", "Katzen")]


def test_a_unit_of_marked_segments_gives_those_that_are_translated(tmp_path):
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'.format
    sides = f"<seg-source>{marks('Hi.', 'Bye.')}</seg-source><target>{marks('Hallo.', '')}</target>"
    (path := tmp_path / "a").write_text(
        xliff(f"<trans-unit><source>Hi. Bye.</source>{sides}</trans-unit>")
    )
    with pytest.warns(UserWarning, match="1 without a target"):
        assert ktb.data.read_pairs(path) == [("Hi.", "Hallo.")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('msgid "a"\nmsgstr "b', {}, "line 2: .*quotation marks"),
        ('msgid "a"\nother "b"', {}, "line 2: this is not PO"),
        ('msgid "a"\nmsgstr ""' + '\n"b"' * 10_001, {}, "10,000 lines"),
        (catalog(polib.POEntry(msgid="a", msgstr="b")), {"languages": ["en", "fr"]}, "to `de_DE`"),
        (xliff(unit("a", "b"))[:-3], {}, "not valid XML"),
        (xliff(unit("a", "b")), {"columns": ["a", "b"]}, "is for one table, not XLIFF"),
        ('<!DOCTYPE xliff [<!ENTITY a SYSTEM "a.txt">]>' + xliff(unit("&a;", "b")), {}, "entity"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, **options)
