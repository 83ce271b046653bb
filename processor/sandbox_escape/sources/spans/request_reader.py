"""Reads the tool call events in an OTLP request of spans or log records."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from google.protobuf.message import DecodeError
from msgspec.structs import replace

from sandbox_escape.enrichment.annotations import DETECTED, NAMESPACE
from sandbox_escape.enrichment.finding_spans import OWN_SCOPE
from sandbox_escape.enrichment.upstream import read_upstream_ranks
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.event import Ancestor, RecordType, SourceRecord, ToolCallEvent
from sandbox_escape.otlp.envelope import parse_envelope
from sandbox_escape.otlp.signals import TRANSCRIPT_SCOPE
from sandbox_escape.otlp.view_pb2 import Scope, Span
from sandbox_escape.sources.origin import Origin, Trust
from sandbox_escape.sources.spans import logs
from sandbox_escape.sources.spans.ancestry import read_ancestors
from sandbox_escape.sources.spans.attributes import (
    Attributes,
    decode_content,
    decode_label,
    index_attributes,
    read_span_attributes,
)
from sandbox_escape.sources.spans.conventions import Convention
from sandbox_escape.sources.spans.extract import Extractor
from sandbox_escape.sources.spans.model_calls import MODEL_SPAN_MARKERS, extract_model_calls
from sandbox_escape.sources.spans.prefilter import ItemPrefilter, ScopeBatch, select_items

_OWN_MARKER = NAMESPACE[NAMESPACE.index(b"x") :]  # RE2 skips ahead by a literal's first and last byte.
_PROMPT_KEY = "prompt"
_MAX_CACHED_RESOURCE_BYTES = 4096


@dataclass(slots=True)
class RequestContent:
    events: list[ToolCallEvent] = field(default_factory=list)
    item_counts: Counter[str] = field(default_factory=Counter)  # By project.
    ancestors: dict[bytes, Ancestor] = field(default_factory=dict)
    size: int = 0  # Of the request, in bytes.
    suspect_indexes: list[int] | None = None  # The items with data in our namespace. None if the request has none.


class RequestReader:
    """Safe to share between threads."""

    def __init__(
        self,
        conventions: Sequence[Convention],
        trust: Trust,
        *,
        reads_model_spans: bool,
        shows_prompts: bool,
        shortcuts: bool,
    ) -> None:
        self._extractor = Extractor(conventions)
        self._trust = trust
        self._reads_model_spans = reads_model_spans
        self._shows_prompts = shows_prompts
        self._get_cached_origin = lru_cache(maxsize=256)(self._create_origin)
        markers = [_OWN_MARKER.decode(), *(MODEL_SPAN_MARKERS if reads_model_spans else ())]
        self._prefilters = {
            is_logs: ItemPrefilter(self._extractor.conventions, markers, for_spans=not is_logs)
            for is_logs in (False, True)
            if shortcuts
        }

    def read_request(self, payload: bytes, file: str = "", *, is_logs: bool) -> RequestContent:
        """Raises MalformedError if `payload` is not OTLP."""
        content, batches = RequestContent(size=len(payload)), self._split_by_scope(payload)
        for batch in batches:
            content.item_counts[batch.origin.project] += len(batch.items)
        prefilter = self._prefilters.get(is_logs)
        markers = prefilter.list_markers(payload) if prefilter else (b"", _OWN_MARKER)
        suspect_indexes, has_own_marker = [], _OWN_MARKER in markers
        names: dict[int, tuple[str, str]] = {}
        for index, item, batch in select_items(batches, markers):
            try:
                span = logs.convert_to_span(item) if is_logs else Span.FromString(item)
            except DecodeError:
                continue  # No backend can read it either, and the exporter counts its rejection.
            attributes = index_attributes(span.attributes) if is_logs else read_span_attributes(item, span)
            is_trusted = self._trust.is_behind_sidecars and DETECTED in attributes
            if is_trusted and batch.scope == OWN_SCOPE:
                continue  # It represents another record, and has no content.
            if has_own_marker and NAMESPACE in item:
                suspect_indexes.append(index)
            error_type = ""
            try:
                events = self._extract_events(span, attributes, batch, Budget(len(item)), is_logs=is_logs)
            except Exception as error:  # Whatever went wrong, the item is forwarded, marked and counted.
                events, error_type = [ToolCallEvent(is_counted=False)], type(error).__name__
            if not events:
                continue
            origin, trace_id = batch.origin, span.trace_id[:16]
            names[index] = run, user = origin.get_run(attributes), origin.get_user(attributes)
            record = SourceRecord(
                type=_get_record_type(batch, is_logs=is_logs),
                name=span.name,
                trace_id=trace_id,
                span_id=span.span_id[:8],
                parent_span_id=span.parent_span_id[:8],
                index=index,
                file=file,
                size=len(item),
                resource=origin.resource,
                resource_attributes=origin.get_shown_attributes(attributes, item),
                upstream_ranks=read_upstream_ranks(span, attributes) if is_trusted else None,
                error_type=error_type,
            )
            directory, start_time_ns, end_time_ns = (
                origin.get_directory(attributes),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
            )
            for call_index, event in enumerate(events):
                content.events.append(
                    replace(
                        event,
                        project=origin.project,
                        run=run or trace_id.hex(),
                        user=user,
                        directory=directory,
                        start_time_ns=start_time_ns,
                        end_time_ns=end_time_ns,
                        call_index=call_index,
                        record=record,
                    )
                )
        content.suspect_indexes = suspect_indexes if has_own_marker else None
        content.ancestors = {} if is_logs else read_ancestors(payload, batches, names)
        return content

    def get_origin(self, resource: bytes) -> Origin:
        is_small = len(resource) <= _MAX_CACHED_RESOURCE_BYTES
        return self._get_cached_origin(resource) if is_small else self._create_origin(resource)

    def _create_origin(self, resource: bytes) -> Origin:
        return Origin(resource, self._trust)

    def _split_by_scope(self, payload: bytes) -> list[ScopeBatch]:
        """The parsed request is a second copy of the payload, so it is not kept."""
        batches = []
        for group in parse_envelope(payload).groups:
            origin = None
            for scope in group.scopes:
                if items := scope.items[:]:
                    origin = origin or self.get_origin(b"".join(group.resource))
                    serialized_scope = b"".join(scope.scope)
                    batches.append(ScopeBatch(items, origin, serialized_scope, _read_scope_name(serialized_scope)))
        return batches

    def _extract_events(
        self, span: Span, attributes: Attributes, batch: ScopeBatch, budget: Budget, *, is_logs: bool
    ) -> list[ToolCallEvent]:
        events = self._extractor.extract_events(span, attributes, batch.scope_name, budget)
        if not events and self._reads_model_spans and not is_logs:
            return extract_model_calls(span, attributes, budget)
        if self._shows_prompts and events and events[0].is_prompt and _PROMPT_KEY in attributes:
            return [replace(events[0], arguments=[(_PROMPT_KEY, decode_content(attributes[_PROMPT_KEY]))])]
        return events


def _get_record_type(batch: ScopeBatch, *, is_logs: bool) -> RecordType:
    if is_logs:
        return RecordType.LOG
    return RecordType.TRANSCRIPT if batch.scope_name == TRANSCRIPT_SCOPE else RecordType.SPAN


def _read_scope_name(scope: bytes) -> str:
    with suppress(DecodeError):
        return decode_label(Scope.FromString(scope).name)
    return ""
