"""A finding as an OTLP log record."""

from contextlib import suppress

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1 import logs_pb2

from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.telemetry.otlp import build_key_values
from sandbox_escape.text.printable import escape_unprintable

_SEVERITY_NUMBERS = {
    Severity.LOW: logs_pb2.SEVERITY_NUMBER_INFO,
    Severity.MEDIUM: logs_pb2.SEVERITY_NUMBER_WARN,
    Severity.HIGH: logs_pb2.SEVERITY_NUMBER_ERROR,
    Severity.CRITICAL: logs_pb2.SEVERITY_NUMBER_FATAL,
}


def build_log_request(record: FindingRecord, observed_ns: int) -> bytes:
    """Returns an export request that holds only `record`. Concatenated, such requests form one valid request."""
    finding = record.finding
    request = logs_pb2.LogsData()  # The same on the wire as ExportLogsServiceRequest.
    resource = request.resource_logs.add()
    resource.resource.attributes.extend(build_key_values(record.resource_attributes.items()))
    scope_logs = resource.scope_logs.add()
    scope_logs.scope.name = "sandbox_escape"
    scope_logs.log_records.add(
        # Under a name of its own, a revision is not counted as a second finding.
        event_name="sandbox_escape.finding_revised" if record.is_revision else "sandbox_escape.finding",
        time_unix_nano=record.time_ns,
        observed_time_unix_nano=observed_ns,
        severity_number=_SEVERITY_NUMBERS[finding.severity],
        severity_text=finding.severity,
        trace_id=_decode_id(record.trace_id, 16),
        span_id=_decode_id(record.span_id, 8),
        body=AnyValue(string_value=_format_body(record)),
        attributes=build_key_values(
            (f"sandbox_escape.{name}", text) for name, text in _build_attributes(record).items() if text
        ),
    )
    return request.SerializeToString()


def _build_attributes(record: FindingRecord) -> dict[str, str]:
    return record.finding.to_attributes() | {"project": record.project, "run": record.run, "user": record.user}


def _format_body(record: FindingRecord) -> str:
    finding = record.finding
    user_suffix = f" by {record.user}" if record.user else ""
    evidence = finding.snippet or finding.signature
    return escape_unprintable(f"{finding.severity} {finding.pattern_id} in {record.project}{user_suffix}: {evidence}")


def _decode_id(hex_id: str, byte_count: int) -> bytes:
    """A Collector rejects an id of another length, so a sender could use one to have its finding dropped."""
    with suppress(ValueError):
        if len(decoded_id := bytes.fromhex(hex_id)) == byte_count:
            return decoded_id
    return b""
