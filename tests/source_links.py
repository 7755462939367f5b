"""The tour's links into the source. `python -m tests.source_links` brings them up to date."""

import ast
import re

from tests.helpers import ROOT

TOUR = ROOT / "docs" / "tour.md"
LINK = re.compile(r"\[`([\w.]+)`\]\(([\w./]+\.py)#L\d+\)")


def line_of(name, path):
    node = ast.parse((TOUR.parent / path).read_text("utf-8"))
    for part in name.split("."):
        (node,) = (
            each
            for each in ast.walk(node)
            if isinstance(each, ast.FunctionDef | ast.ClassDef) and each.name == part
        )
    return node.lineno


def with_current_lines(text):
    return LINK.sub(lambda link: f"[`{link[1]}`]({link[2]}#L{line_of(*link.groups())})", text)


if __name__ == "__main__":
    TOUR.write_text(with_current_lines(TOUR.read_text("utf-8")), "utf-8")
