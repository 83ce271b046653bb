"""Refuses a request with so many fields that parsing it would take many times its size in memory.

An empty attribute is two bytes on the wire and hundreds in Python. Fields inside attribute values are not counted here.
"""

from collections.abc import Collection
from contextlib import suppress

from sandbox_escape.otlp.envelope import parse_envelope
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.otlp.wire import DELIMITED, MalformedError, iter_fields

MAX_FIELDS = 32_768
BYTES_PER_ENTRY = 32  # Less than the size of a span's ids and timestamps.
EVENT_AND_LINK_FIELDS = (11, 13)

_MAX_UNCHECKED_BYTES = 2 * MAX_FIELDS  # A field takes at least two bytes.
_MAX_SAFE_PARSE_BYTES = 1 << 20  # Up to this size, only the protobuf library counts entries, which is much faster.
_ITEM_NAMES = {Signal.TRACES: "span", Signal.LOGS: "log record", Signal.METRICS: "metric"}


def check_limits(payload: bytes, signal: Signal) -> None:
    """Raises RefusedError, naming the limit, if the request is not safe to parse. May raise MalformedError."""
    if len(payload) <= _MAX_UNCHECKED_BYTES:
        return
    item_name = _ITEM_NAMES[signal]
    max_entries = MAX_FIELDS + len(payload) // BYTES_PER_ENTRY
    error_message = f"the request is over the limit of {max_entries:,} resources, scopes and {item_name}s for its size"
    if len(payload) > _MAX_SAFE_PARSE_BYTES and _subtract_envelope_fields(payload, 0, len(payload), max_entries) < 0:
        raise RefusedError(RefusalReason.TOO_LARGE, error_message)
    nested_fields = EVENT_AND_LINK_FIELDS if signal is Signal.TRACES else ()
    remaining_entries = max_entries
    for group in parse_envelope(payload).groups:
        remaining_entries -= 1 + len(group.resource) + len(group.scopes)
        if remaining_entries < 0:
            raise RefusedError(RefusalReason.TOO_LARGE, error_message)
        _check_field_count(b"".join(group.resource), "resource")
        for scope in group.scopes:
            remaining_entries -= len(scope.scope) + len(scope.items)
            if remaining_entries < 0:
                raise RefusedError(RefusalReason.TOO_LARGE, error_message)
            _check_field_count(b"".join(scope.scope), "scope")
            for item in scope.items:
                if len(item) > _MAX_UNCHECKED_BYTES:
                    _check_field_count(item, item_name, nested_fields)


def has_too_many_fields(message: bytes, nested_fields: Collection[int] = (), limit: int = MAX_FIELDS) -> bool:
    """Also counts the fields of each submessage whose field number is in `nested_fields`."""
    return len(message) > 2 * limit and _subtract_fields(message, 0, len(message), limit, nested_fields) < 0


def _check_field_count(message: bytes, message_name: str, nested_fields: Collection[int] = ()) -> None:
    if has_too_many_fields(message, nested_fields):
        raise RefusedError(
            RefusalReason.TOO_LARGE, f"a {message_name} is over the limit of {MAX_FIELDS:,} attributes and other fields"
        )


def _subtract_fields(data: bytes, start: int, end: int, remaining_count: int, nested_fields: Collection[int]) -> int:
    """Returns `remaining_count` minus the field count of `data[start:end]`. Stops once the result is negative."""
    with suppress(MalformedError):  # A parser stops at the same offset.
        for field_number, wire_type, value_start, value_end in iter_fields(data, start, end, allow_groups=True):
            remaining_count -= 1
            if field_number in nested_fields and wire_type == DELIMITED and value_start < value_end:
                remaining_count = _subtract_fields(data, value_start, value_end, remaining_count, ())
            if remaining_count < 0:
                break
    return remaining_count


def _subtract_envelope_fields(
    data: bytes, start: int, end: int, remaining_count: int, field_path: tuple[int, ...] = (1, 2)
) -> int:
    """Like _subtract_fields, but descends along `field_path` to the message that lists the items."""
    with suppress(MalformedError):
        for field_number, wire_type, value_start, value_end in iter_fields(data, start, end, allow_groups=True):
            remaining_count -= 1
            if field_path and field_number == field_path[0] and wire_type == DELIMITED and value_start < value_end:
                remaining_count = _subtract_envelope_fields(
                    data, value_start, value_end, remaining_count, field_path[1:]
                )
            if remaining_count < 0:
                break
    return remaining_count
