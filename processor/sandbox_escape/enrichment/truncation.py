"""Truncates a span's longest values until it is within a backend's size limit. Findings are never truncated."""

from collections import Counter, deque
from collections.abc import Iterator, MutableSequence
from itertools import islice

from google.protobuf.message import DecodeError

from sandbox_escape.enrichment.annotations import NAMESPACE, SHORTENED, remove_findings, remove_own_attributes
from sandbox_escape.otlp.envelope import parse_envelope, slice_request
from sandbox_escape.otlp.limits import EVENT_AND_LINK_FIELDS, has_too_many_fields
from sandbox_escape.otlp.values import ARRAY, BYTES, MAP, STRING, write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, Span
from sandbox_escape.otlp.wire import (
    DELIMITED,
    VARINT,
    MalformedError,
    encode_delimited_field,
    encode_tag,
    encode_varint,
    iter_fields,
    read_varint,
)

# No value is truncated below this size, so names, ids and markers stay intact.
MIN_VALUE_BYTES = 128
_MAX_DEPTH = 24
_MAX_RETAINED_FIELD_BYTES = 512
_MAX_RETAINED_LIST_LENGTH = 32
_MAX_ANNOTATIONS = 128
_MAX_NESTED_FIELDS = 256
_MAX_FIELD_NUMBER = 16
_MAX_DROPPED_COUNT = 2**32 - 1
_FIELD_HEADER_BYTES = 6  # Reserved for a tag and a length.
_SPAN_LIST_FIELDS = (9, 11, 13)  # Attributes, events and links.
_NAME_FIELDS = {9: 1, 11: 2}  # The field numbers of an attribute's key and of an event's name.
_TRUNCATION_MARKER = KeyValue(key=SHORTENED, value=write_value(True))


def truncate_span(payload: bytes, max_bytes: int) -> bytes | None:
    """Truncates a request of one span to at most `max_bytes`. Returns None if that is impossible."""
    try:
        request = parse_envelope(slice_request(payload, 0, 1))
        (group,) = request.groups
        (scope,) = group.scopes
        raw_span = scope.items[0]
        excess_bytes = len(payload) - max_bytes + _TRUNCATION_MARKER.ByteSize() + 2
        if has_too_many_fields(raw_span, EVENT_AND_LINK_FIELDS):
            excess_bytes -= len(raw_span)
            raw_span, dropped_counts = _drop_excess_fields(raw_span)
            raw_span = _add_dropped_counts(raw_span, dropped_counts)
            excess_bytes += len(raw_span)
        span = Span.FromString(raw_span)
        if not any(attribute.key == SHORTENED for attribute in span.attributes):
            span.attributes.append(_TRUNCATION_MARKER)
        _truncate_values(span, _compute_value_limit(list(_iter_value_sizes(span)), excess_bytes))
        scope.items[0] = span.SerializeToString()
        if request.ByteSize() > max_bytes:
            # The excess is in keys, in the number of fields, or in the resource or scope. Such padding must not cause
            # the finding to be dropped.
            request.DiscardUnknownFields()
            scope.items[0] = _build_minimal_span(span)
            for fragments in (group.resource, scope.scope):
                pruned_message, _ = _prune_message(b"".join(fragments))
                fragments[:] = [pruned_message]
    except (DecodeError, MalformedError):
        return None
    return request.SerializeToString() if request.ByteSize() <= max_bytes else None


def _drop_excess_fields(span: bytes) -> tuple[bytes, Counter[int]]:
    """Reduces a span with too many fields to parse to its annotations and the first occurrences of each other field.

    Returns the reduced span and the dropped count per field number.
    """
    output = bytearray()
    field_counts, dropped_counts = Counter[int](), Counter[int]()
    annotation_count = field_start = 0
    for field_number, _, start, end in iter_fields(span, 0, len(span)):
        if field_number <= _MAX_FIELD_NUMBER:
            if end - start > len(NAMESPACE) and _is_annotation(span, field_number, start, end):
                annotation_count += 1
                should_retain = annotation_count <= _MAX_ANNOTATIONS
            else:
                field_counts[field_number] += 1
                should_retain = field_counts[field_number] <= _MAX_RETAINED_LIST_LENGTH
            if should_retain and field_number in EVENT_AND_LINK_FIELDS:
                should_retain = not has_too_many_fields(span[start:end], limit=_MAX_NESTED_FIELDS)
            if should_retain:
                output += span[field_start:end]
            else:
                dropped_counts[field_number] += 1
        field_start = end
    return bytes(output), dropped_counts


def _is_annotation(span: bytes, field_number: int, start: int, end: int) -> bool:
    """True if `span[start:end]` is an attribute or an event whose name starts with NAMESPACE."""
    if field_number not in _NAME_FIELDS:
        return False
    return any(
        nested_number == _NAME_FIELDS[field_number] and span.startswith(NAMESPACE, name_start, name_end)
        for nested_number, _, name_start, name_end in islice(iter_fields(span, start, end), 2)
    )


def _build_minimal_span(span: Span) -> bytes:
    annotations, _ = remove_findings(span)
    remove_own_attributes(span.attributes)
    annotations.attributes.append(_TRUNCATION_MARKER)
    pruned_span, dropped_counts = _prune_message(span.SerializeToString())
    return _add_dropped_counts(pruned_span, dropped_counts) + annotations.SerializeToString()


def _add_dropped_counts(span: bytes, dropped_counts: Counter[int]) -> bytes:
    """Adds to each list's `dropped_*_count`, whose field number is that of the list plus one. The last value wins."""
    stated_counts = {
        field_number - 1: read_varint(span, start)[0]
        for field_number, wire_type, start, _ in iter_fields(span, 0, len(span))
        if wire_type == VARINT
    }
    return span + b"".join(
        encode_tag(field_number + 1, VARINT)
        + encode_varint(min(stated_counts.get(field_number, 0) + dropped_counts[field_number], _MAX_DROPPED_COUNT))
        for field_number in _SPAN_LIST_FIELDS
        if dropped_counts[field_number]
    )


def _prune_message(message: bytes) -> tuple[bytes, Counter[int]]:
    """Returns `message` without large fields and the tails of long lists, and the dropped count per field number."""
    retained_fields: list[bytes] = []
    field_counts, dropped_counts = Counter[int](), Counter[int]()
    field_start = 0
    for field_number, _, _, end in iter_fields(message, 0, len(message)):
        if field_number <= _MAX_FIELD_NUMBER:
            field_counts[field_number] += 1
            is_small = end - field_start <= _MAX_RETAINED_FIELD_BYTES
            if is_small and field_counts[field_number] <= _MAX_RETAINED_LIST_LENGTH:
                retained_fields.append(message[field_start:end])
            else:
                dropped_counts[field_number] += 1
        field_start = end
    return b"".join(retained_fields), dropped_counts


def _iter_truncatable_attributes(span: Span) -> Iterator[KeyValue]:
    attribute_lists: list[MutableSequence[KeyValue]] = [span.attributes]
    attribute_lists += [event.attributes for event in span.events]
    attribute_lists += [link.attributes for link in span.links]
    for attributes in attribute_lists:
        for attribute in attributes:
            if not attribute.key.startswith(NAMESPACE):
                yield attribute


def _iter_value_sizes(span: Span) -> Iterator[int]:
    yield from (len(span.name), len(span.status.message))
    yield from (len(event.name) for event in span.events)
    yield from (len(attribute.value) for attribute in _iter_truncatable_attributes(span))


def _compute_value_limit(sizes: list[int], excess_bytes: int) -> int:
    """Returns the largest limit such that truncating all longer values to it saves `excess_bytes`."""
    sizes = [*sorted(sizes, reverse=True), 0]
    total_bytes = 0
    for value_count, size in enumerate(sizes[:-1], 1):
        total_bytes += size
        limit = (total_bytes - excess_bytes) // value_count
        if limit >= sizes[value_count]:
            return max(limit, MIN_VALUE_BYTES)
    return MIN_VALUE_BYTES


def _truncate_values(span: Span, max_bytes: int) -> None:
    span.name = _truncate_text(span.name, max_bytes)
    if span.status.message:
        span.status.message = _truncate_text(span.status.message, max_bytes)
    for event in span.events:
        event.name = _truncate_text(event.name, max_bytes)
    for attribute in _iter_truncatable_attributes(span):
        attribute.value = _truncate_value(memoryview(attribute.value), max_bytes)


def _truncate_text(text: bytes, max_bytes: int) -> bytes:
    return text if len(text) <= max_bytes else text[:max_bytes].decode(errors="ignore").encode()


def _truncate_value(value: memoryview, max_bytes: int, depth: int = 0) -> bytes:
    """Returns an AnyValue of the same type in at most `max_bytes`. Arrays and maps retain their first elements."""
    if len(value) <= max(max_bytes, 0):
        return bytes(value)
    (last_field,) = deque(iter_fields(value, 0, len(value)), maxlen=1)
    value_type, wire_type, start, end = last_field
    max_content_bytes = max_bytes - _FIELD_HEADER_BYTES
    if wire_type != DELIMITED or max_content_bytes < 0 or depth > _MAX_DEPTH:
        return b""
    if value_type in (STRING, BYTES):
        prefix = bytes(value[start:end][: max_content_bytes + 1])
        content = _truncate_text(prefix, max_content_bytes) if value_type == STRING else prefix[:max_content_bytes]
        return encode_delimited_field(value_type, content)
    if value_type not in (ARRAY, MAP):
        return b""
    intact_end, last_element = start, b""
    for _, _, element_start, element_end in iter_fields(value, start, end):
        if element_end - start + _FIELD_HEADER_BYTES > max_content_bytes:
            remaining_bytes = max_content_bytes - (intact_end - start) - _FIELD_HEADER_BYTES
            last_element = _truncate_element(value[element_start:element_end], value_type, remaining_bytes, depth + 1)
            break
        intact_end = element_end
    return encode_delimited_field(value_type, b"".join((value[start:intact_end], last_element)))


def _truncate_element(element: memoryview, container_type: int, max_bytes: int, depth: int) -> bytes:
    if container_type == ARRAY:
        truncated_value = _truncate_value(element, max_bytes, depth)
        return encode_delimited_field(1, truncated_value) if truncated_value else b""
    key = value = element[:0]
    for field_number, _, start, end in iter_fields(element, 0, len(element)):
        if field_number == 1:
            key = element[start:end]
        elif field_number == 2:
            value = element[start:end]
    truncated_value = _truncate_value(value, max_bytes - len(key) - 2 * _FIELD_HEADER_BYTES, depth)
    return (
        encode_delimited_field(1, encode_delimited_field(1, bytes(key)) + encode_delimited_field(2, truncated_value))
        if truncated_value
        else b""
    )
