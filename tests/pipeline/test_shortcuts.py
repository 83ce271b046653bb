"""Pipelines with and without shortcuts must produce the same bytes, findings and counters."""

import json
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.corpus import read_corpus
from benchmarks.workload import batch_spans, generate_spans
from sandbox_escape import Profile
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.packs.loader import load_builtin_patterns
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import AllowEntry, ConventionEntry, RuleEntry, RuleSet
from sandbox_escape.sources.spans.conventions import CONVENTIONS
from tests.support.spans import CAPTURES, build_event, build_span, encode_request, load_cases, read_capture

RULES = RuleSet(
    rules=(
        RuleEntry("anchored", r"^ls$"),
        RuleEntry("empty", r"^$", argument="path"),
        RuleEntry("outside", ".+", argument="path", unless="^/data/"),
        RuleEntry("newline", r"1\nimport", tools=("b*",)),
        RuleEntry("accented", "(?i)É"),
        RuleEntry("words", r"\bgit push\s+--force$"),
        RuleEntry("windows", r"C:\\new\\temp"),
    ),
    allow=(AllowEntry("python_os_import", "REPL", tools=("repl",)),),
    conventions=(ConventionEntry(match={"acme.kind": "tool"}, arguments=("acme.in",)),),
)
PIPELINE_PAIRS = [
    [
        PipelineConfig(
            profile, options=PipelineOptions(scan_model_spans=scan_model_spans), shortcuts=use_shortcuts
        ).build(RULES)
        for use_shortcuts in (True, False)
    ]
    for profile, scan_model_spans in ((Profile.CORE, False), (Profile.EXTENDED, True))
]

EXAMPLES = [
    text for pattern in load_builtin_patterns().values() for group in pattern.matches for text in group.examples
]
CUSTOM_RULE_TEXTS = ["", "ls", "é", "{}", "git", "push", "--force", "C:\\new\\temp", "/data/a"]
TEXTS = st.sampled_from(
    [*EXAMPLES, *(case["text"] for case in load_cases("core") + load_cases("extended")), *CUSTOM_RULE_TEXTS]
)
VALUES = st.recursive(
    TEXTS,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(st.sampled_from(["path", "code", "request", "LD_PRELOAD"]), inner, max_size=2),
        inner.map(json.dumps),
        inner.map(repr),
        TEXTS.map(lambda text: '"' + "".join(f"\\u{ord(char):04x}" for char in text) + '"'),
    ),
    max_leaves=4,
)
MARKERS = [
    *(
        (key, value)
        for convention in CONVENTIONS
        for key, values in convention.markers.items()
        for value in values or ("x",)
    ),
    *(("acme.kind", "tool"), ("gen_ai.operation.name", "chat"), ("openinference.span.kind", "LLM")),
    *(("gen_ai.tool.name", "repl"), ("gen_ai.tool.name", "bash"), ("sandbox_escape.count", "9")),
]
KEYS = [key for convention in CONVENTIONS for key in convention.arguments + convention.result if isinstance(key, str)]
SPANS = st.builds(
    lambda markers, content, name, events: build_span(dict(markers) | content, name, number=1, events=events),
    st.lists(st.sampled_from(MARKERS), max_size=3),
    st.dictionaries(st.sampled_from([*KEYS, "acme.in", "gen_ai.completion.0.arguments"]), VALUES, max_size=5),
    st.sampled_from(["work", "ai.toolCall", "claude_code.tool"]),
    st.lists(
        st.builds(
            lambda name, key, value: build_event(name, {key: value}),
            st.sampled_from(["gen_ai.choice", "exception", "tool.output", "sandbox_escape.x"]),
            st.sampled_from(["message", "exception.message", "output"]),
            VALUES,
        ),
        max_size=2,
    ),
)


def assert_same_output(payload):
    for fast, plain in PIPELINE_PAIRS:
        (fast_bytes, fast_report), (plain_bytes, plain_report) = (
            fast.process_traces(payload),
            plain.process_traces(payload),
        )
        assert fast_bytes == plain_bytes
        assert repr(fast_report) == repr(plain_report)


@given(st.lists(SPANS, min_size=1, max_size=6))
def test_shortcuts_are_equivalent_on_generated_spans(spans):
    assert_same_output(encode_request(*spans))


@settings(max_examples=60)
@given(VALUES, st.integers(0, 400), st.sampled_from([json.dumps, repr, partial(json.dumps, indent=1)]), st.booleans())
def test_shortcuts_are_equivalent_on_large_values(value, position, serialise, is_map):
    """Which of two equal matches is shown may differ, so this compares what is found."""
    rows = [
        {"id": index, "name": f"row, [{index}]"} if index % 20 else {"O'Neil": ["a", 'say "b"']} for index in range(400)
    ]
    rows.insert(position, value)
    text = serialise({"items": dict(zip(map(str, range(401)), rows, strict=True)) if is_map else rows})
    for pair in PIPELINE_PAIRS:
        fast, plain = (
            pipeline.detector.scan(ToolCallEvent("bash", arguments=[("a", text.encode())])) for pipeline in pair
        )
        assert get_severities(fast) == get_severities(plain)
        # Only the fast path has a budget, which one long line of quoted and escaped values can exhaust.
        assert fast.incomplete in (("", "deobfuscation_budget") if "\\" in repr(value) else ("",))


def get_severities(scan):
    return {finding.pattern_id: finding.severity for finding in scan.findings}


def test_shortcuts_are_equivalent_on_captures():
    assert_same_output(b"".join(read_capture(name) for name in CAPTURES if name.endswith(".binpb")))


@pytest.mark.parametrize("corpus", os.environ.get("CORPUS", "").split())
def test_shortcuts_are_equivalent_on_a_corpus(corpus):
    """Skipped unless CORPUS names JSON Lines files of tool calls."""
    for batch in batch_spans(generate_spans(read_corpus(Path(corpus))), 256):
        assert_same_output(batch)
