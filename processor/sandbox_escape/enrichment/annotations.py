"""Writes findings onto a span, and removes incoming data in the `sandbox_escape.` namespace."""

from collections.abc import Iterable, MutableSequence
from functools import lru_cache

from sandbox_escape.model.finding import Finding, Source
from sandbox_escape.model.scan import CallScan
from sandbox_escape.otlp.values import read_text, write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, Span
from sandbox_escape.otlp.wire import FIXED64, encode_delimited_field, encode_tag

NAMESPACE = b"sandbox_escape."
DETECTED = "sandbox_escape.detected"
SHORTENED = NAMESPACE + b"shortened"

_SPAN_ATTRIBUTES, _SPAN_EVENTS, _LOG_ATTRIBUTES = 9, 11, 6
_EVENT_TIME, _EVENT_NAME, _EVENT_ATTRIBUTES = 1, 2, 3


def encode_span_annotation(scan: CallScan, start_time_ns: int, end_time_ns: int) -> bytes:
    """Returns serialized span fields to append. Protobuf merges repeated fields at any position in a message."""
    events = (
        _encode_event(finding, start_time_ns if finding.source is Source.ARGUMENTS else end_time_ns)
        for finding in scan.list_capped_findings()
    )
    return b"".join((*_encode_attributes(_SPAN_ATTRIBUTES, _build_summary(scan).items()), *events))


def encode_log_annotation(scan: CallScan) -> bytes:
    """Returns serialized fields to append to a log record, which has no events."""
    return b"".join(_encode_attributes(_LOG_ATTRIBUTES, _build_summary(scan).items()))


def _build_summary(scan: CallScan) -> dict[str, str | int]:
    if not scan.findings:
        return {"incomplete": scan.incomplete}
    worst_finding = max(scan.findings, key=lambda finding: finding.severity.rank)
    return {
        "detected": True,
        "severity": worst_finding.severity,
        "count": len(scan.findings),
        "omitted": scan.omitted_count,
        "incomplete": scan.incomplete,
        "pattern_ids": ",".join(finding.pattern_id for finding in scan.list_capped_findings()),
        "signature": worst_finding.signature,
    }


def _encode_event(finding: Finding, time_ns: int) -> bytes:
    time_field = encode_tag(_EVENT_TIME, FIXED64) + time_ns.to_bytes(8, "little")
    name_field = encode_delimited_field(_EVENT_NAME, NAMESPACE + finding.pattern_id.encode())
    return encode_delimited_field(
        _SPAN_EVENTS,
        b"".join((time_field, name_field, *_encode_attributes(_EVENT_ATTRIBUTES, finding.to_attributes().items()))),
    )


def _encode_attributes(field_number: int, values: Iterable[tuple[str, str | int]]) -> list[bytes]:
    return [_encode_attribute(field_number, name, value) for name, value in values if value]


@lru_cache(maxsize=1024)  # Most of them are the same from one finding to the next.
def _encode_attribute(field_number: int, name: str, value: str | int) -> bytes:
    return encode_delimited_field(
        field_number,
        encode_delimited_field(1, NAMESPACE + name.encode()) + encode_delimited_field(2, write_value(value)),
    )


def remove_findings(span: Span) -> tuple[Span, bool]:
    """Removes all attributes and events in `NAMESPACE` from `span`, except `SHORTENED`.

    Returns the removed attributes and events as a span, and whether another event or a link had an attribute in
    `NAMESPACE`. The scanner never writes those, but a backend's search would still find them.
    """
    removed = Span(attributes=remove_own_attributes(span.attributes, retained_key=SHORTENED))
    events = list(span.events)
    removed.events.extend(event for event in events if event.name.startswith(NAMESPACE))
    if removed.events:
        del span.events[:]
        span.events.extend(event for event in events if not event.name.startswith(NAMESPACE))
    misplaced_attributes = [remove_own_attributes(event.attributes) for event in span.events]
    misplaced_attributes += [remove_own_attributes(link.attributes) for link in span.links]
    return removed, any(misplaced_attributes)


def remove_own_attributes(attributes: MutableSequence[KeyValue], retained_key: bytes | None = None) -> list[KeyValue]:
    retained: list[KeyValue] = []
    removed: list[KeyValue] = []
    for attribute in attributes:
        if _is_in_namespace(attribute) and attribute.key != retained_key:
            removed.append(attribute)
        else:
            retained.append(attribute)
    if removed:
        del attributes[:]
        attributes.extend(retained)
    return removed


def _is_in_namespace(attribute: KeyValue) -> bool:
    if attribute.key == b"event":  # In Jaeger, this attribute holds the event's name.
        return read_text(attribute.value).startswith(NAMESPACE)
    return attribute.key.startswith(NAMESPACE)
