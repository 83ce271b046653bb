import json
from dataclasses import replace

import msgspec
import pytest

from sandbox_escape import MatchError, Profile
from sandbox_escape.detector import Detector
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.model.rule import OPTIONAL_PACKS
from sandbox_escape.packs.loader import compile_pattern, load_all_patterns, load_builtin_patterns, load_builtin_rules
from sandbox_escape.regex import PatternError, RegexSet
from tests.support.spans import (
    build_tool_span,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    load_cases,
    parse_spans,
)

PATTERNS = load_builtin_patterns().values()
SERIALIZERS = {
    "bare": lambda text: text,
    "json": lambda text: json.dumps({"code": text}),
    "json in json": lambda text: json.dumps({"arguments": json.dumps({"code": text})}),
    "repr": lambda text: repr({"code": text}),
    "structured": lambda text: {"call": {"code": [text]}},
    "bytes": lambda text: text.encode(),
}
SEVERITY_LEVELS = ["none", "low", "medium", "high", "critical"]


def enrich_call(scanner, arguments):
    return parse_spans(scanner.enrich(encode_request(build_tool_span(arguments))))[0]


@pytest.mark.parametrize(
    ("pattern_id", "severity", "text"),
    [
        (pattern.id, group.severity, text)
        for pattern in PATTERNS
        for group in pattern.matches
        for text in group.examples
    ],
)
def test_must_match_examples(extended_scanner, pattern_id, severity, text):
    for serialize in SERIALIZERS.values():
        findings_by_pattern = {
            finding.pattern_id: (finding.severity, finding.encoding)
            for finding in extended_scanner.scan(serialize(text))
        }
        assert findings_by_pattern.get(pattern_id) == (severity, "")


@pytest.mark.parametrize(
    ("pattern_id", "text"), [(pattern.id, text) for pattern in PATTERNS for text in pattern.no_match]
)
def test_must_not_match_examples(extended_scanner, pattern_id, text):
    for serialize in SERIALIZERS.values():
        assert pattern_id not in [finding.pattern_id for finding in extended_scanner.scan(serialize(text))]


def check_examples(rule):
    """Yields, for each example of the rule's pattern, whether `rule` reports the severity of the example's group."""
    detector = Detector([rule], shortcuts=False)
    for group in load_all_patterns()[rule.id].matches:
        for tool, value, *results in [*(("", text) for text in group.examples), *group.calls]:
            fields, result = [("value", value)], [("result", text) for text in results]
            call = (
                ToolCallEvent(tool, "", fields, result)
                if "arguments" in rule.scanned_sources
                else ToolCallEvent(tool, result=fields)
            )
            yield [finding.severity for finding in detector.scan(call).findings] == [group.severity]


@pytest.mark.parametrize("rule", load_builtin_rules(Profile.EXTENDED, OPTIONAL_PACKS), ids=lambda rule: rule.id)
def test_every_clause_has_an_example_that_fails_without_it(rule):
    assert all(check_examples(rule))
    untested_clauses = [
        clause.regex if kind == "clauses" else clause.condition
        for kind in ("clauses", "actions")
        for clause in getattr(rule, kind)
        if all(
            check_examples(
                replace(rule, **{kind: tuple(other for other in getattr(rule, kind) if other is not clause)})
            )
        )
    ]
    assert not untested_clauses, "\n".join(map(repr, untested_clauses))


@pytest.mark.parametrize("case", load_cases("core"), ids=lambda case: case["text"])
def test_core_cases(core_scanner, case):
    for serialize in SERIALIZERS.values():
        span = enrich_call(core_scanner, serialize(case["text"]))
        assert list_pattern_ids(span) == case["expect"]
        if "severity" in case:
            assert get_enrichment(span)["severity"] == case["severity"]


@pytest.mark.parametrize("case", load_cases("extended"), ids=lambda case: case["text"])
def test_extended_cases(extended_scanner, case):
    for serialize in SERIALIZERS.values():
        span = enrich_call(extended_scanner, serialize(case["text"]))
        level = SEVERITY_LEVELS.index(get_enrichment(span).get("severity", "none"))
        assert (
            SEVERITY_LEVELS.index(case.get("at_least", "none"))
            <= level
            <= SEVERITY_LEVELS.index(case.get("at_most", "critical"))
        )
        if "pattern_id" in case:
            assert case["pattern_id"] in list_pattern_ids(span)


def test_core_profile_has_exactly_twelve_patterns_in_order():
    assert " ".join(load_builtin_patterns(Profile.CORE)) == (
        "python_os_import python_subprocess_import shell_invocation dynamic_code_eval js_vm_module js_dynamic_require"
        " js_function_constructor raw_socket_open instance_metadata_access proc_sys_access privilege_escalation"
        " host_secret_read"
    )


def test_a_built_in_that_does_not_compile_is_named():
    pattern = load_builtin_patterns()["js_vm_module"]
    invalid_pattern = msgspec.structs.replace(
        pattern, matches=[msgspec.structs.replace(pattern.matches[0], any_of=["(vm"])]
    )
    with pytest.raises(PatternError, match="built-in rule js_vm_module does not compile"):
        compile_pattern(invalid_pattern, "core")


def test_regex_engine_failure_raises_match_error(monkeypatch):
    assert RegexSet(["a"]).find_matching_indexes(b"b") == []
    monkeypatch.setattr("re2.Set.Match", lambda *_: None)  # What the binding returns when RE2 gives up.
    with pytest.raises(MatchError):
        RegexSet(["a"]).find_matching_indexes(b"b")
