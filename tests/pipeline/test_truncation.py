import pytest

from sandbox_escape.enrichment.truncation import truncate_span
from tests.support.spans import build_event, build_span, build_tool_span, encode_request, get_enrichment, parse_spans


@pytest.mark.parametrize(
    "fields",
    [
        {"result": "é" * 50_000},
        {"result": b"\xff" * 100_000},
        {"result": {"files": [{"name": "a", "text": "x" * 100_000}]}},
        {"result": ["line"] * 20_000},
        {"extra": {f"key{index}": "x" * 5000 for index in range(20)}},
        {"events": [build_event("exception", {"exception.stacktrace": "x" * 100_000})]},
    ],
    ids=["text", "bytes", "map", "array", "many", "event"],
)
def test_the_longest_values_are_truncated_and_findings_are_retained(core_scanner, fields):
    payload = core_scanner.enrich(encode_request(build_tool_span("cat /etc/shadow", **fields)))
    truncated_payload = truncate_span(payload, 10_000)
    (original_span,), (truncated_span,) = parse_spans(payload), parse_spans(truncated_payload)
    assert 9000 < len(truncated_payload) <= 10_000
    assert get_enrichment(truncated_span) == get_enrichment(original_span) | {"shortened": True}
    assert truncated_span.events[-1] == original_span.events[-1]
    assert truncated_span.attributes[:4] == original_span.attributes[:4]


@pytest.mark.parametrize(
    ("fields", "resource"),
    [
        ({"events": [build_event("note", {"n": "x" * 90})] * 2000}, {}),
        ({"extra": {f"key{index}": index for index in range(9000)}}, {}),
        ({"extra": {"k" * 100_000: 1}}, {}),
        ({"trace_state": "x" * 100_000}, {}),
        ({}, {"padding": "x" * 100_000}),
    ],
    ids=["many events", "many attributes", "a key", "trace state", "the resource"],
)
def test_findings_survive_any_padding(core_scanner, fields, resource):
    payload = core_scanner.enrich(
        encode_request(build_tool_span("cat /etc/shadow", parent_span_id=b"12345678", **fields), resource=resource)
    )
    truncated_payload = truncate_span(payload, 10_000)
    (original_span,), (truncated_span,) = parse_spans(payload), parse_spans(truncated_payload)
    assert get_enrichment(truncated_span) == get_enrichment(original_span) | {"shortened": True}
    assert (truncated_span.events[-1], truncated_span.parent_span_id) == (original_span.events[-1], b"12345678")
    assert len(truncated_span.events) + truncated_span.dropped_events_count == len(original_span.events)
    assert b"service.name" in truncated_payload


def test_dropped_events_add_to_the_count_that_the_sender_states():
    span = build_tool_span("ls", events=[build_event("note", {"n": "x" * 90})] * 2000, dropped_events_count=7)
    (truncated_span,) = parse_spans(truncate_span(encode_request(span), 10_000))
    assert len(truncated_span.events) + truncated_span.dropped_events_count == 2007


def test_a_span_that_cannot_be_truncated_returns_none():
    assert truncate_span(encode_request(build_span()), 50) is None
