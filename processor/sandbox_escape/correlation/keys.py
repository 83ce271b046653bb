"""The keys by which the records of one call find each other."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sandbox_escape.model.event import Link, RecordType, ToolCallEvent
from sandbox_escape.model.ids import derive_id

TRANSCRIPT_KIND = "transcript"
_OUTCOME_KIND = "outcome"
_COMPARED_BYTES = 4096
# Looking up an enum's member is slow enough to show in a profile.
_BY_CALL_ID, _BY_PARENT, _LOG = Link.CALL_ID, Link.PARENT, RecordType.LOG


class CorrelationKeys(NamedTuple):
    record_id: bytes
    kind: Hashable  # A call has at most one record of each kind.
    lookup_keys: Sequence[Hashable]  # Those under which another record may have indexed this call.
    index_keys: Sequence[Hashable]  # Those under which another record may look it up.
    name: bytes = b""  # What all records of the call have in common, if anything.
    tool: str = ""  # Records with different tools, or with different call ids, are different calls.
    call_id: str = ""
    is_ambiguous: bool = False  # Sibling calls have the same name, so none may inherit another's outcome.


def compute_keys(event: ToolCallEvent) -> CorrelationKeys:
    record = event.record
    trace_id, span_id, parent_id = record.trace_id, record.span_id, record.parent_span_id
    record_id, kind, is_log = b"%b%b%d" % (trace_id, span_id, event.call_index), hash(record.name), record.type is _LOG
    if event.link is _BY_CALL_ID and event.call_id:
        name = derive_id(event.run.encode(), (event.link_id or event.call_id).encode())
        if event.link_id:
            return CorrelationKeys(record_id, hash((kind, event.tool)), (name,), (name,), name)
        # A denial represents its call as a result does, so a result with the same id is another call.
        return CorrelationKeys(
            record_id, _OUTCOME_KIND if event.is_counted and is_log else kind, (name,), (name,), name
        )
    if event.link is _BY_PARENT and (group_id := span_id if event.is_parent else parent_id):
        name = derive_id(trace_id + group_id, event.tool.encode())
        return CorrelationKeys(record_id, kind, (name,), (name,), name, is_ambiguous=True)
    # A span indexes its call under its own id for its children, and under a hash of its parent's id for that parent.
    own_key, parent_key = trace_id + span_id, trace_id + parent_id
    lookup_keys: list[Hashable] = [own_key, hash(own_key), parent_key] if parent_id else [own_key, hash(own_key)]
    index_keys: list[Hashable] = [own_key, hash(parent_key)] if parent_id else [own_key]
    if event.call_id:
        # A span and a log record may share only this. Two spans that do are two calls, as models reuse ids.
        lookup_keys.append(hash((trace_id, event.call_id, not is_log)))
        index_keys.append(hash((trace_id, event.call_id, is_log)))
    return CorrelationKeys(record_id, hash((kind, parent_id)), lookup_keys, index_keys, b"", event.tool, event.call_id)


def add_transcript_keys(keys: CorrelationKeys, event: ToolCallEvent) -> CorrelationKeys:
    """Lets a transcript's record and a telemetry record find each other, by their call id or their arguments."""
    is_transcript = event.record.type is RecordType.TRANSCRIPT
    names: list[Hashable] = [event.call_id] if event.call_id else []
    if (is_transcript or not names) and event.arguments and isinstance(text := event.arguments[0][1], bytes):
        names.append((event.tool, text[:_COMPARED_BYTES].translate(None, b" \n")[: _COMPARED_BYTES // 4]))
    return keys._replace(
        kind=TRANSCRIPT_KIND if is_transcript else keys.kind,
        tool="" if is_transcript else keys.tool,
        lookup_keys=[*keys.lookup_keys, *(hash((event.run, name, not is_transcript)) for name in names)],
        index_keys=[*keys.index_keys, *(hash((event.run, name, is_transcript)) for name in names)],
    )
