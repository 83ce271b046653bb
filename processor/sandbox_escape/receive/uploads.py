"""Bounds the memory used by HTTP request bodies while they are received."""

import asyncio

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from sandbox_escape.otlp.compression import create_too_large_error
from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.receive.request import READ_TIMEOUT_SECONDS

MAX_BUFFERED_BYTES = 2 * MAX_REQUEST_BYTES


class BodyReader:
    def __init__(self) -> None:
        self._buffered_bytes = 0
        self._buffers: dict[StreamReader, bytearray] = {}

    async def read_body(self, request: web.Request) -> bytes:
        if (request.content_length or 0) > MAX_REQUEST_BYTES:
            raise create_too_large_error()
        return await self._read_stream(request.content) if request.body_exists else b""

    async def _read_stream(self, stream: StreamReader) -> bytes:
        buffer = self._buffers[stream] = bytearray()
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                while (chunk := await stream.readany()) and stream in self._buffers:
                    buffer += chunk
                    self._buffered_bytes += len(chunk)
                    if len(buffer) > MAX_REQUEST_BYTES:
                        raise create_too_large_error()
                    self._enforce_memory_limit()
            if stream not in self._buffers:
                raise TimeoutError
            return bytes(buffer)
        except TimeoutError:
            raise RefusedError(
                RefusalReason.BUSY, "the request arrived too slowly, or among too many large ones"
            ) from None
        # aiohttp raises RuntimeError if the connection closed before the first read.
        except (HttpProcessingError, web.RequestPayloadError, ConnectionError, RuntimeError):
            raise RefusedError(RefusalReason.MALFORMED, "the body is truncated or badly chunked") from None
        finally:
            self._release_buffer(stream)

    def _enforce_memory_limit(self) -> None:
        """Aborts the largest unfinished uploads, so that large stalled uploads cannot starve the others."""
        while self._buffered_bytes > MAX_BUFFERED_BYTES and self._buffers:
            largest_stream = max(self._buffers, key=lambda stream: len(self._buffers[stream]))
            self._release_buffer(largest_stream)
            largest_stream.set_exception(TimeoutError())

    def _release_buffer(self, stream: StreamReader) -> None:
        buffer = self._buffers.pop(stream, bytearray())
        self._buffered_bytes -= len(buffer)
        buffer.clear()
