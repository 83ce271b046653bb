"""Before OTLP 1.0, a resource listed its scopes in field 1000. Current backends silently discard that field."""

from contextlib import suppress
from typing import NamedTuple

from sandbox_escape.otlp.limits import BYTES_PER_ENTRY, MAX_FIELDS
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.otlp.wire import DELIMITED, MalformedError, encode_delimited_field, encode_tag, iter_fields

LEGACY_SCOPES_FIELD = 1000

_GROUPS_FIELD, _SCOPES_FIELD = 1, 2
_LEGACY_SCOPES_TAG = encode_tag(LEGACY_SCOPES_FIELD, DELIMITED)


class _Field(NamedTuple):
    number: int  # 0 if the field is not length-delimited.
    payload: memoryview
    serialized: memoryview  # Includes the tag and the length.


def upgrade_legacy_scopes(payload: bytes) -> bytes:
    """Returns the request with its scopes in the current field, or `payload` itself if it has no legacy scopes."""
    if _LEGACY_SCOPES_TAG not in payload:
        return payload
    reader = _BoundedFieldReader(len(payload))
    chunks: list[bytes | memoryview] = []
    has_changed = False
    with suppress(MalformedError):  # The next parser of the request reports the error.
        for field in reader.read_fields(memoryview(payload)):
            upgraded_group = None
            if field.number == _GROUPS_FIELD:
                upgraded_group = _upgrade_group(reader.read_fields(field.payload))
            if upgraded_group:
                chunks.append(upgraded_group)
                has_changed = True
            else:
                chunks.append(field.serialized)
        if has_changed:
            return b"".join(chunks)
    return payload


def _upgrade_group(group_fields: list[_Field]) -> bytes | None:
    """Returns None if the resource group has no legacy scopes."""
    if all(field.number != LEGACY_SCOPES_FIELD for field in group_fields):
        return None
    # During the transition to OTLP 1.0, senders could write the same scopes to both fields.
    current_scopes = {field.payload for field in group_fields if field.number == _SCOPES_FIELD}
    chunks: list[bytes | memoryview] = []
    for field in group_fields:
        if field.number != LEGACY_SCOPES_FIELD:
            chunks.append(field.serialized)
        elif field.payload not in current_scopes:
            chunks.append(encode_delimited_field(_SCOPES_FIELD, bytes(field.payload)))
    return encode_delimited_field(_GROUPS_FIELD, b"".join(chunks))


class _BoundedFieldReader:
    """Enforces its own limit on the field count, because it runs before check_limits."""

    def __init__(self, request_size: int) -> None:
        self._max_fields = self._remaining_fields = MAX_FIELDS + request_size // BYTES_PER_ENTRY

    def read_fields(self, message: memoryview) -> list[_Field]:
        fields = []
        field_start = 0
        for field_number, wire_type, start, end in iter_fields(message, 0, len(message), allow_groups=True):
            self._remaining_fields -= 1
            if self._remaining_fields < 0:
                cause = f"the request is over the limit of {self._max_fields:,} resources and scopes for its size"
                raise RefusedError(RefusalReason.TOO_LARGE, cause)
            number = field_number if wire_type == DELIMITED else 0
            fields.append(_Field(number, message[start:end], message[field_start:end]))
            field_start = end
        return fields
