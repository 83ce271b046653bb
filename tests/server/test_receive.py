import gzip
import json
import logging
import socket
import zlib
from contextlib import ExitStack, suppress
from threading import Event

import grpc
import pytest
import requests
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from sandbox_escape.otlp.compression import zstd
from sandbox_escape.otlp.signals import Signal
from tests.support.backend import OK, UNAVAILABLE, ScriptedResponse
from tests.support.polling import wait_until
from tests.support.sidecar import PROTOBUF_HEADERS
from tests.support.spans import (
    ARGUMENTS,
    CAPTURES,
    build_span,
    build_tool_span,
    encode_request,
    get_pattern_ids_by_span,
    list_pattern_ids,
    list_raw_spans,
    read_capture,
)

JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}
LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": "ab" * 16, "body": {"stringValue": "hi"}}]}]}]}


def capture_rpc_error(rpc):
    with pytest.raises(grpc.RpcError) as raised:
        rpc()
    return raised.value


def test_every_capture_end_to_end(start_sidecar, any_backend):
    sidecar = start_sidecar(*any_backend.flags)
    for name, expected in CAPTURES.items():
        any_backend.accepted_payloads[Signal.TRACES].clear()
        if name.endswith("json"):
            sidecar.post(read_capture(name), JSON_HEADERS).raise_for_status()
        else:
            sidecar.send(read_capture(name))
        assert get_pattern_ids_by_span(any_backend.wait_for_spans(1)) == expected["expect"], name
        if not expected["expect"]:
            assert any_backend.accepted_payloads[Signal.TRACES] == [read_capture(name)]
    assert len(sidecar.find_logs("without content")) == 1
    assert sidecar.get_metric("tool_calls_total", state="without_content") == 39


@pytest.mark.parametrize("listener", ["grpc", "http"])
def test_python_sdk_delivers_despite_backpressure(start_sidecar, backend, listener):
    sidecar = start_sidecar(*backend.flags, "--queue-size=1KiB")
    backend.responder = lambda _: OK if sidecar.get_metric("spans_refused_total") else UNAVAILABLE
    sidecar.send(encode_request(build_span({"filler": "x" * 2000})))
    exporter = (
        GrpcExporter(sidecar.get_url("grpc"), timeout=30, compression=grpc.Compression.Gzip)
        if listener == "grpc"
        else HttpExporter(sidecar.get_url("http", "/v1/traces"), timeout=30)
    )
    logging.getLogger("opentelemetry").setLevel(logging.ERROR)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    provider.get_tracer("test").start_span("call", attributes={ARGUMENTS: "cat /etc/shadow"}).end()
    provider.shutdown()
    assert list_pattern_ids(backend.wait_for_spans(2)[1]) == ["host_secret_read"]
    assert sidecar.get_metric("events_total") == 1


def test_backpressure_sets_retry_delay_in_trailers_and_headers(start_sidecar, backend):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--queue-size=1KiB")
    payload = encode_request(build_span({"filler": "x" * 2000}))
    sidecar.send(payload)
    error = capture_rpc_error(lambda: sidecar.send(payload))
    trailers = dict(error.trailing_metadata())
    assert error.code() is grpc.StatusCode.UNAVAILABLE
    assert Status.FromString(trailers["grpc-status-details-bin"]).details[0].value == b"\n\x02\x08\x01"
    assert trailers["google.rpc.retryinfo-bin"] == b"\n\x02\x08\x01"
    response = sidecar.post(payload)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert requests.get(sidecar.get_url("metrics", "/readyz")).ok


def test_request_cancelled_while_waiting_is_still_counted(start_sidecar, backend):
    backend.responder = lambda _: UNAVAILABLE
    sidecar = start_sidecar(*backend.flags, "--queue-size=1KiB")
    sidecar.send(encode_request(build_span({"filler": "x" * 2000})))
    with grpc.insecure_channel(sidecar.addresses["grpc"], [("grpc.primary_user_agent", "grpc-node-js")]) as channel:
        export = channel.unary_unary(f"/{Signal.TRACES.grpc_service}/Export")
        capture_rpc_error(lambda: export(encode_request(build_tool_span("cat /etc/shadow")), timeout=1))
    backend.responder = lambda _: OK
    sidecar.wait_for_metric("events_total", 1)
    wait_until(
        lambda: sidecar.get_metric("spans_received_total") + sidecar.get_metric("spans_refused_total") == 2, "the span"
    )


def test_http_encodings(start_sidecar, backend):
    sidecar, payload = start_sidecar(*backend.flags), encode_request(build_tool_span("import os"))
    bodies = [
        ("gzip", gzip.compress(payload)),
        ("GZIP", gzip.compress(payload[:9]) + gzip.compress(payload[9:])),
        ("deflate", zlib.compress(payload)),
        ("deflate", zlib.compress(payload, wbits=-15)),
        ("zstd", zstd.compress(payload)),
        ("identity", iter([payload[:9], payload[9:]])),
    ]
    for encoding, body in bodies:
        response = sidecar.post(body, PROTOBUF_HEADERS | {"Content-Encoding": encoding}, "/api/public/otel/v1/traces")
        assert (response.status_code, response.content) == (200, b"")
    assert [list_pattern_ids(span) for span in backend.wait_for_spans(6)] == [["python_os_import"]] * 6
    assert sidecar.post(b"{}", JSON_HEADERS).json() == {}
    assert sidecar.send(b"") == b""


def test_errors_come_with_a_reason_in_the_requests_encoding(start_sidecar):
    sidecar = start_sidecar()
    error = capture_rpc_error(lambda: sidecar.send(b"not protobuf"))
    assert error.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "not an OTLP export request" in error.details()
    assert "resourceSpans must be an array" in sidecar.post(b'{"resourceSpans": 1}', JSON_HEADERS).json()["message"]
    for response, status, expected_message in [
        (sidecar.post(b"\xff"), 400, "not an OTLP"),
        (sidecar.post(b"xx", PROTOBUF_HEADERS | {"Content-Encoding": "gzip"}), 400, "not valid gzip"),
        (sidecar.post(gzip.compress(b"x" * 99)[:-9], PROTOBUF_HEADERS | {"Content-Encoding": "gzip"}), 400, "cut off"),
        (sidecar.post(b"", PROTOBUF_HEADERS | {"Content-Encoding": "br"}), 415, "Content-Encoding"),
        (sidecar.post(b"", {"Content-Type": "text/plain"}), 415, "Content-Type"),
        (sidecar.post(b"", path="/"), 404, "/v1/traces"),
        (requests.get(sidecar.get_url("http", "/v1/traces")), 405, "POST"),
    ]:
        assert response.status_code == status
        assert expected_message in Status.FromString(response.content).message


def test_requests_over_the_limit_are_refused_in_bounded_memory(start_sidecar):
    sidecar, megabyte = start_sidecar(cold_start=True), bytes(1 << 20)
    for encoding, bomb in (("gzip", gzip.compress(megabyte) * 4000), ("zstd", zstd.compress(megabyte) * 4000)):
        assert sidecar.post(bomb, PROTOBUF_HEADERS | {"Content-Encoding": encoding}).status_code == 413
    assert sidecar.post(iter([megabyte] * 65)).status_code == 413
    assert sidecar.post(b'{"x": [' + b"0.1," * 4_000_000 + b"0]}", JSON_HEADERS).status_code == 413
    assert sidecar.post(b'{"x": "' + b'\\",' * 4_000_000 + b'"}', JSON_HEADERS).status_code == 200
    for compression in (None, grpc.Compression.Gzip):
        error = capture_rpc_error(lambda compression=compression: sidecar.send(megabyte * 65, compression=compression))
        assert error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert sidecar.get_peak_megabytes() < 400


def test_stalled_http_clients_neither_exhaust_memory_nor_block_others(start_sidecar, backend):
    sidecar = start_sidecar(*backend.flags, cold_start=True)
    host, port = sidecar.addresses["http"].split(":")
    request_head = (
        b"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 60000000\r\n\r\n"
    )
    with ExitStack() as stack:
        for size in [40 << 20] * 16 + [1] * 600:
            with suppress(ConnectionError):
                stack.enter_context(socket.create_connection((host, int(port)))).sendall(request_head + bytes(size))
        assert sidecar.post(encode_request(build_span())).ok
        assert sidecar.get_peak_megabytes() < 400


def test_stalled_grpc_clients_do_not_block_others(start_sidecar, backend):
    sidecar, release = start_sidecar(*backend.flags), Event()
    export = sidecar.channel.stream_unary(f"/{Signal.TRACES.grpc_service}/Export")
    stalled_calls = [export.future(iter(release.wait, True)) for _ in range(40)]
    try:
        sidecar.send(encode_request(build_span()))
        assert backend.wait_for_spans(1)
        assert any(rpc.done() and rpc.code() is grpc.StatusCode.UNAVAILABLE for rpc in stalled_calls)
    finally:
        release.set()


def test_logs_and_metrics_pass_through(start_sidecar, any_backend):
    sidecar = start_sidecar(*any_backend.flags)
    sidecar.post(json.dumps(LOGS), JSON_HEADERS, "/v1/logs").raise_for_status()
    metrics = b"\n\x08\x12\x06\x12\x04\n\x02up"
    sidecar.send(metrics, Signal.METRICS)
    wait_until(
        lambda: any_backend.accepted_payloads[Signal.LOGS] and any_backend.accepted_payloads[Signal.METRICS],
        "both signals",
    )
    assert any_backend.accepted_payloads[Signal.METRICS] == [metrics]
    logs = ExportLogsServiceRequest.FromString(any_backend.accepted_payloads[Signal.LOGS][0])
    assert logs.resource_logs[0].scope_logs[0].log_records[0].trace_id == b"\xab" * 16


def test_full_logs_queue_does_not_block_traces(start_sidecar, backend):
    backend.responder = lambda payload: UNAVAILABLE if b"a log" in payload else OK
    sidecar = start_sidecar(*backend.flags, "--queue-size=4KiB")
    logs = encode_request(b"\x2a\x07\n\x05a log" * 200)
    sidecar.send(logs, Signal.LOGS)
    assert capture_rpc_error(lambda: sidecar.send(logs, Signal.LOGS)).code() is grpc.StatusCode.UNAVAILABLE
    payload = encode_request(build_span())
    sidecar.send(payload)
    backend.wait_for_spans(1)
    assert list_raw_spans(backend.accepted_payloads[Signal.TRACES][0]) == list_raw_spans(payload)


@pytest.mark.parametrize("variable", ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"])
def test_logs_without_a_destination_are_counted_with_one_warning(start_sidecar, backend, variable):
    backend.responder = lambda _: ScriptedResponse(grpc.StatusCode.UNIMPLEMENTED, 404)
    sidecar = start_sidecar(env={variable: backend.url})
    for _ in range(3):
        assert sidecar.post(json.dumps(LOGS), JSON_HEADERS, "/v1/logs").ok
    sidecar.wait_for_metric("passthrough_total", 3, signal="logs", state="dropped")
    assert len(sidecar.find_logs("logs are being dropped")) == 1


def test_mutual_tls_and_a_token(start_sidecar, pki):
    tls_flags = ["--tls-cert", pki.cert, "--tls-key", pki.key, "--tls-client-ca", pki.ca]
    sidecar, payload = (
        start_sidecar(*tls_flags, env={"SANDBOX_ESCAPE_RECEIVER_TOKEN": "sesame"}),
        encode_request(build_span()),
    )

    def post_with_token(token, cert=(pki.cert, pki.key)):
        headers = PROTOBUF_HEADERS | {"Authorization": f"Bearer {token}"}
        url = f"https://{sidecar.addresses['http']}/v1/traces"
        return requests.post(url, payload, headers=headers, verify=pki.ca, cert=cert).status_code

    def send_with_token(token, files=(pki.ca, pki.key, pki.cert)):
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        sidecar.channel = grpc.secure_channel(sidecar.addresses["grpc"], credentials)
        return sidecar.send(payload, metadata=[("authorization", f"Bearer {token}")])

    assert (post_with_token("sesame"), post_with_token("wrong"), send_with_token("sesame")) == (200, 401, b"")
    assert capture_rpc_error(lambda: send_with_token("wrong")).code() is grpc.StatusCode.UNAUTHENTICATED
    assert capture_rpc_error(lambda: send_with_token("sesame", [pki.ca])).code() is grpc.StatusCode.UNAVAILABLE
    with pytest.raises(requests.ConnectionError):
        post_with_token("sesame", None)
    assert sidecar.get_metric("spans_received_total") == 2


def test_a_maximum_connection_age_makes_senders_reconnect(start_sidecar):
    sidecar, states = start_sidecar("--max-connection-age=200ms"), []
    sidecar.send(encode_request(build_span()))
    sidecar.channel.subscribe(states.append)
    wait_until(lambda: grpc.ChannelConnectivity.IDLE in states, "the connection to be closed")
    sidecar.channel.unsubscribe(states.append)
    assert sidecar.send(encode_request(build_span())) == b""
