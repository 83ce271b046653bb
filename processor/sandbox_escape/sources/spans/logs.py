"""Reads a log record as a span, so that one table of conventions serves both."""

import zlib

from sandbox_escape.enrichment.annotations import NAMESPACE, remove_own_attributes
from sandbox_escape.model.ids import derive_id
from sandbox_escape.otlp.values import read_text
from sandbox_escape.otlp.view_pb2 import LogRecord, Span

LOG_PREFIX = b"\0log "  # Prefixes an event name, so that it never equals a span name.


def convert_to_span(serialized_record: bytes) -> Span:
    """The parent is the span in which the record was logged. The span id is derived from the record's content."""
    record = LogRecord.FromString(serialized_record)
    if NAMESPACE in serialized_record:  # So that a second pass gives the same id.
        stripped_record = LogRecord.FromString(serialized_record)
        remove_own_attributes(stripped_record.attributes)
        serialized_record = stripped_record.SerializeToString()
    time_ns = record.time_unix_nano or record.observed_time_unix_nano
    return Span(
        trace_id=record.trace_id if any(record.trace_id) else b"",
        span_id=derive_id(b"%d" % time_ns, b"%d" % zlib.crc32(serialized_record))[:8],
        parent_span_id=record.span_id if any(record.span_id) else b"",
        name=LOG_PREFIX + get_event_name(record),
        start_time_unix_nano=time_ns,
        end_time_unix_nano=time_ns,
        attributes=record.attributes,
    )


def get_event_name(record: LogRecord) -> bytes:
    """Codex puts a source location in the `event_name` field, and Claude Code puts the full event name in the body."""
    name = next(
        (read_text(attribute.value) for attribute in record.attributes if attribute.key == b"event.name"),
        record.event_name,
    )
    body = read_text(record.body) if len(record.body) < 100 else b""
    return body if body.endswith(name) and b" " not in body else name


def is_forged(record: LogRecord) -> bool:
    return record.event_name.startswith(NAMESPACE) or get_event_name(record).startswith(NAMESPACE)
