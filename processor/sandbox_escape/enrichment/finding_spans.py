"""Spans of our own, for findings that have no span to go on: those in log records, and those that are known late."""

from collections import defaultdict
from collections.abc import Iterable

from sandbox_escape.enrichment.annotations import encode_span_annotation
from sandbox_escape.model.event import RecordType, ToolCallEvent
from sandbox_escape.model.ids import derive_id, get_trace_id
from sandbox_escape.model.scan import CallScan
from sandbox_escape.otlp.values import write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, Scope, Span
from sandbox_escape.otlp.wire import encode_delimited_field
from sandbox_escape.redaction.redact import redact_name

OWN_SCOPE = Scope(name=b"sandbox_escape").SerializeToString()


def build_finding_spans(calls: Iterable[tuple[ToolCallEvent, CallScan]], *, is_late: bool) -> bytes:
    """Returns a serialized request with a span for each call. It has none of the calls' content."""
    spans_by_resource = defaultdict(list)
    for event, scan in calls:
        spans_by_resource[event.record.resource].append(
            encode_delimited_field(2, _build_span(event, scan, is_late=is_late))
        )
    return b"".join(
        encode_delimited_field(
            1,
            encode_delimited_field(1, resource)
            + encode_delimited_field(2, encode_delimited_field(1, OWN_SCOPE) + b"".join(spans)),
        )
        for resource, spans in spans_by_resource.items()
    )


def _build_span(event: ToolCallEvent, scan: CallScan, *, is_late: bool) -> bytes:
    record, finding = event.record, scan.findings[0]
    trace_id = get_trace_id(record, event.run)
    span_id, parent_span_id = record.span_id, record.parent_span_id if record.trace_id else b""
    if is_late:
        span_id = derive_id(record.span_id, f"{finding.finding_id} {finding.severity}".encode())[:8]
        parent_span_id = parent_span_id if record.type is RecordType.LOG else record.span_id
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": finding.tool,
        "gen_ai.tool.call.id": finding.call_id,
        "session.id": redact_name(event.run) or trace_id.hex(),
    }
    span = Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_span_id=parent_span_id,
        name=f"execute_tool {finding.tool}".encode(),
        start_time_unix_nano=event.start_time_ns,
        end_time_unix_nano=event.end_time_ns,
        attributes=[KeyValue(key=key.encode(), value=write_value(text)) for key, text in attributes.items() if text],
    )
    return span.SerializeToString() + encode_span_annotation(scan, event.start_time_ns, event.end_time_ns)
