"""Converts protobuf to OTLP/JSON. Unlike protobuf's own printer, it writes hex ids and tolerates invalid UTF-8."""

import json
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor

from sandbox_escape.otlp.json_scalars import ScalarCodec, get_request_descriptor, get_scalar_codec, is_repeated
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.wire import DELIMITED, MalformedError, iter_fields


class _FieldSchema(NamedTuple):
    json_name: str
    is_repeated: bool
    value_type: ScalarCodec | Descriptor


def write_json(payload: bytes) -> bytes:
    """Returns the trace request in `payload` as one line of JSON."""
    try:
        document = _decode_message(payload, 0, len(payload), get_request_descriptor(Signal.TRACES))
        return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
    except RecursionError:
        raise MalformedError("a value is nested too deeply for JSON; write protobuf instead") from None


def _decode_message(data: bytes, start: int, end: int, descriptor: Descriptor) -> dict[str, Any]:
    message: dict[str, Any] = {}
    schemas = _get_field_schemas(descriptor)
    for field_number, wire_type, value_start, value_end in iter_fields(data, start, end):
        schema = schemas.get((field_number, wire_type))
        if schema is None:
            continue
        if isinstance(schema.value_type, ScalarCodec):
            value = schema.value_type.to_json(data[value_start:value_end])
        else:
            value = _decode_message(data, value_start, value_end, schema.value_type)
        if schema.is_repeated:
            message.setdefault(schema.json_name, []).append(value)
        else:
            message[schema.json_name] = value
    return message


@cache
def _get_field_schemas(descriptor: Descriptor) -> dict[tuple[int, int], _FieldSchema]:
    """The keys are pairs of field number and wire type."""
    schemas = {}
    for field in descriptor.fields:
        value_type = field.message_type or get_scalar_codec(field)
        wire_type = value_type.wire_type if isinstance(value_type, ScalarCodec) else DELIMITED
        schemas[field.number, wire_type] = _FieldSchema(field.json_name, is_repeated(field), value_type)
    return schemas
