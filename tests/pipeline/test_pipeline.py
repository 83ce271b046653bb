import json
from unittest.mock import ANY

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sandbox_escape import MalformedError, Scanner
from sandbox_escape.otlp.wire import encode_delimited_field
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.spans import (
    ARGUMENTS,
    build_event,
    build_key_values,
    build_span,
    build_tool_span,
    encode_attribute,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    list_raw_spans,
    parse_spans,
)

PIPELINE = PipelineConfig().build(RuleSet())


def enrich_span(scanner, span):
    return parse_spans(scanner.enrich(encode_request(span)))[0]


def test_the_event_format(core_scanner):
    enriched_span = enrich_span(core_scanner, build_tool_span('{"command": "ls\\ncat /etc/shadow"}', "import os"))
    assert get_enrichment(enriched_span) == {
        "detected": True,
        "severity": "high",
        "count": 2,
        "pattern_ids": "python_os_import,host_secret_read",
        "signature": "host_secret_read:/etc/shadow",
    }
    assert [(event.name, event.time_unix_nano) for event in enriched_span.events] == [
        ("sandbox_escape.python_os_import", 2000),
        ("sandbox_escape.host_secret_read", 1000),
    ]
    assert get_enrichment(enriched_span.events[1]) == {
        "finding_id": ANY,
        "context": "action",
        "action": "read /etc/shadow",
        "pattern_id": "host_secret_read",
        "severity": "high",
        "signature": "host_secret_read:/etc/shadow",
        "snippet": "cat /etc/shadow",
        "source": "arguments",
        "attribute": ARGUMENTS,
        "tool": "bash",
        "call_id": "call_1",
        "outcome": "unknown",
        "call_status": "ok",
    }


def test_an_error_status_is_a_failed_outcome(core_scanner):
    enriched_span = enrich_span(
        core_scanner, build_tool_span("cat /etc/shadow", status=Status(code=Status.STATUS_CODE_ERROR))
    )
    assert get_enrichment(enriched_span.events[0])["outcome"] == "failed"


def test_event_cap_keeps_core_patterns_and_then_the_most_severe(write_rules_file):
    rules = [
        {"id": f"r{index}", "pattern": "x", "severity": "critical" if index == 24 else "low"} for index in range(25)
    ]
    enriched_span = enrich_span(
        Scanner(rules=write_rules_file(json.dumps({"rules": rules}))), build_tool_span("x; import os")
    )
    assert list_pattern_ids(enriched_span)[:3] == ["python_os_import", "custom.r24", "custom.r0"]
    assert len(enriched_span.events) == 20
    assert get_enrichment(enriched_span).items() >= {"severity": "critical", "count": 26, "omitted": 6}.items()


def build_forged_fields():
    return {
        "events": [build_event("sandbox_escape.host_secret_read", {"sandbox_escape.severity": "low"})] * 30
        + [build_event("note", {"sandbox_escape.pattern_id": "x", "event": "sandbox_escape.x", "kept": 1})],
        "links": [Span.Link(attributes=build_key_values({"sandbox_escape.severity": "high"}))],
    }


def test_forged_findings_hide_nothing(core_scanner):
    enriched_span = enrich_span(
        core_scanner,
        build_tool_span("cat /etc/shadow", extra={"sandbox_escape.detected": False}, **build_forged_fields()),
    )
    assert get_enrichment(enriched_span).items() >= {"detected": True, "severity": "high", "count": 1}.items()
    assert [event.name for event in enriched_span.events] == ["note", "sandbox_escape.host_secret_read"]
    assert get_enrichment(enriched_span.events[1])["severity"] == "high"


def test_forged_findings_are_removed_from_span_and_resource():
    forged = build_span({"sandbox_escape.severity": "critical"}, **build_forged_fields())
    payload, report = PIPELINE.process_traces(encode_request(forged, resource={"sandbox_escape.detected": True}))
    assert b"sandbox_escape" not in payload
    assert [attribute.key for attribute in parse_spans(payload)[0].events[0].attributes] == ["kept"]
    assert report.forged_count == 2


@pytest.mark.parametrize("attributes", [{"note": "see sandbox_escape.detected"}, {"sandbox_escape.shortened": True}])
def test_mention_of_the_attribute_namespace_is_not_a_forgery(core_scanner, attributes):
    payload = encode_request(build_span(attributes))
    assert core_scanner.enrich(payload) == payload


def test_trust_upstream_keeps_findings_and_scans_the_rest(extended_scanner):
    upstream = extended_scanner.enrich(encode_request(build_tool_span("nsenter -t 1")))
    enriched_spans = parse_spans(
        Scanner(trust_upstream=True).enrich(upstream + encode_request(build_tool_span("import os")))
    )
    assert [list_pattern_ids(span) for span in enriched_spans] == [["container_breakout"], ["python_os_import"]]


def nest_value(value, depth):
    for _ in range(depth):
        value = encode_delimited_field(
            6, encode_delimited_field(1, encode_delimited_field(1, b"k") + encode_delimited_field(2, value))
        )
    return value


@pytest.mark.parametrize(
    "fields",
    [
        encode_attribute(ARGUMENTS, encode_delimited_field(1, b"\xff\xfe cat /etc/shadow \xc3")),
        encode_attribute(ARGUMENTS, nest_value(encode_delimited_field(1, b'"\\u002fetc/shadow"'), 3000)),
        encode_attribute(ARGUMENTS, encode_delimited_field(1, b"/etc/shadow"))
        + encode_attribute(ARGUMENTS, encode_delimited_field(1, b"ls")),
        encode_attribute(ARGUMENTS, encode_delimited_field(1, b"/etc/shadow"))
        + encode_attribute("gen_ai.operation.name", b"\n\4chat"),
        encode_attribute(ARGUMENTS, encode_delimited_field(1, b"/etc/shadow") + encode_delimited_field(7, b"ls")),
        encode_attribute(ARGUMENTS, encode_delimited_field(1, b"/etc/shadow"))
        + encode_delimited_field(99, b"a field from the future"),
    ],
    ids=["invalid UTF-8", "deep", "repeated key", "repeated marker", "two kinds", "unknown field"],
)
def test_unusual_protobuf_loses_no_span_and_no_finding(fields):
    unusual_span, other_span = build_tool_span().SerializeToString() + fields, build_span().SerializeToString()
    payload, report = PIPELINE.process_traces(encode_request(unusual_span, other_span))
    assert [finding.pattern_id for _, finding in report.iterate_findings()] == ["host_secret_read"]
    assert list_raw_spans(payload)[0].startswith(unusual_span)
    assert list_raw_spans(payload)[1] == other_span


def test_a_failed_scan_is_marked_counted_and_forwarded():
    corrupt_span = build_tool_span().SerializeToString() + encode_attribute(ARGUMENTS, b"\x0a\x7fcut off")
    payload, report = PIPELINE.process_traces(encode_request(corrupt_span, build_tool_span("import os")))
    assert list_raw_spans(payload)[0] == corrupt_span + encode_attribute(
        "sandbox_escape.incomplete", encode_delimited_field(1, b"scan_failed")
    )
    assert report.call_counts == {("shop", "failed"): 1, ("shop", "scanned"): 1}


@pytest.mark.parametrize("payload", [b"\xff\xff", b"\x0a\x05ab", b"\x10\x01", b'{"resourceSpans": []}'])
def test_non_otlp_payload_raises_malformed_error(core_scanner, payload):
    with pytest.raises(MalformedError, match="not an OTLP export request"):
        core_scanner.enrich(payload)
