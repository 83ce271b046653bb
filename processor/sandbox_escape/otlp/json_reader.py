"""Converts OTLP/JSON of any signal to protobuf, using the official descriptors.

Protobuf's own parser would read hex ids as base64, and reject a batch for one lone surrogate.
"""

import json
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, NamedTuple

import re2
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sandbox_escape.otlp.json_scalars import get_request_descriptor, get_scalar_codec, is_repeated, parse_integer
from sandbox_escape.otlp.legacy import LEGACY_SCOPES_FIELD, upgrade_legacy_scopes
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import DELIMITED, MalformedError, encode_delimited_field, encode_tag, encode_varint

# After a RecursionError, an array or map value nested deeper than this is replaced by a string of its JSON.
MAX_JSON_DEPTH = 200

_Encoder = Callable[[Any], bytes]


class _LegacyField(NamedTuple):
    """The number and the JSON keys of a field before OTLP 1.0."""

    number: int
    names: list[str]


_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
_SHORT_ATTRIBUTE = b"%b%c\x0a%c%b\x12%c\x0a%c%b"  # A KeyValue field, with the tags of key, value and string_value.
_STRING_OR_BRACKET = re2.compile(rb'(?s)"(?:[^"\\]|\\.)*"|[\[\]{}]')
_CONTAINER_KEYS = frozenset([b'"arrayValue"', b'"kvlistValue"', b'"array_value"', b'"kvlist_value"'])
_LEGACY_FIELDS = {
    "scope_spans": _LegacyField(LEGACY_SCOPES_FIELD, ["instrumentationLibrarySpans", "instrumentation_library_spans"]),
    "scope_logs": _LegacyField(LEGACY_SCOPES_FIELD, ["instrumentationLibraryLogs", "instrumentation_library_logs"]),
    "scope_metrics": _LegacyField(
        LEGACY_SCOPES_FIELD, ["instrumentationLibraryMetrics", "instrumentation_library_metrics"]
    ),
    "scope": _LegacyField(1, ["instrumentationLibrary", "instrumentation_library"]),
    "log_records": _LegacyField(2, ["logs"]),
}


class _InvalidValueError(Exception):
    def __init__(self, expected: str) -> None:
        self.expected = expected
        self.path: list[str] = []  # Innermost key or index first.


def read_json(body: bytes, signal: Signal) -> bytes:
    """Raises MalformedError, with the path of the invalid value, if `body` is not OTLP/JSON."""
    try:
        return _convert_body(body, signal)
    except RecursionError:
        pass
    try:
        return _convert_body(_flatten_deep_values(body), signal)
    except RecursionError:
        raise MalformedError("not OTLP/JSON: nested too deeply outside any attribute value") from None


def has_more_values_than(body: bytes, limit: int) -> bool:
    """Counts the commas and opening brackets outside strings, without parsing `body`."""
    if len(body) <= limit:
        return False
    body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    value_count = 0
    quote_parity = 0  # 1 if the chunk starts inside a string.
    for start in range(0, len(body), 1 << 20):
        segments = body[start : start + (1 << 20)].split(b'"')
        unquoted = b"".join(segments[quote_parity::2])
        value_count += unquoted.count(b",") + unquoted.count(b"[") + unquoted.count(b"{")
        quote_parity ^= (len(segments) - 1) % 2
    return value_count > limit


def parse_json(body: bytes) -> Any:
    """Returns Python values, with a Decimal for each floating-point number. Raises MalformedError."""
    try:
        return _parse_document(body)
    except RecursionError:
        pass
    try:
        return _parse_document(_flatten_deep_values(body))
    except RecursionError:
        raise MalformedError("the JSON is nested too deeply") from None


def encode_json(document: object, signal: Signal) -> bytes:
    """Like read_json, for a `document` of Python values."""
    try:
        return _encode_document(document, signal)
    except RecursionError:
        return read_json(serialize_json(document).encode(errors="replace"), signal)


def serialize_json(value: object) -> str:
    """The inverse of parse_json."""
    try:
        return json.dumps(value, default=float, ensure_ascii=False)
    except RecursionError:
        raise MalformedError("the JSON is nested too deeply") from None


def _convert_body(body: bytes, signal: Signal) -> bytes:
    return _encode_document(_parse_document(body), signal)


def _parse_document(body: bytes) -> Any:
    try:
        return _DECODER.decode(body.decode("utf-8-sig", "replace"))
    except (ValueError, InvalidOperation) as error:
        cause = "a number is out of range" if isinstance(error, InvalidOperation) else error
        raise MalformedError(f"not valid JSON: {cause}") from None


def _encode_document(document: object, signal: Signal) -> bytes:
    try:
        encode_request = _get_message_encoder(get_request_descriptor(signal))
        return upgrade_legacy_scopes(encode_request(document))
    except _InvalidValueError as error:
        path = "".join(reversed(error.path[-12:])).lstrip(".") or "the document"
        raise MalformedError(f"not OTLP/JSON: {path} must be {error.expected}") from None


@cache
def _get_message_encoder(descriptor: Descriptor) -> _Encoder:
    @cache
    def get_field_encoders() -> dict[str, _Encoder]:  # Lazy, since AnyValue is a recursive type.
        # The Collector accepts snake_case keys, so senders that work with it may rely on them.
        encoders = {
            name: _build_field_encoder(field, field.number)
            for field in descriptor.fields
            for name in (field.name, field.json_name)
        }
        for field in descriptor.fields:
            if legacy_field := _LEGACY_FIELDS.get(field.name):
                encoders |= {name: _build_field_encoder(field, legacy_field.number) for name in legacy_field.names}
        return encoders

    def encode_message(message: object) -> bytes:
        if not isinstance(message, dict):
            raise _InvalidValueError("an object")
        encoders = get_field_encoders()
        encoded_fields = []
        for name, value in message.items():
            if value is not None and name in encoders:
                try:
                    encoded_fields.append(encoders[name](value))
                except _InvalidValueError as error:
                    error.path.append(f".{name}")
                    raise
        return b"".join(encoded_fields)

    return encode_message


def _build_field_encoder(field: FieldDescriptor, field_number: int) -> _Encoder:
    if field.full_name.endswith(".AnyValue.int_value"):
        return _build_int_value_encoder(field)
    encoder = _build_singular_encoder(field, field_number)
    if field.message_type is not None and field.message_type.name == "KeyValue":
        encoder = _build_attribute_encoder(encoder, encode_tag(field_number, DELIMITED))
    return _build_repeated_encoder(encoder) if is_repeated(field) else encoder


def _build_singular_encoder(field: FieldDescriptor, field_number: int) -> _Encoder:
    if field.message_type is not None:
        wire_type, to_wire = DELIMITED, _get_message_encoder(field.message_type)
    else:
        codec = get_scalar_codec(field)
        wire_type, to_wire = codec.wire_type, codec.to_wire
    prefix = encode_tag(field_number, wire_type)

    def encode_field(value: object) -> bytes:
        try:
            payload = to_wire(value)
        except ValueError as error:
            raise _InvalidValueError(str(error)) from None
        return prefix + encode_varint(len(payload)) + payload if wire_type == DELIMITED else prefix + payload

    return encode_field


def _build_attribute_encoder(encode_any_attribute: _Encoder, prefix: bytes) -> _Encoder:
    """Most of a request is attributes with a string value, which take seven nested calls on the general path."""

    def encode_attribute(attribute: Any) -> bytes:
        try:
            value = attribute["value"]
            if len(attribute) != 2 or len(value) != 1 or "stringValue" not in value:
                return encode_any_attribute(attribute)
            key, text = attribute["key"].encode(), value["stringValue"].encode()
        except (TypeError, KeyError, AttributeError, UnicodeError):
            return encode_any_attribute(attribute)
        if len(key) + len(text) < 122:  # Every length is then one byte.
            return _SHORT_ATTRIBUTE % (prefix, len(key) + len(text) + 6, len(key), key, len(text) + 2, len(text), text)
        payload = encode_delimited_field(1, key) + encode_delimited_field(2, encode_delimited_field(1, text))
        return prefix + encode_varint(len(payload)) + payload

    return encode_attribute


def _build_repeated_encoder(encode_item: _Encoder) -> _Encoder:
    def encode_items(items: object) -> bytes:
        if not isinstance(items, list):
            raise _InvalidValueError("an array")
        encoded_items: list[bytes] = []
        try:
            for item in items:
                encoded_items.append(b"" if item is None else encode_item(item))
        except _InvalidValueError as error:
            error.path.append(f"[{len(encoded_items)}]")
            raise
        return b"".join(encoded_items)

    return encode_items


def _build_int_value_encoder(field: Any) -> _Encoder:
    """JavaScript sends 1e21 as an integer. A number that is not an int64 becomes a double, to keep its batch valid."""
    double_field = field.containing_type.fields_by_name["double_value"]
    encode_integer = _build_singular_encoder(field, field.number)
    encode_double = _build_singular_encoder(double_field, double_field.number)

    def encode_number(value: object) -> bytes:
        if isinstance(value, (int, Decimal)) and not isinstance(value, bool):
            try:
                parse_integer(value, -(1 << 63), (1 << 63) - 1)
            except ValueError:
                return encode_double(value)
        return encode_integer(value)

    return encode_number


def _flatten_deep_values(body: bytes) -> bytes:
    body = body.decode(errors="replace").encode()
    chunks: list[bytes] = []
    copied_offset = depth = 0
    # The offset and the depth of the value that is being flattened.
    value_start: int | None = None
    value_depth = 0
    for match in _STRING_OR_BRACKET.finditer(body):
        token = match.group()
        if token in (b"[", b"{"):
            depth += 1
        elif token in (b"]", b"}"):
            depth -= 1
            if value_start is not None and depth == value_depth:
                text = "{" + body[value_start : match.end()].decode() + "}"
                chunks += [body[copied_offset:value_start], b'"stringValue":', json.dumps(text).encode()]
                copied_offset, value_start = match.end(), None
        elif value_start is None and depth > MAX_JSON_DEPTH and token in _CONTAINER_KEYS:
            value_start, value_depth = match.start(), depth
    return b"".join((*chunks, body[copied_offset:]))
