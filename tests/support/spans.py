"""Builds and reads OTLP with the official messages, so that the product's own codec is checked against them."""

import itertools
import json
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from sandbox_escape.otlp.envelope import iter_scopes, parse_envelope
from sandbox_escape.otlp.wire import encode_delimited_field

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
CAPTURES = json.loads((DATA / "captures" / "expected.json").read_text())
ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_span_numbers = itertools.count(1)


def read_capture(name):
    return (DATA / "captures" / name).read_bytes()


def load_cases(name):
    return [json.loads(line) for line in (DATA / "cases" / f"{name}.jsonl").read_text().splitlines()]


def build_any_value(value):
    if isinstance(value, dict):
        return AnyValue(kvlist_value=KeyValueList(values=build_key_values(value)))
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(build_any_value, value)))
    field_prefixes = {str: "string", bytes: "bytes", bool: "bool", int: "int", float: "double"}
    return AnyValue(**{f"{field_prefixes[type(value)]}_value": value})


def build_key_values(values):
    return [KeyValue(key=key, value=build_any_value(value)) for key, value in values.items() if value is not None]


def build_event(name, attributes):
    return Span.Event(name=name, attributes=build_key_values(attributes))


def build_span(attributes=None, name="work", number=None, trace=None, **fields):
    number = number or next(_span_numbers)
    ids = {"trace_id": (trace or number).to_bytes(16), "span_id": number.to_bytes(8)}
    times = {"start_time_unix_nano": 1000, "end_time_unix_nano": 2000}
    return Span(name=name, attributes=build_key_values(attributes or {}), **ids | times | fields)


def build_tool_span(arguments=None, result=None, tool="bash", extra=None, **fields):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.id": "call_1"}
    return build_span(attributes | {ARGUMENTS: arguments, RESULT: result} | (extra or {}), "execute_tool", **fields)


def encode_attribute(key, any_value_bytes):
    """Returns an encoded attribute to append to a span, for values that the official messages reject."""
    return encode_delimited_field(
        9, encode_delimited_field(1, key.encode()) + encode_delimited_field(2, any_value_bytes)
    )


def encode_request(*spans, service="shop", resource=None):
    attributes = build_key_values({"service.name": service} | (resource or {}))
    encoded_spans = (item if isinstance(item, bytes) else item.SerializeToString() for item in spans)
    resource_field = encode_delimited_field(
        1, b"".join(encode_delimited_field(1, item.SerializeToString()) for item in attributes)
    )
    return encode_delimited_field(
        1,
        resource_field + encode_delimited_field(2, b"".join(encode_delimited_field(2, item) for item in encoded_spans)),
    )


def parse_spans(payload):
    resources = ExportTraceServiceRequest.FromString(payload).resource_spans
    return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]


def list_raw_spans(payload):
    return [span for scope in iter_scopes(parse_envelope(payload)) for span in scope.items]


def get_enrichment(message):
    """Returns the `sandbox_escape.` attributes of a span or an event, without the prefix."""
    return {
        attribute.key.removeprefix("sandbox_escape."): getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in message.attributes
        if attribute.key.startswith("sandbox_escape.")
    }


def list_pattern_ids(span):
    return [
        event.name.removeprefix("sandbox_escape.") for event in span.events if event.name.startswith("sandbox_escape.")
    ]


def get_pattern_ids_by_span(spans):
    return {span.span_id.hex(): list_pattern_ids(span) for span in spans if list_pattern_ids(span)}
