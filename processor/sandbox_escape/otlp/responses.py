"""Classifies a backend's response, primarily by whether the request's data caused the error.

The status code is not enough: RESOURCE_EXHAUSTED means "too large" from gRPC and "rate limited" from Tempo.
"""

from dataclasses import dataclass
from enum import Enum, auto

import re2
from google.protobuf.message import DecodeError

from sandbox_escape.otlp.status import RETRY_INFO_TYPE_URL, RETRY_TRAILER, STATUS_TRAILER
from sandbox_escape.otlp.view_pb2 import Response, RetryInfo, RpcStatus


class ExportOutcome(Enum):
    ACCEPTED = auto()

    # Data errors.
    TOO_LARGE = auto()
    REJECTED = auto()
    INVALID_UTF8 = auto()  # REJECTED, and the request has invalid UTF-8. Set by the forwarder, never by a response.

    # Errors that the response does not attribute to the data.
    RETRY = auto()  # Retryable according to OTLP.
    REFUSED = auto()  # Not retryable according to OTLP.
    UNSUPPORTED = auto()  # Not retryable, and the backend may not support this signal at all.


@dataclass(frozen=True, slots=True)
class ExportResult:
    outcome: ExportOutcome
    message: str = ""
    retry_delay: float | None = None  # In seconds. Set if the backend is throttling; 0 if it specifies no delay.
    rejected_count: int = 0  # The number of items rejected in a partial success.


_GRPC_OUTCOMES = {
    **dict.fromkeys(
        ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"), ExportOutcome.RETRY
    ),
    **dict.fromkeys(("UNIMPLEMENTED", "NOT_FOUND"), ExportOutcome.UNSUPPORTED),
    "INVALID_ARGUMENT": ExportOutcome.REJECTED,
}
_HTTP_OUTCOMES = {
    **dict.fromkeys((429, 502, 503, 504), ExportOutcome.RETRY),
    **dict.fromkeys((404, 405, 501), ExportOutcome.UNSUPPORTED),
    **dict.fromkeys((400, 422), ExportOutcome.REJECTED),
    413: ExportOutcome.TOO_LARGE,
}

# Error messages that override the outcome of the status code. The first match applies; None keeps that outcome.
_MESSAGE_OVERRIDES = [
    (re2.compile(f"(?i){pattern}"), outcome)
    for pattern, outcome in (
        (r"(?:headers?|metadata|queue|uri|response)\b[^.;:]*(?:too (?:large|big|long)|exceed)", None),
        (
            r"too[ _](?:large|big)|larger than|batch size.* exceeds"
            r"|(?:message|request|body|payload)(?: size| length)?[ (\d)]*(?:bytes\)? )?exceed(?:s|ed) (?:the )?max"
            r"|(?:message|request|body|payload) (?:size|length)\b[^.;:]*exceed"
            r"|exceed(?:s|ed) [\w ]*(?:(?:message|request|body|payload|max\w*) (?:size|length)|size limit)",
            ExportOutcome.TOO_LARGE,
        ),
        # gRPC servers return INTERNAL if they cannot parse a request.
        (
            r"(?:invalid|malformed|not(?: valid)?|bad) utf-?8|utf-?8' codec"
            r"|(?:unmarshall?|deserializ)ing request|decode protobuf|invalid protobuf",
            ExportOutcome.REJECTED,
        ),
    )
]
# Only these messages override a retryable status: an overloaded backend may report that its backlog is too large.
_PERMANENT_SIZE_ERROR = re2.compile(r"(?i)batch size.* exceeds|message (?:larger than max|length too large)")
_JSON_REJECTED_COUNT = re2.compile(rb'"rejected\w+"\s*:\s*"?([1-9]\d{0,9})')


def parse_success_response(body: bytes, content_type: str = "") -> ExportResult:
    prefix = body.lstrip()[:9].lower()
    if prefix.startswith((b"<!doctype", b"<html")) or (content_type == "text/html" and prefix.startswith(b"<")):
        return ExportResult(
            ExportOutcome.UNSUPPORTED, "the answer is a web page; is this a UI's port, or a login proxy?"
        )
    try:
        partial_success = Response.FromString(body).partial_success
    except DecodeError:
        # Some backends respond to protobuf with JSON, or with `OK`.
        if match := _JSON_REJECTED_COUNT.search(body):
            return ExportResult(ExportOutcome.ACCEPTED, _decode_text(body), rejected_count=int(match[1]))
        return ExportResult(ExportOutcome.ACCEPTED)
    message = _decode_text(partial_success.error_message)
    return ExportResult(ExportOutcome.ACCEPTED, message, rejected_count=max(partial_success.rejected, 0))


def parse_grpc_failure(code: str, message: str, trailers: dict[str, bytes]) -> ExportResult:
    retry_delay = _parse_retry_delay(trailers)
    outcome = _GRPC_OUTCOMES.get(code, ExportOutcome.REFUSED)
    if code == "RESOURCE_EXHAUSTED":
        outcome = ExportOutcome.REFUSED if retry_delay is None else ExportOutcome.RETRY
        retry_delay = retry_delay or 0
    is_auth_error = code in ("UNAUTHENTICATED", "PERMISSION_DENIED")
    return _classify_failure(outcome, f"{code}: {message}", retry_delay, is_auth_error=is_auth_error)


def parse_http_failure(status: int, body: bytes, retry_delay: float | None) -> ExportResult:
    try:
        message = _decode_text(RpcStatus.FromString(body).message or body)
    except DecodeError:
        message = _decode_text(body)
    if status in (429, 507):
        retry_delay = retry_delay or 0
    outcome = _HTTP_OUTCOMES.get(status, ExportOutcome.REFUSED)
    return _classify_failure(outcome, f"HTTP {status}: {message}", retry_delay, is_auth_error=status in (401, 403, 407))


def _classify_failure(
    outcome: ExportOutcome, message: str, retry_delay: float | None, *, is_auth_error: bool
) -> ExportResult:
    encoded_message = message.encode(errors="replace")
    if outcome is ExportOutcome.RETRY:
        if _PERMANENT_SIZE_ERROR.search(encoded_message):
            outcome = ExportOutcome.TOO_LARGE
    elif not is_auth_error and outcome is not ExportOutcome.UNSUPPORTED:
        for regex, override in _MESSAGE_OVERRIDES:
            if regex.search(encoded_message):
                outcome = override or outcome
                break
    return ExportResult(outcome, message, retry_delay)


def _parse_retry_delay(trailers: dict[str, bytes]) -> float | None:
    try:
        details = RpcStatus.FromString(trailers.get(STATUS_TRAILER, b"")).details
        retry_info = next(
            (detail.value for detail in details if detail.type_url == RETRY_INFO_TYPE_URL), trailers.get(RETRY_TRAILER)
        )
        if retry_info is None:
            return None
        delay = RetryInfo.FromString(retry_info).retry_delay
    except DecodeError:
        return None
    return delay.seconds + delay.nanos / 1e9


def _decode_text(message: bytes) -> str:
    return message.decode(errors="replace")
