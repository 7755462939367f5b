"""Every public name, signature and flag, as the code has them now.

`python -m tests.release.surface` records them in api.json, and writes docs/reference.md.
"""

import argparse
import dataclasses
import inspect
import json
from pathlib import Path

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.parser import build_parser
from keras_transformer_blocks.layers.options import BlockOptions
from tests.release.compatibility import breaks

RECORD = Path(__file__).with_name("api.json")
REFERENCE = Path(__file__).parents[2] / "docs" / "reference.md"
PACKAGES = ("layers", "models", "training", "text", "data", "tasks", "pretrained", "plots")
PACKAGES += ("decoding", "serving", "errors")
ATTRIBUTES = {
    "models": ("embedding", "encoder", "decoder", "vocabulary_size", "hidden_dim", "lora_rank"),
    "text": ("vocabulary_size", "padding_id", "start_id", "end_id"),
    "tasks": (
        "model",
        "tokenizer",
        "target_tokenizer",
        "kind",
        "history",
        "naive_bayes",
        "max_length",
        "labels",
        "prefix",
        "trained_length",
        "default_options",
        "context",
        "corpus_profile",
    ),
}
_OUR_OVERRIDES = ("call", "compile", "export")  # of Keras's methods, with arguments of their own


def is_ours(item):
    return getattr(item, "__module__", "").startswith(ktb.__name__)


def methods(kind):
    inherited = dir(next(base for base in kind.__mro__ if not is_ours(base)))
    for name in dir(kind):
        is_own = name not in inherited or name in _OUR_OVERRIDES
        if is_own and not name.startswith("_") and is_ours(method := getattr(kind, name)):
            yield name, method


def is_public(name):
    """An internal argument ends in an underscore, since `tf.function` refuses a leading one."""
    return name != "self" and "_" not in (name[0], name[-1])


def parameters(item):
    """As in a `def`. A constructor also has the named arguments that it passes to its bases."""
    if inspect.isclass(item) and not is_ours(item.__init__):
        return "(**kwargs)"
    signature = inspect.signature(inspect.unwrap(item) if inspect.isfunction(item) else item)
    own = [each for name, each in signature.parameters.items() if is_public(name)]
    if inspect.isclass(item) and own and own[-1].kind is own[-1].VAR_KEYWORD:
        inherited = {
            name: each
            for base in filter(is_ours, item.__mro__[:0:-1])
            for name, each in inspect.signature(base).parameters.items()
            if each.kind is each.KEYWORD_ONLY
            and is_public(name)
            and name not in signature.parameters
        }
        own[-1:-1] = inherited.values()
    bare = [each.replace(annotation=each.empty) for each in own]
    return str(inspect.Signature(bare))


def public_items():
    yield "load", ktb.load
    for package in PACKAGES:
        for name in getattr(ktb, package).__all__:
            yield f"{package}.{name}", getattr(getattr(ktb, package), name)


def commands(parser=None, name="ktb"):
    """Each command's name and parser, and its arguments."""
    parser = parser or build_parser()
    nested = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not nested:
        yield name, parser, [each for each in parser._actions if each.dest != "help"]
    for word, child in nested[0].choices.items() if nested else ():
        yield from commands(child, f"{name} {word}")


def block_options():
    fields = dataclasses.fields(BlockOptions)[2:]
    return f"(*, {', '.join(f'{field.name}={field.default!r}' for field in fields)})"


def options_of(task):
    return ", ".join(f"{name}={v!r}" for name, v in getattr(task, "_known_options", {}).items())


def current():
    signatures = {"block options": block_options()}
    for path, item in public_items():
        signatures[path] = parameters(item)
        for name, method in methods(item) if inspect.isclass(item) else ():
            signatures[f"{path}.{name}"] = parameters(method)
        if options := options_of(item):
            signatures[f"{path} options"] = f"(*, {options})"
    flags = {
        f"{name} {(action.option_strings or [action.dest.upper()])[0]}": {
            "values": action.nargs,
            "required": action.required,
            "choices": list(action.choices or ()),
        }
        for name, _, actions in commands()
        for action in actions
    }
    return {"signatures": signatures, "flags": flags}


def summary(item):
    return (inspect.getdoc(item) or "").partition("\n")[0]


def row(name, item):
    return f"| `{name}{parameters(item)}` | {summary(item)} |"


def package_section(package):
    module = getattr(ktb, package)
    lines = [f"## `ktb.{package}`", "", summary(module), "", "| Name | What it is |", "|---|---|"]
    items = {name: getattr(module, name) for name in module.__all__}
    owners = {}
    for name, item in items.items():
        lines.append(row(name, item))
        for method_name, method in methods(item) if inspect.isclass(item) else ():
            if method_name != "call" or package == "layers":
                text = "Calling the layer." if method_name == "call" else summary(method)
                owners.setdefault((method_name, parameters(method), text), []).append(name)
    if owners:
        lines += ["", "| Method | Of | What it does |", "|---|---|---|"]
    for (name, signature, text), names in sorted(owners.items()):
        of = "All" if len(names) == len(items) > 1 else ", ".join(f"`{each}`" for each in names)
        lines.append(f"| `{name}{signature}` | {of} | {text} |")
    for name, item in items.items():
        if options := options_of(item):
            lines += ["", f"The `**options` of `{name}`: `{options}`."]
    if package in ATTRIBUTES:
        listed = ", ".join(f"`{name}`" for name in ATTRIBUTES[package])
        lines += ["", f"Attributes, where they apply: {listed}."]
    return [*lines, ""]


def command_section(name, parser, actions):
    about = parser.description
    lines = [f"### `{name}`", "", f"{about[0].upper()}{about[1:]}.", ""]
    lines += ["| Argument | Meaning |", "|---|---|"]
    for action in actions:
        metavar = action.metavar or action.dest.upper()
        value = " ".join(metavar) if isinstance(metavar, tuple) else metavar
        value = {0: "", "+": f"{value} ..."}.get(action.nargs, value)
        choices = ", ".join(f"`{each}`" for each in action.choices or ())
        is_required = action.required and action.option_strings
        notes = ["required" if is_required else "", choices, action.help]
        spelled = " ".join([*action.option_strings, value]).strip()
        lines.append(f"| `{spelled}` | {'; '.join(filter(None, notes))} |")
    return [*lines, ""]


def reference():
    lines = [
        "# Reference",
        "",
        "Every public name and flag. `help(name)` in Python gives its shapes and an example.",
        "",
        f"`ktb.load{parameters(ktb.load)}`: {summary(ktb.load)}",
        "",
        "`ktb.__version__` is the package's version, which `ktb --version` prints.",
        "",
        "Where a block, a stack or a model takes `**options`, those are the",
        f"[block options](layers.md#options): `{block_options()[4:-1]}`.",
        "",
    ]
    lines += [line for package in PACKAGES for line in package_section(package)]
    lines += ["## Commands", "", *(line for each in commands() for line in command_section(*each))]
    return "\n".join(lines)


if __name__ == "__main__":
    if RECORD.exists() and (found := breaks(json.loads(RECORD.read_text()), current())):
        raise SystemExit("\n".join(["These changes would break programs:", *found]))
    RECORD.write_text(json.dumps(current(), indent=1) + "\n")
    REFERENCE.write_text(reference(), "utf-8")
