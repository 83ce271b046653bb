"""Adds annotations to a request, replacing incoming data in the `sandbox_escape.` namespace."""

from collections.abc import Callable, Mapping, MutableSequence
from contextlib import suppress

from google.protobuf.message import DecodeError

from sandbox_escape.enrichment.annotations import NAMESPACE, remove_findings, remove_own_attributes
from sandbox_escape.model.report import Report
from sandbox_escape.otlp.envelope import parse_envelope
from sandbox_escape.otlp.values import write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, LogRecord, Resource, Scope, Span
from sandbox_escape.sources.origin import PROJECT_KEY, Trust
from sandbox_escape.sources.spans.logs import is_forged

WHOLE_REQUEST = -1  # A key in `additions` which says that resources and scopes may hold forged attributes.

# Takes a serialized item and the fields to add. Returns the item to export, or None to remove it.
Writer = Callable[[bytes, bytes, Report], bytes | None]


def rewrite_request(
    payload: bytes, additions: Mapping[int, bytes], report: Report, write_item: Writer, trust: Trust
) -> bytes:
    if not (additions or trust.project):
        return payload
    removes_forged = WHOLE_REQUEST in additions and not trust.is_behind_sidecars
    request = parse_envelope(payload)
    is_changed, first_index = False, 0
    pending_indexes = sorted(additions.keys() - {WHOLE_REQUEST}, reverse=True)
    for group in request.groups:
        if trust.project:
            is_changed |= _pin_project(group.resource, trust.project, report if removes_forged else Report())
        elif removes_forged:
            is_changed |= _remove_forged_attributes(group.resource, Resource, report)
        for scope in group.scopes:
            if removes_forged:
                is_changed |= _remove_forged_attributes(scope.scope, Scope, report)
            item_count, removed_indexes = len(scope.items), set()
            while pending_indexes and pending_indexes[-1] < first_index + item_count:
                request_index = pending_indexes.pop()
                index = request_index - first_index
                old_item = scope.items[index]
                new_item = write_item(old_item, additions[request_index], report)
                is_changed |= new_item is not old_item
                if new_item is None:
                    removed_indexes.add(index)
                elif new_item is not old_item:
                    scope.items[index] = new_item
                del old_item, new_item
            if removed_indexes:
                scope.items[:] = [item for index, item in enumerate(scope.items) if index not in removed_indexes]
            first_index += item_count
    return request.SerializeToString() if is_changed else payload


def enrich_span(serialized: bytes, annotation: bytes, report: Report) -> bytes:
    if NAMESPACE in serialized:
        span = Span.FromString(serialized)
        incoming, has_misplaced_attributes = remove_findings(span)
        if not has_misplaced_attributes and incoming == Span.FromString(annotation):
            return serialized  # A second pass changes nothing.
        if has_misplaced_attributes or incoming.ByteSize():
            report.forged_count += 1
            return span.SerializeToString() + annotation
    return serialized + annotation if annotation else serialized


def enrich_log_record(serialized: bytes, annotation: bytes, report: Report) -> bytes | None:
    if NAMESPACE in serialized:
        record = LogRecord.FromString(serialized)
        if is_forged(record):
            report.forged_count += 1
            return None
        incoming = LogRecord(attributes=remove_own_attributes(record.attributes))
        if incoming == LogRecord.FromString(annotation):
            return serialized
        if incoming.attributes:
            report.forged_count += 1
            return record.SerializeToString() + annotation
    return serialized + annotation if annotation else serialized


def _pin_project(resource: MutableSequence[bytes], project: str, report: Report) -> bool:
    project_field = Resource(
        attributes=[KeyValue(key=PROJECT_KEY.encode(), value=write_value(project))]
    ).SerializeToString()
    serialized = b"".join(resource)
    if serialized.endswith(project_field) and serialized.count(NAMESPACE) == project_field.count(NAMESPACE):
        return False  # A second pass changes nothing.
    _remove_forged_attributes(resource, Resource, report)
    resource[:] = [b"".join(resource) + project_field]
    return True


def _remove_forged_attributes(
    chunks: MutableSequence[bytes], message_type: type[Resource | Scope], report: Report
) -> bool:
    """Backends search a resource's and a scope's attributes as if they were the span's."""
    serialized = b"".join(chunks)
    if NAMESPACE not in serialized:
        return False
    with suppress(DecodeError):
        message = message_type.FromString(serialized)
        if remove_own_attributes(message.attributes):
            chunks[:] = [message.SerializeToString()]
            report.forged_count += 1
            return True
    return False
