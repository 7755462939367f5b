import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer_blocks as ktb

END = ("", "")


def numbered(name, count):
    return [(f"{name} {n:04}", f"{name.upper()} {n:04}") for n in range(count)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.en": "a\nb\n\n \nc\n", "a.de": "A\nB\n\n\nC\n"},
        {"a.tsv": "source\ttarget\r\na\tA\r\nb\tB\r\n\t\r\nc\tC"},
        {
            "a.jsonl": "".join(
                f'{{"source": "{s}", "target": "{s.upper()}"}}\n' if s.strip() else "\n"
                for s in "ab c"
            )
        },
    ],
)
def test_a_blank_line_ends_a_document(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    paths, (a, b, c) = [tmp_path / name for name in files], zip("abc", "ABC", strict=True)
    assert ktb.data.read_pairs(*paths, documents=True) == [a, b, END, c, END]
    assert ktb.data.read_pairs(*paths) == [a, b, c]


def test_a_line_break_in_a_cell_ends_none(tmp_path):
    (path := tmp_path / "a.csv").write_text('source,target\n"a\n\nb",A\nc,C\n')
    assert ktb.data.read_pairs(path, documents=True) == [("a\n\nb", "A"), ("c", "C"), END]


def test_doubtful_pairs_are_counted_and_kept(tmp_path):
    pairs = [
        *numbered("word", 9),
        *numbered("word", 2),
        ("Oslo", "Oslo"),
        ("Hi", "Hallo " * 20 + "!"),
    ]
    (path := tmp_path / "a.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in pairs))
    counts = (
        r"2 duplicates \(first at line 10\), 1 copy .*line 12.*, 1 with badly mismatched lengths"
    )
    with pytest.warns(UserWarning, match=counts):
        assert ktb.data.read_pairs(path) == pairs


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_holding_out_loses_no_pair_and_makes_no_false_neighbours(sizes):
    documents = [numbered(f"d{index}", size) for index, size in enumerate(sizes)]
    training, validation = ktb.data.hold_out(documents, documents=True)
    assert sorted(filter(END.__ne__, training + validation)) == sorted(itertools.chain(*documents))
    true = {both for document in documents for both in itertools.pairwise(document)}
    for part in (training, validation):
        assert {both for both in itertools.pairwise(part) if END not in both} <= true
    assert sum(sizes) < 200 or 0 < sum(pair != END for pair in validation) < 0.07 * sum(sizes)


def test_a_few_documents_still_give_validation_pairs():
    training, validation = ktb.data.hold_out(numbered("talk", 100), documents=True)
    assert (training, validation) == (numbered("talk", 90), [*numbered("talk", 100)[90:], END])


def test_mixing_keeps_the_domain_and_takes_its_share_evenly():
    law, news = numbered("laws", 300), numbered("news", 1000)
    assert ktb.data.mix(law, news, share=0.25) == law + news[9::10]
    assert ktb.data.mix(law, news[:5], share=0.5) == law + news[:5]
    assert ktb.data.mix([law], news, share=0.25)[300:313] == [END, END, *news[90:100], END]
    with pytest.raises(ValueError, match="`share` must be above 0 and below 1"):
        ktb.data.mix(law, news, share=1)
