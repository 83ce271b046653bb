"""Sends one request to the backend, over gRPC or HTTP. Failures are returned as results, not raised."""

import asyncio
import gzip
import io
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp
import grpc

from sandbox_escape.export.target import ExportTarget, Protocol, Transport
from sandbox_escape.otlp import responses
from sandbox_escape.otlp.responses import ExportOutcome, ExportResult
from sandbox_escape.otlp.signals import Signal

_MAX_RESPONSE_BYTES = 4 << 20  # The same as gRPC's default limit.
_CHANNEL_OPTIONS = (
    # By default gRPC waits up to two minutes before it reconnects to a recovered backend.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1500),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    # An inherited `http_proxy` would divert even a loopback address.
    ("grpc.enable_http_proxy", 0),
    # The forwarder retries. For its own retries, gRPC would keep a second copy of each request.
    ("grpc.enable_retries", 0),
    # A new channel must open a new connection.
    ("grpc.use_local_subchannel_pool", 1),
)
# By a substring of the error that a client library reports when the backend uses another protocol.
_PROTOCOL_MISMATCH_HINTS = {
    "http1.x server": "the backend speaks HTTP, not gRPC; use its gRPC port, or the protocol http/protobuf",
    "SETTINGS frame": "the backend speaks HTTP, not gRPC; use its gRPC port, or the protocol http/protobuf",
    "Expected HTTP/": "the backend may speak gRPC, not HTTP; use its HTTP port, or the protocol grpc",
    "WRONG_VERSION_NUMBER": "the backend does not speak TLS; use http://",
    "RECORD_LAYER_FAILURE": "the backend does not speak TLS; use http://",
}


def open_transport(target: ExportTarget, signal: Signal) -> Transport:
    return GrpcTransport(target, signal) if target.protocol is Protocol.GRPC else HttpTransport(target)


class GrpcTransport:
    def __init__(self, target: ExportTarget, signal: Signal) -> None:
        self._target = target
        self._method = f"/{signal.grpc_service}/Export"
        self._metadata = tuple((name.lower(), value) for name, value in target.headers.items())
        self._credentials = None
        if target.url.scheme == "https":
            key_and_cert = [path.read_bytes() if path else None for path in (target.key, target.cert)]
            self._credentials = grpc.ssl_channel_credentials(target.load_trusted_roots(), *key_and_cert)
        self._call_counts: Counter[grpc.aio.Channel] = Counter()  # In flight, on current and earlier channels.
        self._open_channel()

    def _open_channel(self) -> None:
        address = f"{self._target.url.host_subcomponent}:{self._target.url.port}"
        compression = grpc.Compression.Gzip if self._target.use_gzip else None
        if self._credentials:
            self._channel = grpc.aio.secure_channel(address, self._credentials, _CHANNEL_OPTIONS, compression)
        else:
            self._channel = grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS, compression)
        self._export_rpc: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(self._method)

    async def send_payload(self, payload: bytes) -> ExportResult:
        return self._target.sanitize_result(_add_mismatch_hint(await self._call_export(payload)))

    async def _call_export(self, payload: bytes) -> ExportResult:
        channel = self._channel
        self._call_counts[channel] += 1
        try:
            return responses.parse_success_response(
                await self._export_rpc(payload, timeout=self._target.timeout, metadata=self._metadata)
            )
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED and channel is self._channel:
                # The peer may be gone without having closed the connection, which TCP takes minutes to detect.
                self._open_channel()
            trailers = {key: value for key, value in error.trailing_metadata() or () if isinstance(value, bytes)}
            return responses.parse_grpc_failure(error.code().name, error.details() or "", trailers)
        finally:
            self._call_counts[channel] -= 1
            # Closing a channel cancels its calls, so the last call on a replaced channel closes it.
            if channel is not self._channel and not self._call_counts[channel]:
                del self._call_counts[channel]
                await channel.close()

    async def close(self) -> None:
        await self._channel.close()


class HttpTransport:
    def __init__(self, target: ExportTarget) -> None:
        self._target = target
        headers = {**target.headers, "Content-Type": "application/x-protobuf"}
        if target.use_gzip:
            headers["Content-Encoding"] = "gzip"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=target.create_ssl_context() if target.url.scheme == "https" else True, ttl_dns_cache=2
            ),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=target.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def send_payload(self, payload: bytes) -> ExportResult:
        if self._target.use_gzip:
            payload = await asyncio.to_thread(gzip.compress, payload, 1)
        result = await self._post_payload(payload)
        return self._target.sanitize_result(_add_mismatch_hint(result))

    async def _post_payload(self, payload: bytes) -> ExportResult:
        try:
            # A redirect would send the configured headers to another host.
            request = self._session.post(self._target.url, data=io.BytesIO(payload), allow_redirects=False)
            async with request as response:
                try:
                    body = await response.content.readexactly(_MAX_RESPONSE_BYTES)
                except asyncio.IncompleteReadError as read_error:
                    body = read_error.partial
        except (aiohttp.ClientError, OSError) as error:
            return ExportResult(ExportOutcome.RETRY, str(error) or type(error).__name__)
        if 200 <= response.status < 300:
            return responses.parse_success_response(body, response.content_type)
        return responses.parse_http_failure(
            response.status, body, _parse_retry_after(response.headers.get("Retry-After", ""))
        )

    async def close(self) -> None:
        await self._session.close()


def _add_mismatch_hint(result: ExportResult) -> ExportResult:
    hint = next((hint for marker, hint in _PROTOCOL_MISMATCH_HINTS.items() if marker in result.message), None)
    return replace(result, message=f"{hint} ({result.message})") if hint else result


def _parse_retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return float(int(header))
    with suppress(ValueError, OverflowError):
        retry_time = parsedate_to_datetime(header)
        return (retry_time.replace(tzinfo=retry_time.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return None
