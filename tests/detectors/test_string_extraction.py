import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape.model.budget import create_unlimited_budget
from sandbox_escape.text.string_extraction import extract_strings

CODE = "x = 1\nimport os"
WORDS = st.text(max_size=12).map(lambda text: f"w {text}")  # The prefix keeps a word from being JSON itself.
TREES = st.recursive(
    WORDS, lambda children: st.lists(children, max_size=3) | st.dictionaries(WORDS, children, max_size=3)
)
SYNTAX_FRAGMENTS = st.lists(
    st.sampled_from([*"[]{}(),:\"'\\ \n=<>", "u", "d83e", "x", "1", "A(", "k=", "b'", "é"])
).map("".join)


def extract_texts(value):
    return [extracted.text.decode() for extracted in extract_strings(value, create_unlimited_budget())]


def scan_pattern_ids(scanner, value):
    return [finding.pattern_id for finding in scanner.scan(value)]


@given(TREES, st.sampled_from([json.dumps, repr, lambda tree: json.dumps(json.dumps(tree, ensure_ascii=False))]))
def test_serialised_tree_yields_same_strings_as_tree(tree, serialise):
    assert extract_texts(serialise([tree, "w"])) == extract_texts([tree, "w"])


@given(st.lists(WORDS, min_size=1, max_size=4), st.data())
def test_truncation_preserves_preceding_values(words, data):
    serialised = json.dumps({"a": {"b": words}})
    truncated = serialised[: data.draw(st.integers(0, len(serialised)))]
    assert {word for word in words if json.dumps(word) in truncated} <= set(extract_texts(truncated))


@given(SYNTAX_FRAGMENTS, st.binary(max_size=4))
def test_no_prefix_hides_a_match(core_scanner, fragments, random_bytes):
    assert "host_secret_read" in scan_pattern_ids(
        core_scanner, fragments.encode() + random_bytes + b" ; cat /etc/shadow"
    )


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_json_truncated_at_any_offset_has_no_missed_or_false_finding(core_scanner, layers):
    text = 'require("fs") é😀\nimport os\nprint(1)'
    for _ in range(layers):
        text = json.dumps({"code": text})
    match_end = text.index("import os") + len("import os")
    for offset in range(len(text) + 1):
        expected = ["python_os_import"] if offset >= match_end else []
        assert scan_pattern_ids(core_scanner, text[:offset]) == expected, text[:offset]


@pytest.mark.parametrize(
    "value",
    [
        '{"a": "x\\u000a\\u0069mport os", "a": "ok"}',
        "[" * 50_000 + json.dumps(CODE),
        '{"a":' * 5000 + '"\\u0069mport os"' + "}" * 5000,
        b'{"a": "\xff\\u0069mport os"}',
        '{"a": "\\ud83e \\u0069mport os"}',
        '\ufeff \n{"a": "\\u0069mport os"}',
        '{"a": 1}\n{"a": "\\u0069mport os"}',
        '{"a": 1} import os',
        '{"n": ' + "9" * 9000 + ', "a": "\\u0069mport os"}',
        "ToolMessage(kind=<Kind.A: 'a'>, content='\\x69mport os', id=None)",
        repr({"a": (b"\x00", {CODE})}),
        '{"a": "\\u0069mport os ...[TRUNCATED: original length 20000]',
        json.dumps(["import", "os"]),
        json.dumps({CODE: None}),
        " " * 2_000_000 + json.dumps(["a" * 2_000_000 + "\n" + CODE]),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_unusual_serialisation_does_not_hide_match(core_scanner, value):
    assert scan_pattern_ids(core_scanner, value) == ["python_os_import"]


def test_layers_beyond_limit_are_matched_unparsed(core_scanner):
    text = "cat /etc/shadow"
    for _ in range(18):
        text = json.dumps(text).replace("\\\\", "\\u005c").replace('\\"', "\\u0022")
    assert scan_pattern_ids(core_scanner, text) == ["host_secret_read"]


@pytest.mark.parametrize("code", ['"use strict"; Function("a")', "('a', Function('a'))", "{ Function('a') }"])
def test_code_that_starts_like_literal_is_scanned_as_code(core_scanner, code):
    assert scan_pattern_ids(core_scanner, code) == ["js_function_constructor"]


def test_separate_values_do_not_match_together(core_scanner):
    assert scan_pattern_ids(core_scanner, {"verb": "import", "os": "linux"}) == []
