import pytest

import keras_transformer_blocks as ktb
from tests.helpers import SHARED, needs_shared


def memory(*units, top="", source="en"):
    def variants(unit):
        return "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit)

    body = "".join(f"\n<tu><note>no text</note>{variants(unit)}</tu>" for unit in units)
    return f'{top}<tmx><header srclang="{source}"/><body>{body}</body></tmx>'


def read(folder, text, codec="utf-8", **options):
    (folder / "memory").write_bytes(text.encode(codec))
    return ktb.data.read_pairs(folder / "memory", **options)


DOG = [("DE-de", "Hund"), ("en-GB", "dog")]


def test_the_header_names_the_source_unless_the_caller_does(tmp_path):
    assert read(tmp_path, memory(DOG), "utf-16") == [("dog", "Hund")]
    assert read(tmp_path, memory(DOG), languages=["de", "en_gb"]) == [("Hund", "dog")]


def test_formatting_codes_go_and_their_text_stays(tmp_path):
    text = "<bpt>&lt;b></bpt>a<ept>&lt;/b></ept> <hi>&amp;</hi><ph>x<sub>y</sub>z</ph> &#233;"
    broken = "b<ph>&lt;br/></ph>c<ph/>."
    assert read(tmp_path, memory([("en", text), ("de", broken)])) == [("a & é", "b c.")]


def test_a_declared_encoding_is_used(tmp_path):
    text = memory([("en", "a"), ("pl", "żółć")], top='<?xml version="1.0" encoding="ISO-8859-2"?>')
    assert read(tmp_path, text, "iso-8859-2") == [("a", "żółć")]


def test_each_variant_is_a_pair_and_incomplete_units_are_counted(tmp_path):
    text = memory([*DOG, ("de-DE", "Köter")], DOG[1:], [("en-GB", "cat"), ("de-DE", " ")])
    with pytest.warns(UserWarning, match=r"1 without `de` \(first at line 3\), 1 without a target"):
        assert read(tmp_path, text, languages=["en", "de"]) == [("dog", "Hund"), ("dog", "Köter")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (memory([*DOG, ("fr", "chien")]), {}, "line 2: .*'fr'.*--languages"),
        (memory(DOG, source="*all*"), {}, "--languages de-de en-gb"),
        (memory(DOG), {"languages": ["en", "fr"]}, "no unit with both"),
        (memory([*DOG, ("de-CH", "Hundli")]), {"languages": ["en", "de"]}, "line 2: .*any of"),
        (
            memory(DOG, top='<!DOCTYPE tmx [<!ENTITY a "b">]>'),
            {},
            "line 1: .*`&a;` is not expanded",
        ),
        (memory([("en", "&b;")], top='<!DOCTYPE tmx SYSTEM "x">'), {}, "line 2: .*not expanded"),
        (memory(DOG, DOG)[:-9], {}, "line 3: this is not valid XML"),
        ('<?xml version="1.0"?><html/>', {}, "only TMX or XLIFF"),
        (memory(), {}, "no text in"),
        (memory([("en", "<hi>" * 20_000 + "</hi>" * 20_000)]), {}, "nested over 256 deep"),
        (memory(DOG * 2000), {}, "line 2: .*100 pairs, and these make 4,000,000"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_an_unclear_memory_is_refused(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, **options)


@pytest.mark.release
@needs_shared
@pytest.mark.filterwarnings("ignore:.*skipped")
def test_real_memories():
    dgt = SHARED / "formats" / "dgt-22004D0093.utf16.tmx"
    sizes = [len(ktb.data.read_pairs(dgt, languages=["en", other])) for other in ("de", "fr")]
    assert sizes == [63, 60]
    pairs = ktb.data.read_pairs(SHARED / "formats" / "ImportTest2A.utf16.tmx")
    assert len(pairs) == 7 and pairs[0] == ("The big black cat sleeps.", "Le gros chat noir dors.")
    assert pairs[6][0] == "Some text with a part highlighted."
