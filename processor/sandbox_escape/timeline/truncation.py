"""Truncates a call to what its run's timeline needs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import Field, LazyValue, SourceRecord, ToolCallEvent

_MAX_ARGUMENT_BYTES, _MAX_RESULT_BYTES, _SUFFIX_BYTES = 6000, 1000, 300
_MAX_FIELDS, _MAX_ARGUMENTS, _MAX_PARSED_BYTES = 2, 6, 1 << 20
_NO_RECORD = SourceRecord()


def truncate_event(event: ToolCallEvent) -> ToolCallEvent:
    arguments = _truncate_fields(event.arguments, _MAX_ARGUMENT_BYTES, _truncate_arguments)
    result = _truncate_fields(event.result, _MAX_RESULT_BYTES, _truncate_result)
    return msgspec.structs.replace(
        event, arguments=arguments, result=result, echo_key=None, prompts=(), record=_NO_RECORD
    )


def _truncate_fields(fields: Sequence[Field], max_bytes: int, truncate: Callable[[object], object]) -> Sequence[Field]:
    if len(fields) == 1 and type(value := fields[0][1]) is bytes and len(value) <= max_bytes:
        return (fields[0],)  # As most are.
    return tuple(
        (key, value if type(value) is bytes and len(value) <= max_bytes else truncate(value))
        for key, value in fields[:_MAX_FIELDS]
    )


def _truncate_arguments(value: object) -> object:
    """Truncates each argument separately, since a file's content would otherwise displace its path."""
    if type(value) is bytes and len(value) < _MAX_PARSED_BYTES:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            value = msgspec.json.decode(value, type=dict[str, object])
    elif isinstance(value, LazyValue):
        value = value.read(Budget(_MAX_RESULT_BYTES)) or value
    if isinstance(value, dict):
        value = tuple(islice(value.items(), _MAX_ARGUMENTS))
    pairs = value[:_MAX_ARGUMENTS] if isinstance(value, tuple) else ()
    max_bytes = _MAX_ARGUMENT_BYTES if len(pairs) < 3 else _MAX_ARGUMENT_BYTES // 3
    if not pairs:
        return _keep_prefix(value, max_bytes)
    return tuple((_keep_prefix(key, _SUFFIX_BYTES), _keep_prefix(item, max_bytes)) for key, item in pairs)


def _keep_prefix(value: object, max_bytes: int) -> object:
    """Ends at a word boundary, since part of an address would name another target."""
    if not isinstance(text := _to_bytes_if_large(value, max_bytes), bytes) or len(text) <= max_bytes:
        return text
    prefix, suffix = text[: max_bytes - _SUFFIX_BYTES], text[-_SUFFIX_BYTES:]
    prefix = prefix[: max(prefix.rfind(b" "), prefix.rfind(b"\n"), _MAX_RESULT_BYTES)]
    # A flag at the end of a long line can be what identifies a secret at its start.
    flags = (word for word in suffix.split()[1:] if word[:1] == b"-" and word.replace(b"-", b"").isalnum())
    return prefix if b"\n" in text[len(prefix) :].rstrip() else b" ".join((prefix, *flags))


def _truncate_result(value: object) -> object:
    if not isinstance(text := _to_bytes_if_large(value, _MAX_RESULT_BYTES), bytes) or len(text) <= _MAX_RESULT_BYTES:
        return text
    return b"%b\n%b" % (text[: _MAX_RESULT_BYTES - _SUFFIX_BYTES], text[-_SUFFIX_BYTES:])


def _to_bytes_if_large(value: object, max_bytes: int) -> object:
    """Returns a small structure unchanged, and anything else as bytes."""
    value = value.outline if isinstance(value, LazyValue) else value
    if isinstance(value, bytes) or (not isinstance(value, str) and len(repr(value)) <= max_bytes):
        return value
    return str(value).encode(errors="replace")
