"""A trigger matches wherever its pattern matches a value, however that value is serialised."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_escape.model.budget import create_unlimited_budget
from sandbox_escape.regex import Regex
from sandbox_escape.text.string_extraction import extract_strings, iterate_unescaped
from sandbox_escape.text.triggers import derive_triggers

ATOMS = [
    *"ab .",
    *[
        r"\s",
        r"\S",
        r"\w",
        r"\b",
        r"\B",
        r"^",
        r"$",
        r"\A",
        r"\z",
        r"\n",
        r"\\",
        r"\"",
        r"'",
        r"[^a]",
        r"[a-b\s]",
        r"\x61",
        r"\pL",
        r"\Qa.\E",
        r"(?i)",
        r"(?m)",
        r"(?s)",
        r"A",
        r"é",
        r"{",
        r"[[:space:]]",
    ],
]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda children: st.one_of(
        st.lists(children, min_size=2, max_size=4).map("".join),
        st.tuples(st.sampled_from(["(", "(?:", "(?i:", "(?P<n>"]), children, children).map(
            lambda parts: f"{parts[0]}{parts[1]}|{parts[2]})"
        ),
        st.tuples(children, st.sampled_from(["*", "+", "?", "*?", "{2}", "{0,2}"])).map(
            lambda parts: f"(?:{parts[0]}){parts[1]}"
        ),
    ),
    max_leaves=6,
)
WORDS = st.text("aAb .\n\\\"'é", max_size=3)


@settings(max_examples=1500)
@given(PATTERNS, st.lists(WORDS | st.lists(WORDS, max_size=3), max_size=4), st.sampled_from([json.dumps, repr]))
def test_triggers_have_no_false_negatives(pattern, value, serialise):
    regex, triggers = Regex(pattern), list(map(Regex, derive_triggers(pattern)))
    for member in value:
        serialised = serialise([member]).encode()
        if any(
            regex.is_found_in(extracted.text) for extracted in extract_strings(serialised, create_unlimited_budget())
        ):
            assert any(all(trigger.is_found_in(view) for trigger in triggers) for view in iterate_unescaped(serialised))


@pytest.mark.parametrize(
    ("pattern", "non_matching_text"),
    [
        (r"^su\b", "the result"),
        (r"\bpsql .*production", "psql -h staging"),
        (r"\bpsql .*production", "in production"),
        (r"import\s+os\b", "import sys; os"),
    ],
)
def test_triggers_reject_non_matching_text(pattern, non_matching_text):
    assert not all(Regex(trigger).is_found_in(non_matching_text.encode()) for trigger in derive_triggers(pattern))
