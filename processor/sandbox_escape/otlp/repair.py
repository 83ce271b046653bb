"""Replaces invalid UTF-8 in a request's strings, for backends whose protobuf parser rejects it."""

from contextlib import suppress

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sandbox_escape.otlp.json_scalars import get_request_descriptor
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import DELIMITED, MalformedError, encode_tag, encode_varint, iter_fields

_MAX_DEPTH = 100  # The recursion limit of protobuf's parsers.
_MAX_PRECHECK_BYTES = 64 << 10  # A message that is valid UTF-8 as a whole needs no repair, but the check copies it.


def repair_utf8(payload: bytes, signal: Signal) -> bytes:
    """Returns the request with U+FFFD for each invalid sequence in a string, and all other content unchanged."""
    return _repair_message(memoryview(payload), get_request_descriptor(signal), 0) or payload


def _repair_message(data: memoryview, descriptor: Descriptor, depth: int) -> bytes | None:
    """Returns None if nothing changes. `data` is a view: a copy per level would take up to 100 times its size."""
    if depth > _MAX_DEPTH or (len(data) <= _MAX_PRECHECK_BYTES and _is_valid_utf8(data)):
        return None
    output = bytearray()
    copied_offset = field_start = 0
    with suppress(MalformedError):  # Malformed bytes stay unchanged, and the backend rejects them.
        for field_number, wire_type, start, end in iter_fields(data, 0, len(data)):
            if wire_type == DELIMITED and start < end and (field := descriptor.fields_by_number.get(field_number)):
                repaired_value = None
                if field.message_type:
                    repaired_value = _repair_message(data[start:end], field.message_type, depth + 1)
                elif field.type == FieldDescriptor.TYPE_STRING and not _is_valid_utf8(data[start:end]):
                    repaired_value = str(data[start:end], errors="replace").encode()
                if repaired_value:
                    output += data[copied_offset:field_start]
                    output += encode_tag(field_number, DELIMITED) + encode_varint(len(repaired_value))
                    output += repaired_value
                    copied_offset = end
            field_start = end
    return b"".join((output, data[copied_offset:])) if copied_offset else None


def _is_valid_utf8(data: memoryview) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
