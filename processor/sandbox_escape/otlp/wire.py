"""Accesses protobuf fields by offset, for nesting that the protobuf library rejects or would copy at each level."""

from collections.abc import Iterator

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_GROUP_WIRE_TYPES = (3, 4)
_SINGLE_BYTE_VARINTS = [bytes([number]) for number in range(128)]
_UINT64_MASK = (1 << 64) - 1

# Field number, wire type, and the start and end offsets of the value. A NamedTuple would slow iter_fields.
WireField = tuple[int, int, int, int]


class MalformedError(ValueError):
    """The input is not OTLP. The message gives the cause."""


def encode_varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _SINGLE_BYTE_VARINTS[number]
    number &= _UINT64_MASK
    encoded = bytearray()
    while number > 127:
        encoded.append((number & 127) | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def encode_tag(field_number: int, wire_type: int) -> bytes:
    return encode_varint((field_number << 3) | wire_type)


def encode_delimited_field(field_number: int, payload: bytes) -> bytes:
    return encode_tag(field_number, DELIMITED) + encode_varint(len(payload)) + payload


def read_varint(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    """Returns the varint at `offset`, and the offset after it."""
    number = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        number |= (byte & 127) << (7 * index)
        if byte < 128:
            return number & _UINT64_MASK, offset + index + 1
    raise MalformedError("a protobuf varint is truncated or too long")


def to_signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def iter_fields(data: bytes | memoryview, start: int, end: int, *, allow_groups: bool = False) -> Iterator[WireField]:
    """Yields each field of the message in `data[start:end]`.

    OTLP has no groups, but parsers skip them. With `allow_groups`, a group's start and end tags are empty fields.
    """
    while start < end:
        # Nearly every key and most lengths are one byte.
        if (key := data[start]) < 128:
            start += 1
        else:
            key, start = read_varint(data, start)
        wire_type = key & 7
        if wire_type == DELIMITED:
            if start < end and (size := data[start]) < 128:
                start += 1
            else:
                size, start = read_varint(data, start)
        elif wire_type == VARINT:
            size = read_varint(data, start)[1] - start
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
        elif allow_groups and wire_type in _GROUP_WIRE_TYPES:
            size = 0
        else:
            raise MalformedError(f"{wire_type} is not a protobuf wire type")
        if start + size > end:
            raise MalformedError("a protobuf field is truncated")
        yield key >> 3, wire_type, start, start + size
        start += size
