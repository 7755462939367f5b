"""The docs' links lead somewhere, and their commands are ones that `ktb` takes."""

import re
import shlex

import pytest

from keras_transformer_blocks.cli.parser import build_parser
from tests import source_links
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), anchor
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for command in re.findall(r"(?:^|\| )ktb ([^|<>\n]*)", block.replace("\\\n", ""), re.M):
            words = shlex.split(re.sub(r"\[.*?\]", "", command), comments=True)
            assert callable(build_parser().parse_args(words).command)


def test_the_tour_links_to_the_line_of_each_formula():
    text = source_links.TOUR.read_text("utf-8")
    assert len(source_links.LINK.findall(text)) >= text.count("\nSource: ") >= 8
    assert text == source_links.with_current_lines(text), "Run `python -m tests.source_links`."
