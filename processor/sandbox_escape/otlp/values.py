"""Converts OTLP's AnyValue to and from Python values."""

import struct
from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

from sandbox_escape.otlp.view_pb2 import Outline
from sandbox_escape.otlp.wire import (
    DELIMITED,
    FIXED64,
    VARINT,
    MalformedError,
    WireField,
    encode_delimited_field,
    encode_tag,
    encode_varint,
    iter_fields,
    read_varint,
    to_signed,
)

STRING, BOOL, INT, DOUBLE, ARRAY, MAP, BYTES = range(1, 8)  # The field numbers of AnyValue.
SMALL_VALUE_BYTES = 256  # A value up to this size is cheap to decode fully, whatever its structure.

_SCALAR_DECODERS: dict[tuple[int, int], Callable[[bytes], object]] = {
    (STRING, DELIMITED): bytes,
    (BYTES, DELIMITED): bytes,
    (BOOL, VARINT): lambda payload: read_varint(payload, 0)[0] != 0,
    (INT, VARINT): lambda payload: to_signed(read_varint(payload, 0)[0]),
    (DOUBLE, FIXED64): lambda payload: struct.unpack("<d", payload)[0],
}

_ByteRange = tuple[int, int]
# The byte range of a value that is not yet decoded, and the list and the index where its result is stored.
_PendingValue = tuple[_ByteRange, list[object], int]


def write_value(value: bytes | str | bool | int) -> bytes:
    if isinstance(value, int):
        return encode_tag(BOOL if isinstance(value, bool) else INT, VARINT) + encode_varint(value)
    return encode_delimited_field(STRING, value if isinstance(value, bytes) else value.encode(errors="replace"))


class TooManyValuesError(Exception):
    pass


def read_string(data: bytes) -> bytes | None:
    """Returns the string if `data` is exactly one string field, as nearly all values are. Otherwise returns None."""
    size = len(data)
    if size < 2 or data[0] != 0x0A:
        return None
    # Fast paths for a length of one byte and of two bytes.
    if data[1] == size - 2 < 128:
        return data[2:]
    if size > 2 and data[1] - 128 + (data[2] << 7) == size - 3 and data[2] < 128 <= data[1]:
        return data[3:]
    length, start = read_varint(data, 1)
    return data[start:] if start + length == size else None


def read_text(data: bytes) -> bytes:
    """Returns the value if it is a string, and empty bytes otherwise."""
    try:
        text = read_string(data)
        if text is None and len(data) <= SMALL_VALUE_BYTES:
            value = read_value(data)
            return value if isinstance(value, bytes) else b""
    except MalformedError:
        return b""
    return text or b""


def read_outline(data: bytes) -> bytes:
    """Returns all strings and keys, formatted as an unescaped tuple repr. The elements of one array are adjacent."""
    try:
        pending = [Outline.FromString(data)]
    except DecodeError:
        # The value is nested too deeply. A string follows a newline (its tag) and its length byte, which must not
        # become part of its first word.
        return data + _strip_length_bytes(data)
    texts: list[bytes] = []
    for outline in pending:
        pairs = outline.map.members
        for strings in (outline.strings, outline.blobs, pairs.keys):
            texts += (b'","'.join(strings[start : start + 4096]) for start in range(0, len(strings), 4096))
        if outline.HasField("array"):
            pending.append(outline.array.members)
        if pairs.HasField("value"):
            pending.append(pairs.value)
    return b'("%b",)' % b'","'.join(texts)


def _strip_length_bytes(data: bytes) -> bytes:
    chunks = (data[start : start + 65536] for start in range(0, len(data), 65536 - 256))
    return b"".join(b"\n".join([line[1:] for line in chunk.split(b"\n")]) for chunk in chunks)


def read_value(data: bytes, can_continue: Callable[[], bool] = lambda: True) -> object:
    """Decodes text as bytes, an array as a list, and a map as a tuple of pairs, in linear time at any depth.

    Calls `can_continue` for each field, and raises TooManyValuesError if it returns False.
    """
    if (text := read_string(data)) is not None:
        return text

    def iter_budgeted_fields(start: int, end: int) -> Iterator[WireField]:
        for field in iter_fields(data, start, end):
            if not can_continue():
                raise TooManyValuesError
            yield field

    def find_field_ranges(start: int, end: int, expected_number: int) -> list[_ByteRange]:
        return [
            (value_start, value_end)
            for field_number, wire_type, value_start, value_end in iter_budgeted_fields(start, end)
            if field_number == expected_number and wire_type == DELIMITED
        ]

    root: list[object] = [None]
    pending: list[_PendingValue] = [((0, len(data)), root, 0)]
    while pending:
        byte_range, parent, parent_index = pending.pop()
        variants: list[object] = []
        for field_number, wire_type, start, end in iter_budgeted_fields(*byte_range):
            if (field_number, wire_type) in _SCALAR_DECODERS:
                variants.append(_SCALAR_DECODERS[field_number, wire_type](data[start:end]))
            elif (field_number, wire_type) == (ARRAY, DELIMITED):
                element_ranges = find_field_ranges(start, end, 1)
                elements: list[object] = [None] * len(element_ranges)
                pending += [(element_range, elements, index) for index, element_range in enumerate(element_ranges)]
                variants.append(elements)
            elif (field_number, wire_type) == (MAP, DELIMITED):
                pairs: list[list[object]] = []
                for pair_range in find_field_ranges(start, end, 1):
                    key_ranges = find_field_ranges(*pair_range, 1)
                    key_start, key_end = key_ranges[-1] if key_ranges else (0, 0)
                    key = data[key_start:key_end]
                    for value_range in find_field_ranges(*pair_range, 2) or [(0, 0)]:
                        pairs.append([key, None])
                        pending.append((value_range, pairs[-1], 1))
                variants.append(tuple(pairs))
        # A sender may set several variants of the oneof. Parsers differ on which one applies, so all are returned.
        parent[parent_index] = variants[0] if len(variants) == 1 else (variants or None)
    return root[0]
