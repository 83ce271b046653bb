"""Detects a sender that uses the wrong protocol on an HTTP port. The sender's own error rarely gives the cause."""

import asyncio
import ssl
from collections.abc import Callable

WarningCallback = Callable[[str], None]

_WARNINGS_BY_PREFIX = {
    b"PRI * HTTP/2": "gRPC reached the HTTP port; send to --grpc-listen, or set the sender's protocol to http/protobuf",
    b"\x16\x03": "TLS reached the plain HTTP port; use http:// in the sender's endpoint, or set --tls-cert",
}
_PLAIN_TEXT_WARNING = "plain text reached the TLS port; use https:// in the sender's endpoint"
_PLAIN_TEXT_REASONS = ("HTTP_REQUEST", "WRONG_VERSION_NUMBER")


class ProtocolSniffer(asyncio.Protocol):
    """Inspects the first bytes of a connection, and then hands the transport over to `handler`."""

    def __init__(self, handler: asyncio.Protocol, warn: WarningCallback) -> None:
        self._handler = handler
        self._warn = warn

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._handler.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        for prefix, warning in _WARNINGS_BY_PREFIX.items():
            if data.startswith(prefix):
                self._warn(warning)
        self._transport.set_protocol(self._handler)
        self._handler.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._handler.connection_lost(error)


def monitor_handshakes(context: ssl.SSLContext, warn: WarningCallback) -> None:
    """Calls `warn` if plain text reaches the TLS port. asyncio silently closes a connection whose handshake fails."""

    class MonitoredSslObject(ssl.SSLObject):
        def do_handshake(self) -> None:
            try:
                super().do_handshake()
            except ssl.SSLError as error:
                if error.reason in _PLAIN_TEXT_REASONS:
                    warn(_PLAIN_TEXT_WARNING)
                raise

    context.sslobject_class = MonitoredSslObject
