"""A program that was written against a release keeps working."""

import importlib.resources
import json
import re

import pytest

from tests.release import surface
from tests.release.compatibility import breaks, takes_the_same_calls
from tests.test_links import PAGES

HOW = "Run `python -m tests.release.surface`."


def test_nothing_public_is_removed_or_changed():
    assert breaks(json.loads(surface.RECORD.read_text()), surface.current()) == []


def test_all_that_is_public_is_recorded_and_in_the_reference():
    assert json.loads(surface.RECORD.read_text()) == surface.current(), HOW
    assert surface.REFERENCE.read_text("utf-8") == surface.reference(), HOW


@pytest.mark.parametrize(
    ("now", "works"),
    [
        ("(a, b=1, d=0, *, c=2, e=None)", True),
        ("(a=0, b=1, c=2)", True),
        ("(b, a=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=1, *, c=3)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
    ],
)
def test_the_check_tells_an_addition_from_a_break(now, works):
    assert takes_the_same_calls("(a, b=1, *, c=2)", now) == works


def test_the_package_says_that_it_has_types():
    assert importlib.resources.files("keras_transformer_blocks").joinpath("py.typed").is_file()


def test_each_name_that_the_docs_use_is_recorded():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    used = set(re.findall(r"\bktb\.([a-z]\w*(?:\.\w+)*)", text))
    recorded = json.loads(surface.RECORD.read_text())["signatures"]
    assert used - set(surface.PACKAGES) - set(recorded) == set()
    assert "layers.EncoderBlock" in used
