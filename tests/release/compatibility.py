"""Whether whatever worked against a recorded surface still works against a new one."""

import inspect


def breaks(old, new):
    checks = {"signatures": takes_the_same_calls, "flags": takes_the_same_values}
    found = [
        f"{name}: was {before}, is {new[part].get(name)}"
        for part, check in checks.items()
        for name, before in old[part].items()
        if name not in new[part] or not check(before, new[part][name])
    ]
    commands = {name.rpartition(" ")[0] for name in old["flags"]}
    return found + [
        f"{name}: a new flag is required"
        for name, flag in new["flags"].items()
        if name not in old["flags"] and flag["required"] and name.rpartition(" ")[0] in commands
    ]


def parsed(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters


def takes_the_same_calls(before, now):
    old, new = parsed(before), parsed(now)
    positional = [each for each in old.values() if each.kind <= each.VAR_POSITIONAL]
    optional = [
        each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        for name, each in new.items()
        if name not in old
    ]
    keeps_defaults = all(
        name in new and each.default in (each.empty, new[name].default)
        for name, each in old.items()
    )
    same_places = [(p.name, p.kind) for p in positional] == [
        (p.name, p.kind) for p in list(new.values())[: len(positional)]
    ]
    return keeps_defaults and same_places and all(optional)


def takes_the_same_values(before, now):
    keeps_choices = not now["choices"] or set() < set(before["choices"]) <= set(now["choices"])
    return (
        keeps_choices
        and now["values"] == before["values"]
        and now["required"] <= before["required"]
    )
