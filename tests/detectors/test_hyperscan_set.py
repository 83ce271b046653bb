"""Hyperscan must trigger exactly the patterns that RE2 does."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_escape.detectors.text import hyperscan_set
from sandbox_escape.detectors.text.hyperscan_set import HyperscanSet, TieredSet
from sandbox_escape.model.rule import OPTIONAL_PACKS, Profile
from sandbox_escape.packs.loader import load_builtin_patterns, load_builtin_rules
from sandbox_escape.regex import RegexSet, to_valid_utf8
from sandbox_escape.text.triggers import derive_triggers

pytestmark = pytest.mark.skipif(not find_spec("hyperscan"), reason="Hyperscan has no wheel for this platform")

EXAMPLES = [
    text for pattern in load_builtin_patterns().values() for group in pattern.matches for text in group.examples
]
# The engines could disagree on whitespace, line ends, case folding, multibyte characters and invalid bytes.
SUBSTITUTES = [*(char.encode() for char in "\v\f\r\n\t\0\x85\xa0é\u212a\u017f\U0001f600"), b"\xff", b"\xe2\x82", b""]


@pytest.fixture(scope="module")
def trigger_sets():
    clauses = [clause for rule in load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS) for clause in rule.clauses]
    triggers = [trigger for clause in clauses for trigger in derive_triggers((clause.after or clause.regex).pattern)]
    return RegexSet(triggers), HyperscanSet(triggers)


def compare_matches(trigger_sets, text):
    expected = sorted(trigger_sets[0].find_matching_indexes(to_valid_utf8(text)))
    assert sorted(trigger_sets[1].find_matching_indexes(text)) == expected, text
    return expected


def test_examples_trigger_the_same_patterns_in_several_threads(trigger_sets):
    texts = [
        variant.encode()
        for text in EXAMPLES
        for variant in (text, json.dumps(text.split()), text.upper().replace("K", "\u212a").replace("S", "\u017f"))
    ]
    with ThreadPoolExecutor(4) as executor:
        matches = list(executor.map(lambda text: compare_matches(trigger_sets, text), texts))
    assert len({index for indexes in matches for index in indexes}) > 100


@settings(max_examples=1500)
@given(
    st.sampled_from(EXAMPLES), st.sampled_from(b" /.-=ks"), st.sampled_from(SUBSTITUTES), st.sampled_from(SUBSTITUTES)
)
def test_unusual_characters_trigger_the_same_patterns(trigger_sets, example, replaced, substitute, padding):
    compare_matches(trigger_sets, padding + example.encode().replace(bytes([replaced]), substitute, 1) + padding)


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_tiered_set_compiles_once_after_the_threshold(monkeypatch, is_installed):
    compiled = []
    monkeypatch.setattr(hyperscan_set, "find_spec", lambda _: is_installed)
    monkeypatch.setattr(hyperscan_set, "HyperscanSet", lambda patterns: compiled.append(1) or HyperscanSet(patterns))
    tiered_set = TieredSet(["one", "two"])
    assert (tiered_set.find_matching_indexes(b"two".ljust(TieredSet.threshold_bytes)), compiled) == ([1], [])
    assert [tiered_set.find_matching_indexes(b"one") for _ in range(2)] == [[0], [0]]
    assert len(compiled) == is_installed
