"""Decompresses saved telemetry, detects its format, and reads protobuf from it one request at a time."""

import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import re2

from sandbox_escape.otlp.compression import zstd
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import (
    DELIMITED,
    FIXED32,
    FIXED64,
    VARINT,
    MalformedError,
    WireField,
    iter_fields,
    read_varint,
)
from sandbox_escape.unicode import detect_encoding

MAX_RECORD_BYTES = 256 << 20

_PREFIX_BYTES = 4096  # Read ahead to detect the format.
_MAX_LAYERS = 4
_OPENERS_BY_MAGIC: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ\0": lzma.open,
}
# Protobuf can also start with a newline and a brace, so the bytes after the brace are matched too.
_JSON_START = re2.compile(rb'\x1e?\s*(?:\[\s*\]|\[?\s*\{\s*(?:"[\w$@]|\}|$)|$)')
_SCOPES_TAGS = (b"\x12", b"\xc2\x3e")

# Pairs of field number and wire type that occur in the items of only one signal.
_SIGNAL_BY_FIELD = {
    **dict.fromkeys([(6, VARINT), (7, FIXED64), (8, FIXED64)], Signal.TRACES),
    **dict.fromkeys([(1, FIXED64), (2, VARINT), (6, DELIMITED), (8, FIXED32), (11, FIXED64)], Signal.LOGS),
    (7, DELIMITED): Signal.METRICS,
}
_TRACE_ID_SIZES = (0, 16)
_MAX_INSPECTED_FIELDS = 1000


class _PrefixedStream(io.RawIOBase):
    """Returns `prefix` and then the output of `read`. This restores consumed bytes, since a pipe cannot seek."""

    def __init__(self, prefix: bytes, read: Callable[[int], bytes]) -> None:
        self._pending, self._read = prefix, read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._read(len(buffer))
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        return size


@contextmanager
def translate_decompression_errors() -> Iterator[None]:
    """Converts decompression errors to MalformedError. Use it around all reads of a decompressed stream."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
        raise MalformedError(f"the compressed data is corrupt or truncated ({error})") from None


def decompress_stream(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedIOBase]:
    """Returns a prefix of the content and a stream of all of it, decompressed and any text in plain UTF-8."""
    for _ in range(_MAX_LAYERS):
        prefix = stream.read(_PREFIX_BYTES)
        stream = io.BufferedReader(_PrefixedStream(prefix, stream.read), 1 << 16)
        if opener := next((opener for magic, opener in _OPENERS_BY_MAGIC.items() if prefix.startswith(magic)), None):
            stream = opener(stream)
        elif (encoding := detect_encoding(prefix)) != "utf-8":
            stream = _transcode_to_utf8(stream, encoding)
        else:
            return prefix, stream
    raise MalformedError(f"the data has more than {_MAX_LAYERS - 1} layers of compression or encoding")


def _transcode_to_utf8(stream: Any, encoding: str) -> io.BufferedIOBase:
    text_stream = io.TextIOWrapper(stream, encoding, "replace", newline="")
    return io.BufferedReader(_PrefixedStream(b"", lambda size: text_stream.read(size).encode()))


def is_json(prefix: bytes) -> bool:
    """A blank file counts as JSON."""
    return bool(_JSON_START.match(prefix))


def is_protobuf(prefix: bytes) -> bool:
    """A request starts with a resource group, which starts with its resource or its scopes."""
    with suppress(MalformedError):
        if prefix.startswith(b"\n") and any(byte < 9 or 13 < byte < 27 for byte in prefix):
            group_size, group_start = read_varint(prefix, 1)
            return not group_size or prefix.startswith((b"\n", b"\x1a", *_SCOPES_TAGS), group_start)
    return False


def is_length_prefixed(prefix: bytes) -> bool:
    """The Collector's file exporter writes a big-endian length before each request that is protobuf or compressed."""
    return int.from_bytes(prefix[:4]) <= MAX_RECORD_BYTES and prefix.startswith((b"\n", b'{"', *_OPENERS_BY_MAGIC), 4)


def read_resource_groups(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Yields one request per resource, since concatenated requests have no delimiter and parse as one request."""
    while header := stream.read(2):
        while header[-1] > 127 and len(header) < 11:
            header += _read_exact_bytes(stream, 1)
        if header[0] != 0x0A:
            raise MalformedError("not OTLP protobuf: expected a resource's spans or log records")
        yield header + _read_exact_bytes(stream, check_record_size(read_varint(header, 1)[0]))


def read_length_prefixed_records(stream: io.BufferedIOBase) -> Iterator[bytes]:
    while header := stream.read(4):
        yield _read_exact_bytes(stream, check_record_size(int.from_bytes(header)))


def detect_signal(payload: bytes) -> Signal:
    """All signals have the same envelope, so the signal is inferred from the fields of the items."""
    default_signal = Signal.TRACES
    with suppress(MalformedError):
        item_fields = islice(_iter_item_fields(payload, 0, len(payload)), _MAX_INSPECTED_FIELDS)
        for field_number, wire_type, start, end in item_fields:
            if (field_number, wire_type) in _SIGNAL_BY_FIELD:
                return _SIGNAL_BY_FIELD[field_number, wire_type]
            if (field_number, wire_type) == (1, DELIMITED) and end - start not in _TRACE_ID_SIZES:
                default_signal = Signal.METRICS  # Field 1 is the name of a metric, or the trace id of a span.
    return default_signal


def _iter_item_fields(
    data: bytes, start: int, end: int, field_path: tuple[int, ...] = (1, 2, 2)
) -> Iterator[WireField]:
    for field in islice(iter_fields(data, start, end), _MAX_INSPECTED_FIELDS):
        field_number, wire_type, value_start, value_end = field
        if not field_path:
            yield field
        elif field_number == field_path[0] and wire_type == DELIMITED:
            yield from _iter_item_fields(data, value_start, value_end, field_path[1:])


def _read_exact_bytes(stream: io.BufferedIOBase, byte_count: int) -> bytes:
    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise MalformedError(f"not OTLP, or truncated protobuf: expected {byte_count} bytes, got {len(data)}")
    return data


def check_record_size(size: int) -> int:
    """Returns `size`. Raises MalformedError if it exceeds MAX_RECORD_BYTES."""
    if size > MAX_RECORD_BYTES:
        raise MalformedError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
    return size
