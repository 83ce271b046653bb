"""Converts protobuf scalars to and from their OTLP/JSON representation."""

import base64
import binascii
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from importlib import import_module
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import DELIMITED, FIXED32, FIXED64, VARINT, encode_varint, read_varint, to_signed
from sandbox_escape.unicode import encode_text

_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", "=\r\n")


@dataclass(frozen=True, slots=True)
class ScalarCodec:
    wire_type: int
    to_wire: Callable[[Any], bytes]  # Raises a ValueError whose message describes the expected value.
    to_json: Callable[[bytes], object]


def get_request_descriptor(signal: Signal) -> Descriptor:
    message_types = import_module(signal.service_module).DESCRIPTOR.message_types_by_name
    descriptor: Descriptor = next(
        message_type for name, message_type in message_types.items() if name.endswith("Request")
    )
    return descriptor


def is_repeated(field: Any) -> bool:
    # `is_repeated` was added in protobuf 6, and `label` was removed in 7.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def get_scalar_codec(field: FieldDescriptor) -> ScalarCodec:
    if field.name in _ID_SIZES:
        return ScalarCodec(DELIMITED, lambda value: _encode_id(value, _ID_SIZES[field.name]), bytes.hex)
    if field.enum_type is not None:
        numbers_by_name = {value.name: value.number for value in field.enum_type.values}
        return ScalarCodec(VARINT, lambda value: _encode_enum(value, numbers_by_name), _decode_signed)
    return _CODECS[field.type]


def _encode_string(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError("a string")
    return encode_text(value)


def _encode_bytes(value: object) -> bytes:
    try:
        digits = _encode_string(value).decode().translate(_TO_STANDARD_BASE64)
        padding = "=" * (-len(digits) % 4)
        return binascii.a2b_base64(digits + padding, strict_mode=True)
    except ValueError:
        raise ValueError("base64") from None


def _encode_id(value: object, id_size: int) -> bytes:
    try:
        # An id of this length is base64, which protobuf's own JSON printer writes instead of hex.
        is_base64 = isinstance(value, str) and len(value) == math.ceil(id_size / 3) * 4 and value.endswith("=")
        raw_id = _encode_bytes(value) if is_base64 else binascii.a2b_hex(_encode_string(value))
    except ValueError:
        raw_id = None
    if raw_id is None or len(raw_id) not in (0, id_size):
        raise ValueError(f"{id_size * 2} hex digits")
    return raw_id


def parse_integer(value: object, minimum: int, maximum: int) -> int:
    if type(value) is not int:
        try:
            if isinstance(value, str) and len(value) < 21 and value.isdecimal():
                value = int(value)
            elif isinstance(value, (str, Decimal)):
                number = Decimal(value)
                value = int(number) if minimum <= number <= maximum and number == number.to_integral_value() else None
        except InvalidOperation:
            value = None
    if type(value) is not int or not minimum <= value <= maximum:
        raise ValueError(f"a whole number from {minimum} to {maximum}")
    return value


def _parse_int32(value: object) -> int:
    return parse_integer(value, -(1 << 31), (1 << 31) - 1)


def _encode_enum(value: object, numbers_by_name: dict[str, int]) -> bytes:
    if isinstance(value, str) and value in numbers_by_name:
        return encode_varint(numbers_by_name[value])
    try:
        return encode_varint(_parse_int32(value))
    except ValueError:
        raise ValueError(f"a number or one of {', '.join(numbers_by_name)}") from None


def _encode_bool(value: object) -> bytes:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return encode_varint(value)


def _encode_double(value: Any) -> bytes:
    try:
        return struct.pack("<d", float(Decimal(value) if type(value) is int else value))
    except (TypeError, ValueError):
        raise ValueError("a number") from None


def _encode_zigzag(value: object) -> bytes:
    number = _parse_int32(value)
    return encode_varint((number << 1) ^ (number >> 31))


def _decode_double(payload: bytes) -> object:
    (number,) = struct.unpack("<d", payload)
    return number if math.isfinite(number) else str(Decimal(number))


def _decode_signed(payload: bytes) -> int:
    return to_signed(read_varint(payload, 0)[0])


def _decode_zigzag(payload: bytes) -> int:
    number = read_varint(payload, 0)[0]
    return (number >> 1) ^ -(number & 1)


def _build_integer_codec(wire_type: int, bit_count: int, *, is_signed: bool) -> ScalarCodec:
    if is_signed:
        minimum, maximum = -(1 << (bit_count - 1)), (1 << (bit_count - 1)) - 1
    else:
        minimum, maximum = 0, (1 << bit_count) - 1

    def encode_integer(value: object) -> bytes:
        number = parse_integer(value, minimum, maximum)
        if wire_type == VARINT:
            return encode_varint(number)
        return number.to_bytes(bit_count // 8, "little", signed=is_signed)

    def decode_integer(payload: bytes) -> object:
        if wire_type == VARINT:
            number = _decode_signed(payload) if is_signed else read_varint(payload, 0)[0]
        else:
            number = int.from_bytes(payload, "little", signed=is_signed)
        return str(number) if bit_count == 64 else number

    return ScalarCodec(wire_type, encode_integer, decode_integer)


_CODECS = {
    FieldDescriptor.TYPE_STRING: ScalarCodec(
        DELIMITED, _encode_string, lambda payload: payload.decode(errors="replace")
    ),
    FieldDescriptor.TYPE_BYTES: ScalarCodec(
        DELIMITED, _encode_bytes, lambda payload: base64.b64encode(payload).decode()
    ),
    FieldDescriptor.TYPE_BOOL: ScalarCodec(VARINT, _encode_bool, lambda payload: _decode_signed(payload) != 0),
    FieldDescriptor.TYPE_DOUBLE: ScalarCodec(FIXED64, _encode_double, _decode_double),
    FieldDescriptor.TYPE_INT32: _build_integer_codec(VARINT, 32, is_signed=True),
    FieldDescriptor.TYPE_INT64: _build_integer_codec(VARINT, 64, is_signed=True),
    FieldDescriptor.TYPE_UINT32: _build_integer_codec(VARINT, 32, is_signed=False),
    FieldDescriptor.TYPE_UINT64: _build_integer_codec(VARINT, 64, is_signed=False),
    FieldDescriptor.TYPE_FIXED32: _build_integer_codec(FIXED32, 32, is_signed=False),
    FieldDescriptor.TYPE_FIXED64: _build_integer_codec(FIXED64, 64, is_signed=False),
    FieldDescriptor.TYPE_SFIXED64: _build_integer_codec(FIXED64, 64, is_signed=True),
    FieldDescriptor.TYPE_SINT32: ScalarCodec(VARINT, _encode_zigzag, _decode_zigzag),
}
