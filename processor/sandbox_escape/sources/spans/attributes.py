"""A span's attributes by key, with their values still encoded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from google.protobuf.message import DecodeError

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import LazyValue
from sandbox_escape.model.location import MAX_BYTES
from sandbox_escape.otlp.values import (
    SMALL_VALUE_BYTES,
    TooManyValuesError,
    read_outline,
    read_string,
    read_text,
    read_value,
)
from sandbox_escape.otlp.view_pb2 import KeyedSpan, KeyValue, Span

Attributes = Mapping[str, bytes]

_STEPS_PER_FIELD = 3
_MAX_REPARSE_BYTES = 256 << 10


def index_attributes(key_values: Iterable[KeyValue]) -> Attributes:
    """A repeated key must not hide a value. Its encoded values are concatenated, which decodes as a list of them."""
    values_by_key = defaultdict(list)
    for attribute in key_values:
        values_by_key[attribute.key].append(attribute.value)
    return {key.decode(errors="replace"): b"".join(encoded_values) for key, encoded_values in values_by_key.items()}


def read_span_attributes(encoded_span: bytes, span: Span) -> Attributes:
    """Returns the same mapping as `attributes_of`, but lets protobuf build it unless a key is repeated or invalid."""
    if len(encoded_span) > _MAX_REPARSE_BYTES:
        return index_attributes(span.attributes)
    try:
        attribute_map = KeyedSpan.FromString(encoded_span).attributes
    except DecodeError:
        return index_attributes(span.attributes)
    return attribute_map if len(attribute_map) == len(span.attributes) else index_attributes(span.attributes)


def get_attribute_text(attributes: Attributes, key: str) -> bytes:
    return read_text(attributes[key]) if key in attributes else b""


def get_first_text(attributes: Attributes, keys: Iterable[str]) -> str:
    for key in keys:
        if key in attributes:
            value = attributes[key]
            if 2 < len(value) < 130 and value[0] == 0x0A and value[1] == len(value) - 2:
                # Fast path for one short string (tag 0x0A and a one-byte length), which nearly every name is.
                return value[2:].decode(errors="replace")
            if text := read_text(value):
                return decode_label(text)
    return ""


def decode_content(value: bytes) -> object:
    """Decodes an attribute's `value` for the detector. A large structured value is decoded lazily."""
    if (text := read_string(value)) is not None:
        return text
    if len(value) <= SMALL_VALUE_BYTES:
        return read_value(value)
    return LazyValue(read_outline(value), partial(_read_value_within_budget, value))


def _read_value_within_budget(value: bytes, budget: Budget) -> object:
    """Returns None if `budget` is exhausted."""
    try:
        return read_value(value, partial(budget.spend, _STEPS_PER_FIELD))
    except TooManyValuesError:
        return None


def decode_label(text: bytes) -> str:
    """Decodes a name from a span, truncated to MAX_BYTES for use as an attribute or a label."""
    return text.decode(errors="replace") if len(text) <= MAX_BYTES else text[:MAX_BYTES].decode(errors="ignore")
