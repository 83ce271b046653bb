import time
from threading import Event

import grpc
import pytest
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import encode_delimited_field
from tests.support.backend import INVALID, OK, TOO_LARGE, TRANSIENT_ERRORS, UNAVAILABLE, Backend, ScriptedResponse
from tests.support.polling import wait_until
from tests.support.spans import (
    ARGUMENTS,
    build_span,
    build_tool_span,
    encode_attribute,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    list_raw_spans,
    parse_spans,
)


def build_batch(span_count, poison_indexes=()):
    return encode_request(
        *(
            build_span(name="poison" if index in poison_indexes else "fine", number=index + 1)
            for index in range(span_count)
        )
    )


def test_an_outage_loses_nothing(start_sidecar, any_backend):
    any_backend.stop()
    sidecar = start_sidecar(*any_backend.flags)
    for _ in range(40):
        sidecar.send(encode_request(build_span(), build_span()))
    sidecar.wait_for_log("will be retried")
    assert sidecar.get_metric("queue_bytes", signal="traces") > 0
    any_backend.start()
    assert len({span.span_id for span in any_backend.wait_for_spans(80)}) == 80
    sidecar.wait_for_metric("queue_bytes", 0)
    assert [sidecar.get_metric(f"spans_{name}_total") for name in ("received", "forwarded", "dropped")] == [80, 80, 0]


def test_server_retry_delay_is_respected(start_sidecar, any_backend):
    retry_trailers = (("google.rpc.retryinfo-bin", RetryInfo(retry_delay={"seconds": 1}).SerializeToString()),)
    throttled_response = ScriptedResponse(
        grpc.StatusCode.RESOURCE_EXHAUSTED, 429, trailers=retry_trailers, headers={"Retry-After": "1"}
    )
    attempt_times = []

    def throttle_first_attempt(_):
        attempt_times.append(time.monotonic())
        return throttled_response if len(attempt_times) == 1 else OK

    any_backend.responder = throttle_first_attempt
    start_sidecar(*any_backend.flags).send(build_batch(1))
    any_backend.wait_for_spans(1)
    assert attempt_times[1] - attempt_times[0] >= 1


def test_stalled_request_is_retried(start_sidecar, any_backend):
    release = Event()
    any_backend.responder = lambda _: release.wait() and UNAVAILABLE if any_backend.attempt_count == 1 else OK
    try:
        start_sidecar(*any_backend.flags, "--export-timeout=500ms").send(build_batch(1))
        assert len(any_backend.wait_for_spans(1)) == 1
    finally:
        release.set()


def test_transient_error_does_not_split_the_batch(start_sidecar, any_backend):
    sidecar, payload = start_sidecar(*any_backend.flags), build_batch(200)
    for fault_index, fault in enumerate(TRANSIENT_ERRORS.values()):
        responses = iter([fault] * 2)
        any_backend.responder = lambda _, responses=responses: next(responses, OK)
        sidecar.send(payload)
        sidecar.wait_for_metric("spans_forwarded_total", 200 * (fault_index + 1))
    assert any_backend.accepted_payloads[Signal.TRACES] == [payload] * len(TRANSIENT_ERRORS)


def test_one_deadline_error_does_not_cancel_concurrent_exports(start_sidecar, backend):
    release, deadlines = Event(), iter([TRANSIENT_ERRORS["deadline"]])
    backend.responder = lambda payload: next(deadlines, OK) if b"late" in payload else release.wait() and OK
    sidecar = start_sidecar(*backend.flags, "--export-timeout=0")
    try:
        for sent_count, name in enumerate(["slow"] * 3 + ["late"], 1):
            sidecar.send(encode_request(build_span(name=name)))
            wait_until(lambda sent_count=sent_count: backend.attempt_count >= sent_count, "the request")
        backend.wait_for_spans(1)
    finally:
        release.set()
    sidecar.wait_for_metric("spans_forwarded_total", 4)
    assert backend.attempt_count == 5


def test_invalid_utf8_is_replaced_only_for_a_backend_that_rejects_it(start_sidecar, any_backend):
    def reject_invalid_utf8(payload):
        try:
            return parse_spans(payload) and OK
        except DecodeError:
            return ScriptedResponse(
                grpc.StatusCode.INTERNAL, 400, message="grpc: error unmarshalling request: invalid UTF-8"
            )

    invalid_span = build_tool_span().SerializeToString() + encode_attribute(
        ARGUMENTS, encode_delimited_field(1, b"\xff cat /etc/shadow")
    )
    sidecar, valid_span = start_sidecar(*any_backend.flags), build_span().SerializeToString()
    sidecar.send(encode_request(invalid_span))
    sidecar.wait_for_metric("spans_forwarded_total", 1)
    assert invalid_span in any_backend.accepted_payloads[Signal.TRACES].pop()

    any_backend.responder = reject_invalid_utf8
    sidecar.send(encode_request(invalid_span, valid_span))
    flagged_span, _ = any_backend.wait_for_spans(2)
    assert list_pattern_ids(flagged_span) == ["host_secret_read"]
    assert "\ufffd cat /etc/shadow" in [attribute.value.string_value for attribute in flagged_span.attributes]
    assert list_raw_spans(any_backend.accepted_payloads[Signal.TRACES][0])[1] == valid_span
    sidecar.wait_for_metric("export_repairs_total", 1)


def test_batches_are_split_to_the_backends_size(start_sidecar, any_backend):
    any_backend.responder = lambda payload: TOO_LARGE if len(payload) > 50_000 else OK
    sidecar = start_sidecar(*any_backend.flags)
    sidecar.send(encode_request(*(build_span({"text": "x" * 9000}) for _ in range(600))))
    assert not any(get_enrichment(span) for span in any_backend.wait_for_spans(600))


@pytest.mark.parametrize("limit", [4 << 20, 30_000])
def test_oversized_span_is_delivered_truncated(start_sidecar, any_backend, limit):
    collector_response = ScriptedResponse(
        grpc.StatusCode.RESOURCE_EXHAUSTED, 400, message="http: request body too large"
    )
    any_backend.responder = lambda payload: collector_response if len(payload) > limit else OK
    sidecar = start_sidecar(*any_backend.flags)
    sidecar.send(encode_request(build_tool_span("x" * 6_000_000 + " /etc/shadow"), build_span()))
    small_span, large_span = sorted(any_backend.wait_for_spans(2), key=lambda span: span.ByteSize())
    assert (list_pattern_ids(large_span), get_enrichment(large_span)["shortened"], get_enrichment(small_span)) == (
        ["host_secret_read"],
        True,
        {},
    )
    sidecar.wait_for_metric("spans_shortened_total", 1)


@pytest.mark.parametrize("poison_indexes", [{100}, set(range(0, 256, 5)), set(range(200))], ids=["one", "many", "most"])
def test_rejected_span_does_not_drop_other_spans_in_its_batch(start_sidecar, any_backend, poison_indexes):
    any_backend.responder = lambda payload: INVALID if b"poison" in payload else OK
    sidecar = start_sidecar(*any_backend.flags)
    sidecar.send(build_batch(256, poison_indexes))
    sidecar.wait_for_metric("queue_bytes", 0)
    assert len(any_backend.list_spans()) == 256 - len(poison_indexes)
    assert sidecar.get_metric("spans_dropped_total", reason="rejected") == len(poison_indexes)
    assert any_backend.attempt_count <= 2 + 16 * len(poison_indexes)


@pytest.mark.parametrize(
    ("hold_duration", "response", "max_attempts"), [("1s", INVALID, 40), ("0", TRANSIENT_ERRORS["token"], 1)]
)
def test_batch_rejected_after_hold_duration_is_dropped_in_few_requests(
    start_sidecar, any_backend, hold_duration, response, max_attempts
):
    any_backend.responder = lambda _: response
    sidecar = start_sidecar(*any_backend.flags, "--hold-for", hold_duration)
    sidecar.send(build_batch(1024))
    sidecar.wait_for_metric("spans_dropped_total", 1024)
    assert any_backend.attempt_count <= max_attempts


def test_a_span_that_always_fails_retryably_blocks_nothing(start_sidecar, backend):
    backend.responder = lambda payload: UNAVAILABLE if b"poison" in payload else OK
    sidecar = start_sidecar(*backend.flags, "--hold-for=2s")
    sidecar.send(build_batch(16, {5, 12}))
    for _ in range(16):
        sidecar.send(build_batch(1, {0}))
    sidecar.send(encode_request(build_span(name="late")))
    wait_until(lambda: "late" in [span.name for span in backend.list_spans()], "the span behind the failing ones")


def test_rejected_batch_does_not_drop_another_senders_batch(start_sidecar, backend, tmp_path):
    backend.responder = lambda _: UNAVAILABLE
    flags = (*backend.flags, "--data-dir", tmp_path, "--drain-timeout=0")
    sidecar = start_sidecar(*flags)
    for payload in (
        build_batch(301, range(301)),
        encode_request(build_span(name="good")),
        build_batch(200, range(200)),
    ):
        sidecar.send(payload)
    sidecar.stop()
    backend.responder = lambda payload: INVALID if b"poison" in payload else OK
    start_sidecar(*flags).wait_for_metric("spans_dropped_total", 501)
    assert [span.name for span in backend.wait_for_spans(1)] == ["good"]


def test_a_web_page_is_not_an_acknowledgement(start_sidecar, any_backend):
    any_backend.responder = lambda _: ScriptedResponse(body=b"<!DOCTYPE html><title>Log in</title>")
    sidecar = start_sidecar(*any_backend.flags, "--hold-for=0")
    sidecar.send(build_batch(1))
    assert "web page" in sidecar.wait_for_log("spans dropped")[0]["detail"]


def test_partial_success_is_counted_and_not_retried(start_sidecar, any_backend):
    partial_response = ExportTraceServiceResponse(
        partial_success={"rejected_spans": 2, "error_message": "too old" + " " * 70_000}
    )
    any_backend.responder = lambda _: ScriptedResponse(body=partial_response.SerializeToString())
    sidecar = start_sidecar(*any_backend.flags)
    sidecar.send(build_batch(5))
    sidecar.wait_for_metric("spans_forwarded_total", 3)
    assert sidecar.get_metric("spans_dropped_total", reason="partial_success") == 2
    assert (sidecar.find_logs("spans dropped")[0]["detail"].strip(), any_backend.attempt_count) == ("too old", 1)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_mutual_tls_headers_and_gzip_from_the_standard_variables(start_sidecar, pki, protocol):
    backend = Backend(protocol, pki).start()
    settings = {"ENDPOINT": backend.url, "PROTOCOL": protocol, "COMPRESSION": "gzip", "HEADERS": "X-Key=a%20b=,c=d"}
    settings |= {"CERTIFICATE": pki.ca, "CLIENT_CERTIFICATE": pki.cert, "TRACES_CLIENT_KEY": pki.key}
    env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()}
    start_sidecar(env=env | {"OTEL_EXPORTER_OTLP_CLIENT_KEY": pki.key, "http_proxy": "http://127.0.0.1:1"}).send(
        build_batch(1)
    )
    backend.wait_for_spans(1)
    backend.stop()
    assert (backend.headers["x-key"], backend.headers["c"]) == ("a b=", "d")


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_system_certificate_authorities_are_trusted(start_sidecar, pki, protocol):
    backend = Backend(protocol, pki).start()
    client_certificate_flags = ["--export-cert", pki.cert, "--export-key", pki.key]
    start_sidecar(*backend.flags, *client_certificate_flags, env={"SSL_CERT_FILE": pki.ca}).send(build_batch(1))
    assert backend.wait_for_spans(1)
    backend.stop()


@pytest.mark.parametrize("as_error", [True, False])
def test_header_values_never_reach_the_log(start_sidecar, any_backend, as_error):
    token = "hunter22" * 60
    message = "bad token " + token
    partial_response = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": message})
    error_response = ScriptedResponse(grpc.StatusCode.UNAUTHENTICATED, 401, message=message)
    any_backend.responder = lambda _: (
        error_response if as_error else ScriptedResponse(body=partial_response.SerializeToString())
    )
    sidecar = start_sidecar(*any_backend.flags, "--hold-for=0", "--export-header", f"Authorization=Bearer {token}")
    sidecar.send(build_batch(1))
    assert "bad token" in sidecar.wait_for_log("spans dropped")[0]["detail"]
    assert "hunter22" not in "".join(sidecar.log_lines)


def test_sigterm_delivers_what_is_queued(start_sidecar, any_backend):
    sidecar = start_sidecar(*any_backend.flags, "--drain-timeout=30s")
    any_backend.responder = lambda _: OK if sidecar.find_logs("stopping") else UNAVAILABLE
    sidecar.send(build_batch(7))
    assert sidecar.stop() == 0
    assert len(any_backend.list_spans()) == 7


def test_sigterm_logs_undelivered_span_count(start_sidecar, backend):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--in-memory", "--drain-timeout=200ms")
    sidecar.send(build_batch(7))
    assert sidecar.stop() == 1
    assert sidecar.find_logs("7 spans left undelivered")


def test_metrics_are_pushed_a_last_time_on_exit(start_sidecar, any_backend):
    push_flags = ["--metrics-push", any_backend.url, "--metrics-push-protocol", any_backend.protocol]
    sidecar = start_sidecar(*push_flags, "--metrics-push-interval=1h")
    wait_until(lambda: any_backend.accepted_payloads[Signal.METRICS], "the first push")
    sidecar.send(encode_request(build_tool_span("cat /etc/shadow")))
    assert sidecar.stop() == 0
    assert b"host_secret_read" in any_backend.accepted_payloads[Signal.METRICS][-1]
