"""The OTLP/gRPC receiver."""

from functools import partial
from typing import Any

import grpc

from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.receive.access import AccessConfig, Address, ListenError, TlsConfig
from sandbox_escape.receive.request import IncomingRequest, RequestHandler
from sandbox_escape.receive.slots import ReadSlots

# The JavaScript exporter never retries, so its request waits for queue capacity for most of its 10 s timeout.
_JAVASCRIPT_QUEUE_TIMEOUT_SECONDS = 8
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second server would share the port without an error.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_allowed_incoming_connections", 4096),
    # A fixed flow-control window for requests that wait for a slot. By default, gRPC buffers megabytes for each.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 512 << 10),
    ("grpc.http2.max_frame_size", 1 << 20),
    # Senders configured with keep-alive pings for a Collector must not be disconnected.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
)


class GrpcReceiver:
    def __init__(self, handler: RequestHandler, access: AccessConfig, max_connection_age: float | None = None) -> None:
        self._handler = handler
        self._access = access
        self._read_slots = ReadSlots()
        options = list(_SERVER_OPTIONS)
        if max_connection_age:
            options.append(("grpc.max_connection_age_ms", int(max_connection_age * 1000)))
        # Declared as streaming, which is the same on the wire, so that the handler controls when a message is read.
        rpc_handlers = [
            grpc.method_handlers_generic_handler(
                signal.grpc_service,
                {"Export": grpc.stream_unary_rpc_method_handler(partial(self._handle_export, signal))},
            )
            for signal in Signal
        ]
        self._server = grpc.aio.server(handlers=rpc_handlers, options=options)

    async def start(self, address: Address) -> Address:
        address.bind_socket().close()  # gRPC does not report why binding fails.
        try:
            if self._access.tls:
                port = self._server.add_secure_port(str(address), _load_credentials(self._access.tls))
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise ListenError(f"cannot listen on {address}") from None
        await self._server.start()
        return Address(address.host, port)

    async def stop(self, grace_seconds: float) -> None:
        await self._server.stop(grace_seconds)

    async def _handle_export(self, signal: Signal, _: object, context: Any) -> bytes:
        try:
            await self._receive_request(signal, context)
        except RefusedError as error:
            self._handler.record_refusal(error)
            code, details, trailers = _STATUS_CODES[error.reason.grpc_code], str(error), error.build_trailers()
        else:
            return b""
        # abort() sends the status as the only HEADERS frame, which is where the Java SDK reads it before it retries.
        # It raises an exception that gRPC keeps in a reference cycle. Outside the `except` block, that exception is
        # not chained to one that references the request body.
        await context.abort(code, details, trailers)
        return b""

    async def _receive_request(self, signal: Signal, context: Any) -> None:
        metadata = dict(context.invocation_metadata())
        self._access.check_authorization(metadata.get("authorization", ""))
        is_javascript_exporter = signal is Signal.TRACES and "grpc-node" in metadata.get("user-agent", "")
        async with self._read_slots:  # Held only during the read: the handler bounds the requests that wait for a scan.
            body = await self._read_slots.read_with_timeout(context.read)
        if not isinstance(body, bytes):
            # gRPC has already responded if the message was over the limit.
            raise RefusedError(RefusalReason.TOO_LARGE, "no message arrived within the size limit")
        queue_timeout = _JAVASCRIPT_QUEUE_TIMEOUT_SECONDS if is_javascript_exporter else 0
        await self._handler.accept_request(
            IncomingRequest(signal, body, sender=context.peer(), queue_timeout_seconds=queue_timeout)
        )


def _load_credentials(tls: TlsConfig) -> grpc.ServerCredentials:
    client_ca = tls.client_ca.read_bytes() if tls.client_ca else None
    key_pair = tls.key.read_bytes(), tls.cert.read_bytes()
    return grpc.ssl_server_credentials([key_pair], client_ca, require_client_auth=client_ca is not None)
