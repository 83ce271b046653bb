"""The client uses a different protocol from the one that the server expects."""

import socket
from contextlib import suppress

import grpc
import requests

from sandbox_escape.otlp.signals import Signal
from tests.support.backend import Backend
from tests.support.polling import wait_until
from tests.support.spans import build_span, encode_request

EXPORT_METHOD = f"/{Signal.TRACES.grpc_service}/Export"


def test_http_port_logs_each_wrong_protocol_once(start_sidecar, pki):
    plaintext_sidecar, tls_sidecar = start_sidecar(), start_sidecar("--tls-cert", pki.cert, "--tls-key", pki.key)
    for _ in range(2):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(plaintext_sidecar.addresses["http"], options) as channel, suppress(grpc.RpcError):
            channel.unary_unary(EXPORT_METHOD)(b"", timeout=30)
        for url in (f"https://{plaintext_sidecar.addresses['http']}", tls_sidecar.get_url("http")):
            with suppress(requests.ConnectionError):
                requests.post(url, timeout=30)
    assert plaintext_sidecar.post(encode_request(build_span())).ok
    plaintext_sidecar.stop()
    tls_sidecar.stop()
    assert len(plaintext_sidecar.find_logs("gRPC reached")) == len(plaintext_sidecar.find_logs("TLS reached")) == 1
    assert len(tls_sidecar.find_logs("plain text reached")) == 1


def test_backend_protocol_mismatch_is_logged(start_sidecar):
    peer = start_sidecar()
    sidecars = {
        "speaks HTTP, not gRPC": start_sidecar("--export", peer.get_url("http")),
        "may speak gRPC": start_sidecar("--export", peer.get_url("grpc", "/v1/traces")),
        "does not speak TLS": start_sidecar("--export", f"https://{peer.addresses['http']}"),
    }
    for advice, sidecar in sidecars.items():
        sidecar.send(encode_request(build_span()))
        assert advice in sidecar.wait_for_log("will be retried")[0]["detail"]


def test_an_endpoint_with_a_path_is_http(start_sidecar):
    backend = Backend("http/protobuf").start()
    sidecar = start_sidecar(
        "--metrics-push", f"{backend.url}/otel", env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"{backend.url}/otel"}
    )
    sidecar.send(encode_request(build_span()))
    wait_until(lambda: set(backend.paths) == {"/otel/v1/traces", "/otel/v1/metrics"}, lambda: backend.paths)
    backend.stop()


def test_grpc_error_is_a_single_headers_frame(start_sidecar):
    """Java's SDK retries only a status in that frame. Client libraries hide frames, so this uses raw HTTP/2."""
    headers_frame, data_frame, settings_frame, end_stream, end_headers = 1, 0, 4, 1, 4

    def encode_frame(frame_type, flags, body, stream=1):
        return len(body).to_bytes(3) + bytes([frame_type, flags]) + stream.to_bytes(4) + body

    fields = {":method": "POST", ":scheme": "http", ":path": EXPORT_METHOD, ":authority": "x"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    header_block = b"".join(
        b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in fields.items()
    )
    host, port = start_sidecar().addresses["grpc"].split(":")
    with socket.create_connection((host, int(port)), 30) as connection, connection.makefile("rb") as response_stream:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + encode_frame(settings_frame, 0, b"", 0))
        connection.sendall(
            encode_frame(headers_frame, end_headers, header_block)
            + encode_frame(data_frame, end_stream, b"\0\0\0\0\1\xff")
        )
        while (frame_header := response_stream.read(9))[3] != headers_frame:
            response_stream.read(int.from_bytes(frame_header[:3]))
        assert frame_header[4] & end_stream
