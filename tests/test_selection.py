"""No case falls between the backends."""

import itertools

import pytest

from tests.selection import BACKENDS, backends_of_case

GROUPS = [group for size in (1, 2, 3) for group in itertools.combinations(BACKENDS, size)]


def dealt(count, backends, thinned):
    return [backends_of_case(index, count, backends, thinned) for index in range(count)]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 16])
def test_every_case_has_a_backend_and_every_backend_a_case(count):
    for backends, thinned in itertools.product(GROUPS, [(), *GROUPS]):
        cases = dealt(count, backends, thinned)
        assert all(cases) and set().union(*cases) == {*backends}
        assert all({*backends} - {*thinned} <= {*case} for case in cases)


def test_a_thinned_backend_gets_each_value_of_both_parameters():
    grid = zip(itertools.product("abc", "xyz"), dealt(9, BACKENDS, ["jax"]), strict=True)
    on_jax = [values for values, backends in grid if "jax" in backends]
    assert sorted(itertools.chain(*on_jax)) == list("abcxyz")


def test_a_mistyped_backend_is_refused():
    with pytest.raises(ValueError, match="pytorch"):
        dealt(1, ["pytorch"], [])
