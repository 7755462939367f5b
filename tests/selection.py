"""Which backends run a test, from its marks `any_backend`, `only_on` and `thinned`."""

import collections

BACKENDS = ("tensorflow", "jax", "torch")


def backends_of_case(index, count, backends, thinned):
    """Those of `backends` that run one of a test's `count` cases.

    A thinned backend runs a third of the cases, and each has another third. The turns shift after
    every three cases, so that no backend sees only one value of a parameter that has three.
    """
    if unknown := {*backends, *thinned} - {*BACKENDS}:
        raise ValueError(f"{sorted(unknown)} are not among {BACKENDS}.")
    turns = min(count, len(BACKENDS))
    turn = (index + index // turns) % turns
    found = [b for b in backends if b not in thinned or BACKENDS.index(b) % turns == turn]
    return found or list(backends[:1])  # every case runs somewhere


def backends_of(items):
    """For each of pytest's items, the backends that run it."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.path, item.originalname].append(item)
    return {
        item: backends_of_case(index, len(cases), _asked_for(item), _arguments(item, "thinned"))
        for cases in tests.values()
        for index, item in enumerate(cases)
    }


def _asked_for(item):
    usual = BACKENDS if item.get_closest_marker("any_backend") else BACKENDS[:1]
    return _arguments(item, "only_on") or usual


def _arguments(item, name):
    mark = item.get_closest_marker(name)
    return mark.args if mark else ()
