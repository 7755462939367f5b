"""A checkpoint's chat template, reduced to the text between two turns, since no export runs Jinja.

The template is rendered in Jinja's sandbox, with made-up contents. What remains when those are
taken out must give the template's own ids on further conversations.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from keras_transformer_blocks.errors import UsageError, require
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.tokenizer_files import special_tokens
from keras_transformer_blocks.text.chat import ChatFormat, Gap, Gaps
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.messages import parsed
from keras_transformer_blocks.text.strings import as_strings

FILE = "chat_template.jinja"
_ROLES = {"s": "system", "u": "user", "a": "assistant"}
# Each group is for one more order of roles, which a template may not have. The first is needed.
_ORDERS = (
    ("u", "uau", "uauauauauauau"),
    ("su", "suau", "suauauau"),
    ("uu", "uauuau"),
    ("uaau", "uauaaau"),
    ("au", "auau"),
    ("sau", "sauau"),
    ("ssu", "ssuau"),
    ("uasu", "uauasuau"),
)
_MARK = "\ue000"
_CONTENTS = ("Hello there.", ' \n Two\n\nlines, "é" & 1 < 2 🙂 \n', "3", "- a\n- b\t")
Render = Callable[[str, Iterable[str]], str]


def read_chat_format(checkpoint: Checkpoint, tokenizer: ImportedTokenizer) -> Gaps | str | None:
    """The gaps; or why they cannot stand for the template; or None if there is no template."""
    template = checkpoint.settings("tokenizer_config.json").get("chat_template")
    template = checkpoint.read(FILE).decode(errors="replace") if checkpoint.has(FILE) else template
    if template is None:
        return None
    require("jinja2", "pretrained", "Reading a chat template")
    gaps: Gaps = {}
    for orders in _ORDERS:
        try:
            gaps = _with_orders(gaps, orders, _renderer(template, checkpoint), tokenizer)
        except Exception as error:  # a template can raise any kind
            if not gaps:
                return f"the chat template of {checkpoint.name} is not supported: {error!s:.200}"
    return gaps


def _renderer(template: Any, checkpoint: Checkpoint) -> Render:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}["default"]
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers' `generation` tag only marks the assistant's text.
    source = re.sub(r"(\{%-?\s*)(end)?generation\b", _as_condition, template)
    names = {f"{role}_token": token for role, token in special_tokens(checkpoint).items()}
    compiled = environment.from_string(source, {**names, "raise_exception": _refuse})
    return lambda order, contents: compiled.render(
        messages=_messages(order, contents), add_generation_prompt=True, tools=None, documents=None
    )


def _as_condition(tag: re.Match[str]) -> str:
    return tag[1] + ("endif" if tag[2] else "if true")


def _refuse(message: str) -> NoReturn:
    raise UsageError(message)


def _messages(order: str, contents: Iterable[str]) -> list[dict[str, str]]:
    both = zip(order, itertools.cycle(contents))
    return [{"role": _ROLES[letter], "content": content} for letter, content in both]


def _with_orders(
    known: Gaps, orders: tuple[str, ...], render: Render, tokenizer: ImportedTokenizer
) -> Gaps:
    gaps = dict(known)
    for order in orders:
        gaps = _gaps_in(order, render) | gaps
    cases = [(order, _CONTENTS[n:] + _CONTENTS[:n]) for order in orders for n in range(4)]
    turns, _ = parsed(as_strings([json.dumps(_messages(*case)) for case in cases]))
    expected = tokenizer.encode(itertools.starmap(render, cases))
    if ChatFormat(tokenizer, gaps).ids(turns, len(cases)).to_list() != expected:
        raise UsageError("what it writes around a turn depends on more than the roles.")
    padding = tokenizer.definition.pieces[tokenizer.padding_id]
    if padding in tokenizer.special_spellings and any(
        padding in gap["text"] for gap in gaps.values()
    ):
        raise UsageError(f"it uses {padding}, which is the padding here.")
    return gaps


def _gaps_in(order: str, render: Render) -> dict[str, Gap]:
    bare, spaced = (render(order, [each]).split(_MARK) for each in (_MARK, f"\u2003{_MARK}\u2002"))
    if not len(bare) == len(spaced) == len(order) + 1:
        raise UsageError("it does not write each message's content once.")
    names = map(">".join, itertools.pairwise(["start", *map(_ROLES.__getitem__, order), "reply"]))
    return {
        name: Gap(
            text=text, strips_before=padded[:1] != "\u2002", strips_after=padded[-1:] != "\u2003"
        )
        for name, text, padded in zip(names, bare, spaced, strict=True)
    }


def template_of(gaps: Gaps) -> str:
    """The Jinja for gaps that strip nothing, as those of a model that learned to chat here."""
    texts = json.dumps({name: gap["text"] for name, gap in gaps.items()})
    return (
        f"{{% set gaps = {texts} %}}{{% for message in messages %}}"
        "{{ gaps[('start' if loop.first else loop.previtem.role) + '>' + message.role] }}"
        "{{ message.content }}{% endfor %}"
        "{% if add_generation_prompt %}{{ gaps['user>reply'] }}{% endif %}"
    )
