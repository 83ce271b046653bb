"""Decompresses a request body with a limit on the size of the output."""

import sys
import zlib
from collections.abc import Callable
from typing import Protocol

from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.status import RefusalReason, RefusedError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["DECOMPRESSOR_FACTORIES", "DecompressionLimitError", "create_too_large_error", "decompress_body", "zstd"]

# Each gzip member copies the unused remainder of its chunk, so small chunks keep a body of many members linear.
_CHUNK_BYTES = 16 << 10


class DecompressionLimitError(Exception):
    """The decompressed body exceeds the caller's `max_bytes`, but may still be within MAX_REQUEST_BYTES."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def _create_deflate_decompressor(first_bytes: bytes) -> _Decompressor:
    """`deflate` means the zlib format, but some clients omit the zlib header."""
    has_header = first_bytes[0] & 15 == 8 and int.from_bytes(first_bytes[:2]) % 31 == 0
    return zlib.decompressobj(15 if has_header else -15)


# By Content-Encoding. A factory receives the first two bytes of the compressed data.
DECOMPRESSOR_FACTORIES: dict[str, Callable[[bytes], _Decompressor]] = {
    "gzip": lambda _: zlib.decompressobj(31),
    "x-gzip": lambda _: zlib.decompressobj(31),
    "deflate": _create_deflate_decompressor,
    "zlib": _create_deflate_decompressor,
    "zstd": lambda _: zstd.ZstdDecompressor(),
}


def create_too_large_error() -> RefusedError:
    return RefusedError(RefusalReason.TOO_LARGE, f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")


def decompress_body(body: bytes, encoding: str, max_bytes: int = MAX_REQUEST_BYTES) -> bytes:
    output_chunks: list[bytes] = []
    remaining_bytes, offset = max_bytes, 0
    try:
        while offset < len(body):
            decompressor = DECOMPRESSOR_FACTORIES[encoding](body[offset : offset + 2])
            while not decompressor.eof:
                input_chunk = body[offset : offset + _CHUNK_BYTES]
                if not input_chunk:
                    raise RefusedError(RefusalReason.MALFORMED, f"the {encoding} body is cut off")
                output_chunks.append(decompressor.decompress(input_chunk, max_length=remaining_bytes + 1))
                remaining_bytes -= len(output_chunks[-1])
                if remaining_bytes < 0:
                    raise DecompressionLimitError if max_bytes < MAX_REQUEST_BYTES else create_too_large_error()
                offset += len(input_chunk) - len(decompressor.unused_data)
    except (zlib.error, zstd.ZstdError) as error:
        raise RefusedError(RefusalReason.MALFORMED, f"the body is not valid {encoding}: {error}") from None
    return b"".join(output_chunks)
