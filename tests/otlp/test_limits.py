import pytest

from sandbox_escape.otlp.limits import MAX_FIELDS, check_limits
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusedError
from sandbox_escape.otlp.wire import encode_delimited_field
from tests.support.oversized import build_excess_field_cases
from tests.support.spans import build_span, encode_request


@pytest.mark.parametrize("field_count", [50_000, 1_000_000])
@pytest.mark.parametrize("case_name", build_excess_field_cases(0))
def test_too_many_fields_are_refused_with_a_specific_error(case_name, field_count):
    payload, expected_error = build_excess_field_cases(field_count)[case_name]
    with pytest.raises(RefusedError, match=expected_error):
        check_limits(payload, Signal.TRACES)


def test_a_log_record_is_limited_too():
    with pytest.raises(RefusedError, match="a log record"):
        check_limits(encode_request(encode_delimited_field(6, b"") * 50_000), Signal.LOGS)


def test_large_ordinary_requests_pass():
    check_limits(encode_request(*[build_span().SerializeToString()] * 100_000), Signal.TRACES)
    check_limits(encode_request(build_span({"text": "x" * 5_000_000})), Signal.TRACES)
    check_limits(encode_request(encode_delimited_field(9, b"\n\1k") * MAX_FIELDS), Signal.TRACES)
    check_limits(encode_request(b"\xff" * 100_000), Signal.TRACES)
