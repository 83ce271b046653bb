"""Serves an aiohttp application to a bounded number of connections."""

import asyncio
import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sandbox_escape.receive.access import Address, TlsConfig
from sandbox_escape.receive.protocol_mismatch import ProtocolSniffer, WarningCallback, monitor_handshakes

MAX_CONNECTIONS = 512


def _is_server_error(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each malformed request, which would let any sender flood the log."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, (HttpProcessingError, web.RequestPayloadError, ConnectionError))


_PROTOCOL_LOGGER = logging.getLogger("sandbox_escape.http")
_PROTOCOL_LOGGER.addFilter(_is_server_error)


class HttpListener:
    def __init__(
        self,
        app: web.Application,
        tls: TlsConfig | None = None,
        warn: WarningCallback = lambda _: None,
        max_connections: int = MAX_CONNECTIONS,
    ) -> None:
        self._max_connections = max_connections
        self._warn = warn
        self._ssl_context = tls.create_ssl_context() if tls else None
        if self._ssl_context:
            monitor_handshakes(self._ssl_context, warn)
        # auto_decompress is off because decompress_body enforces the size limit.
        self._runner = web.AppRunner(
            app, access_log=None, logger=_PROTOCOL_LOGGER, auto_decompress=False, max_headers=64, shutdown_timeout=1
        )
        self._server: asyncio.Server | None = None

    async def start(self, address: Address) -> Address:
        bound_socket = address.bind_socket()
        await self._runner.setup()
        self._server = await asyncio.get_running_loop().create_server(
            self._create_protocol, sock=bound_socket, ssl=self._ssl_context, backlog=MAX_CONNECTIONS
        )
        return Address(address.host, bound_socket.getsockname()[1])

    async def stop(self) -> None:
        if self._server:
            self._server.close()
            await self._runner.cleanup()

    def _create_protocol(self) -> asyncio.Protocol:
        """Closes the oldest connections at the limit: refusing new ones would let idle clients block the listener."""
        server = self._runner.server
        assert server
        for connection in server.connections[: -self._max_connections]:
            connection.force_close()
        return ProtocolSniffer(server(), self._warn)
