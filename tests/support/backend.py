"""A real OTLP server on loopback, for gRPC or HTTP, whose responses a test can script."""

import gzip
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from sandbox_escape.otlp.signals import Signal
from tests.support.polling import wait_until
from tests.support.spans import parse_spans


@dataclass
class ScriptedResponse:
    code: grpc.StatusCode = grpc.StatusCode.OK
    status: int = 200
    body: bytes = b""
    message: str = "scripted"
    trailers: tuple = ()
    headers: dict = field(default_factory=dict)


OK = ScriptedResponse()
UNAVAILABLE = ScriptedResponse(grpc.StatusCode.UNAVAILABLE, 503)
INVALID = ScriptedResponse(grpc.StatusCode.INVALID_ARGUMENT, 400)
TOO_LARGE = ScriptedResponse(grpc.StatusCode.RESOURCE_EXHAUSTED, 413, message="received message larger than max")
# Temporary backend errors that the payload does not cause.
TRANSIENT_ERRORS = {
    "rate limit": ScriptedResponse(
        grpc.StatusCode.RESOURCE_EXHAUSTED, 507, message="RATE_LIMITED: ingestion rate limit exceeded"
    ),
    "internal": ScriptedResponse(grpc.StatusCode.INTERNAL, 500),
    "unknown": ScriptedResponse(grpc.StatusCode.UNKNOWN, 408),
    "deadline": ScriptedResponse(grpc.StatusCode.DEADLINE_EXCEEDED, 504),
    "token": ScriptedResponse(grpc.StatusCode.UNAUTHENTICATED, 401),
    "forbidden": ScriptedResponse(grpc.StatusCode.PERMISSION_DENIED, 403),
    "proxy": ScriptedResponse(grpc.StatusCode.UNIMPLEMENTED, 404),
    "unavailable": UNAVAILABLE,
}


class Backend:
    def __init__(self, protocol="grpc", pki=None):
        self.protocol, self.pki, self.port = protocol, pki, 0
        self.responder = lambda payload: OK
        self.accepted_payloads = {signal: [] for signal in Signal}
        self.attempt_count, self.headers, self.paths = 0, {}, []
        self.stop = lambda: None

    @property
    def url(self):
        return f"{'https' if self.pki else 'http'}://127.0.0.1:{self.port}"

    @property
    def flags(self):
        return ["--export", self.url, "--export-protocol", self.protocol]

    def list_spans(self):
        return [span for payload in list(self.accepted_payloads[Signal.TRACES]) for span in parse_spans(payload)]

    def wait_for_spans(self, span_count):
        wait_until(lambda: len(self.list_spans()) >= span_count, f"{span_count} spans at the backend")
        return self.list_spans()

    def start(self):
        if self.protocol == "grpc":
            self._start_grpc()
        else:
            self._start_http()
        return self

    def _handle_request(self, signal, payload, headers):
        self.attempt_count += 1
        self.headers = {name.lower(): value for name, value in headers}
        response = self.responder(payload)
        if response.status == 200:
            self.accepted_payloads[signal].append(payload)
        return response

    def _start_grpc(self):
        def create_handler(signal):
            def handle_export(payload, context):
                response = self._handle_request(signal, payload, context.invocation_metadata())
                context.set_trailing_metadata(response.trailers)
                if response.status != 200:
                    context.abort(response.code, response.message)
                return response.body

            methods = {"Export": grpc.unary_unary_rpc_method_handler(handle_export)}
            return grpc.method_handlers_generic_handler(signal.grpc_service, methods)

        server = grpc.server(ThreadPoolExecutor(20), [create_handler(signal) for signal in Signal])
        address = f"127.0.0.1:{self.port}"
        if self.pki:
            key_pair = self.pki.key.read_bytes(), self.pki.cert.read_bytes()
            credentials = grpc.ssl_server_credentials([key_pair], self.pki.ca.read_bytes(), require_client_auth=True)
            self.port = server.add_secure_port(address, credentials)
        else:
            self.port = server.add_insecure_port(address)
        server.start()
        self.stop = lambda: server.stop(0).wait()

    def _start_http(self):
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                content_length = int(self.headers["Content-Length"])
                body = self.rfile.read(content_length)
                if len(body) < content_length:
                    return
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                backend.paths.append(self.path)
                signal = next(
                    (candidate for candidate in Signal if self.path.endswith(candidate.http_path)), Signal.TRACES
                )
                response = backend._handle_request(signal, body, self.headers.items())
                response_body = response.body if response.status == 200 else response.message.encode()
                with suppress(OSError):
                    self.send_response(response.status)
                    for name, value in {"Content-Length": len(response_body), **response.headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(response_body)

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 64
        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self.pki:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.pki.ca)
            context.load_cert_chain(self.pki.cert, self.pki.key)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        self.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.stop = lambda: (server.shutdown(), server.server_close())


def list_posted_messages(webhook):
    return [json.loads(body) for body in list(webhook.accepted_payloads[Signal.TRACES])]
