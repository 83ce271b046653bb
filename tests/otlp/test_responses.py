import pytest

from sandbox_escape.otlp.responses import ExportOutcome, parse_grpc_failure, parse_http_failure, parse_success_response


@pytest.mark.parametrize(
    ("code", "message", "expected_outcome"),
    [
        (
            "RESOURCE_EXHAUSTED",
            "RATE_LIMITED: ingestion rate limit (burst: 20 bytes) exceeded while adding 9",
            "REFUSED",
        ),
        ("RESOURCE_EXHAUSTED", "RATE_LIMITED: batch size (90 bytes) exceeds ingestion limit (20 bytes)", "TOO_LARGE"),
        ("RESOURCE_EXHAUSTED", "grpc: received message larger than max (5 vs. 4)", "TOO_LARGE"),
        ("RESOURCE_EXHAUSTED", "grpc: received message after decompression larger than max 4", "TOO_LARGE"),
        ("RESOURCE_EXHAUSTED", "gRPC message exceeds maximum size 4194304: 5000000", "TOO_LARGE"),
        ("OUT_OF_RANGE", "Error, decoded message length too large: found 5 bytes", "TOO_LARGE"),
        ("RESOURCE_EXHAUSTED", "received metadata size exceeds hard limit", "REFUSED"),
        ("RESOURCE_EXHAUSTED", "the queue exceeded its maximum size", "REFUSED"),
        ("RESOURCE_EXHAUSTED", "request rate exceeded the maximum", "REFUSED"),
        ("RESOURCE_EXHAUSTED", "", "REFUSED"),
        ("INTERNAL", "grpc: error unmarshalling request: string field contains invalid UTF-8", "REJECTED"),
        ("INTERNAL", "Exception deserializing request!", "REJECTED"),
        ("INTERNAL", "stream terminated by RST_STREAM", "REFUSED"),
        ("UNAUTHENTICATED", "the token is too large", "REFUSED"),
        ("INVALID_ARGUMENT", "", "REJECTED"),
        ("UNIMPLEMENTED", "unknown service", "UNSUPPORTED"),
        ("UNAVAILABLE", "", "RETRY"),
        (400, "http: request body too large", "TOO_LARGE"),
        (400, "the request exceeds the size limit", "TOO_LARGE"),
        (431, "Request Header Fields Too Large", "REFUSED"),
        (422, "", "REJECTED"),
        (500, "<meta charset='UTF-8'><h1>Internal Server Error</h1>", "REFUSED"),
        (500, '<?xml version="1.0" encoding="UTF-8"?><Error/>', "REFUSED"),
        (429, "Too Many Requests", "RETRY"),
        (507, "Insufficient Storage", "REFUSED"),
        (302, "", "REFUSED"),
    ],
)
def test_failures_are_classified_by_code_and_message(code, message, expected_outcome):
    if isinstance(code, str):
        result = parse_grpc_failure(code, message, {})
    else:
        result = parse_http_failure(code, message.encode(), None)
    assert result.outcome is ExportOutcome[expected_outcome]


def test_a_size_message_does_not_override_a_retryable_status():
    assert parse_http_failure(429, b"Data too large, which is larger than the limit", 5).outcome is ExportOutcome.RETRY
    assert parse_grpc_failure("UNAVAILABLE", "backlog too large, try again later", {}).outcome is ExportOutcome.RETRY


def test_json_partial_success_and_html_after_a_comment_are_recognized():
    assert parse_success_response(b'{"partialSuccess": {"rejectedSpans": "400"}}').rejected_count == 400
    assert (
        parse_success_response(b'{"partialSuccess": {"rejectedSpans": 0}}')
        == parse_success_response(b"OK", "text/html")
        == parse_success_response(b"")
    )
    assert parse_success_response(b"<!-- sign in --><html>", "text/html").outcome is ExportOutcome.UNSUPPORTED
