"""Checks glob comparisons against the names that the globs actually match."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape.console.auth.globs import has_overlap, is_superset, matches_name

NAMES = ["".join(letters) for size in range(6) for letters in product("abc", repeat=size)]
GLOBS = st.lists(st.sampled_from(["a", "b", "*", "?", "[a]", "[ab]", "[!a]"]), min_size=1, max_size=4).map("".join)


@given(GLOBS, GLOBS)
def test_containment_is_never_claimed_wrongly_and_no_overlap_is_missed(outer, inner):
    outer_matches = [matches_name([outer], name) for name in NAMES if matches_name([inner], name)]
    assert all(outer_matches) or not is_superset([outer], inner)
    assert has_overlap([outer], inner) or not any(outer_matches)


def test_the_usual_cases_are_decided():
    assert all(is_superset(["shop-*"], glob) for glob in ("shop-*", "shop-eu-*", "shop-?", "shop-[ab]", "shop-[*]"))
    assert not any(is_superset(["shop-*"], glob) for glob in ("*", "shop*", "*-eu", "?hop-a"))
    assert [has_overlap(["shop-*"], glob) for glob in ("*-eu", "bank-*", "bank")] == [True, False, False]
