"""For a gateway that trusts its sidecars: reads the incoming findings, and merges new ones into them."""

from sandbox_escape.enrichment.annotations import NAMESPACE, remove_own_attributes
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import Report
from sandbox_escape.model.scan import MAX_EVENTS
from sandbox_escape.otlp.values import read_value, write_value
from sandbox_escape.otlp.view_pb2 import Event, KeyValue, LogRecord, Span
from sandbox_escape.sources.spans.attributes import Attributes, get_attribute_text, index_attributes

_PREFIX = NAMESPACE.decode()
_RANKS = {severity.encode(): severity.rank for severity in Severity}


def read_upstream_ranks(span: Span, attributes: Attributes) -> dict[str, int]:
    """Returns the severity rank by pattern id. A log record has no events, so each pattern gets its highest rank."""
    if events := _list_finding_events(span):
        return {event.name.removeprefix(NAMESPACE).decode(errors="replace"): _get_event_rank(event) for event in events}
    rank = _RANKS.get(get_attribute_text(attributes, f"{_PREFIX}severity"), 0)
    return dict.fromkeys(
        get_attribute_text(attributes, f"{_PREFIX}pattern_ids").decode(errors="replace").split(","), rank
    )


def merge_into_span(serialized: bytes, annotation: bytes, _: Report) -> bytes:
    if not annotation or NAMESPACE not in serialized:
        return serialized + annotation if annotation else serialized
    span, added = Span.FromString(serialized), Span.FromString(annotation)
    incoming = _list_finding_events(span)
    events_by_name = {event.name: event for event in (*incoming, *added.events)}
    events = list(events_by_name.values())
    indexes_by_priority = sorted(
        range(len(events)), key=lambda index: _get_event_rank(events[index]) < Severity.HIGH.rank
    )
    retained_events = [events[index] for index in sorted(indexes_by_priority[:MAX_EVENTS])]
    other_events = [event for event in span.events if not event.name.startswith(NAMESPACE)]
    summary = _merge_summaries(
        remove_own_attributes(span.attributes),
        list(added.attributes),
        [event.name for event in events],
        retained_events,
    )
    del span.events[:]
    span.events.extend([*other_events, *retained_events])
    span.attributes.extend(summary)
    return span.SerializeToString()


def merge_into_log_record(serialized: bytes, annotation: bytes, _: Report) -> bytes:
    if not annotation or NAMESPACE not in serialized:
        return serialized + annotation if annotation else serialized
    record, added = LogRecord.FromString(serialized), list(LogRecord.FromString(annotation).attributes)
    incoming = remove_own_attributes(record.attributes)
    pattern_id_lists = (
        get_attribute_text(index_attributes(attributes), f"{_PREFIX}pattern_ids").split(b",")
        for attributes in (incoming, added)
    )
    event_names = list(
        dict.fromkeys(NAMESPACE + name for pattern_ids in pattern_id_lists for name in pattern_ids if name)
    )
    record.attributes.extend(
        _merge_summaries(incoming, added, event_names, [Event(name=name) for name in event_names[:MAX_EVENTS]])
    )
    return record.SerializeToString()


def _merge_summaries(
    incoming: list[KeyValue], added: list[KeyValue], event_names: list[bytes], retained_events: list[Event]
) -> list[KeyValue]:
    """The summary with the higher severity supplies the severity and the signature."""
    summaries = sorted((index_attributes(added), index_attributes(incoming)), key=_get_severity_rank)
    values = {**summaries[0], **summaries[1]}
    if event_names:
        incoming_omitted_count = read_value(index_attributes(incoming).get(f"{_PREFIX}omitted", b"")[:12])
        finding_count = len(event_names) + (incoming_omitted_count if isinstance(incoming_omitted_count, int) else 0)
        values[f"{_PREFIX}count"] = write_value(finding_count)
        values[f"{_PREFIX}pattern_ids"] = write_value(
            b",".join(event.name.removeprefix(NAMESPACE) for event in retained_events)
        )
        if finding_count > len(retained_events):
            values[f"{_PREFIX}omitted"] = write_value(finding_count - len(retained_events))
    return [KeyValue(key=key.encode(), value=value) for key, value in values.items()]


def _list_finding_events(span: Span) -> list[Event]:
    return [event for event in span.events if event.name.startswith(NAMESPACE)]


def _get_event_rank(event: Event) -> int:
    return _get_severity_rank(index_attributes(event.attributes))


def _get_severity_rank(attributes: Attributes) -> int:
    return _RANKS.get(get_attribute_text(attributes, f"{_PREFIX}severity"), -1)
