"""Jaeger's own JSON, as its UI downloads it and its /api/traces returns it."""

from collections.abc import Iterator
from decimal import Decimal

from sandbox_escape.otlp.json_reader import encode_json, serialize_json
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.sources.files.documents import Document, get_object, get_objects, get_text

_VALUE_KEYS = {str: "stringValue", bool: "boolValue", int: "intValue", Decimal: "doubleValue"}
_SPAN_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUS_CODES = {"OK": 1, "ERROR": 2}


def is_jaeger(document: Document) -> bool:
    is_empty_response = document.get("data") == [] and "total" in document and "errors" in document
    return is_empty_response or any("traceID" in trace and "spans" in trace for trace in _list_traces(document))


def convert_jaeger_to_batches(document: Document) -> Iterator[Batch]:
    for trace in _list_traces(document):
        groups: dict[str, Document] = {}
        for span in get_objects(trace, "spans"):
            process = get_object(span, "process") or get_object(
                get_object(trace, "processes"), get_text(span, "processID")
            )
            tags = _index_tags(span, "tags")
            scope_name = get_text(tags, "otel.scope.name", "otel.library.name")
            if (group_key := serialize_json([process, scope_name])) not in groups:
                resource_attributes = _convert_tags(
                    _index_tags(process, "tags") | {"service.name": process.get("serviceName")}
                )
                scopes = [{"scope": {"name": scope_name}, "spans": []}]
                groups[group_key] = {"resource": {"attributes": resource_attributes}, "scopeSpans": scopes}
            groups[group_key]["scopeSpans"][0]["spans"].append(_convert_span(span, tags))
        yield Batch(Signal.TRACES, encode_json({"resourceSpans": list(groups.values())}, Signal.TRACES))


def _list_traces(document: Document) -> list[Document]:
    return get_objects(document, "data") or [document]


def _convert_span(span: Document, tags: Document) -> Document:
    """Jaeger stores a span's kind and status as tags, and its events as logs."""
    parents = (reference for reference in get_objects(span, "references") if reference.get("refType") == "CHILD_OF")
    start_time_ns = _get_nanoseconds(span, "startTime")
    status_code = "ERROR" if tags.get("error") in (True, "true") else get_text(tags, "otel.status_code")
    return {
        "traceId": _get_padded_id(span, "traceID", 32),
        "spanId": _get_padded_id(span, "spanID", 16),
        "parentSpanId": _get_padded_id(next(parents, {}), "spanID", 16),
        "name": span.get("operationName"),
        "kind": _SPAN_KINDS.get(get_text(tags, "span.kind")),
        "startTimeUnixNano": start_time_ns,
        "endTimeUnixNano": start_time_ns + _get_nanoseconds(span, "duration"),
        "attributes": _convert_tag_list(span, "tags"),
        "events": [_convert_log_to_event(log) for log in get_objects(span, "logs")],
        "status": {"code": _STATUS_CODES.get(status_code), "message": get_text(tags, "otel.status_description")},
    }


def _convert_log_to_event(log: Document) -> Document:
    name = get_text(_index_tags(log, "fields"), "event")
    attributes = [
        attribute for attribute in _convert_tag_list(log, "fields") if attribute != _create_attribute("event", name)
    ]
    return {"timeUnixNano": _get_nanoseconds(log, "timestamp"), "name": name, "attributes": attributes}


def _get_padded_id(document: Document, key: str, digit_count: int) -> str:
    """Jaeger may leave out leading zeros."""
    return hex_id.zfill(digit_count) if (hex_id := get_text(document, key)) else ""


def _get_nanoseconds(document: Document, key: str) -> int:
    microseconds = document.get(key)
    return int(microseconds * 1000) if isinstance(microseconds, (int, Decimal)) and 0 < microseconds < 1 << 53 else 0


def _index_tags(document: Document, key: str) -> Document:
    return {get_text(tag, "key"): tag.get("value") for tag in get_objects(document, key)}


def _convert_tag_list(document: Document, key: str) -> list[Document]:
    """Converts the list at `key` without indexing it, so that every value of a repeated tag key is scanned."""
    return [_create_attribute(get_text(tag, "key"), tag.get("value")) for tag in get_objects(document, key)]


def _convert_tags(tags: Document) -> list[Document]:
    return [_create_attribute(key, value) for key, value in tags.items() if value is not None]


def _create_attribute(key: str, value: object) -> Document:
    value_key = _VALUE_KEYS.get(type(value))
    return {"key": key, "value": {value_key: value} if value_key else {"stringValue": serialize_json(value)}}
