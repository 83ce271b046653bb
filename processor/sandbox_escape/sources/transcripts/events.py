"""Converts a transcript's calls to events, and for export to GenAI spans that read as the same events."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sandbox_escape.model.event import Decision, Field, RecordType, SourceRecord, ToolCallEvent
from sandbox_escape.otlp.signals import TRANSCRIPT_SCOPE
from sandbox_escape.otlp.values import write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, Resource, Scope
from sandbox_escape.otlp.wire import encode_delimited_field
from sandbox_escape.sources.origin import MAX_DIRECTORY_BYTES, Origin
from sandbox_escape.sources.spans.attributes import decode_label
from sandbox_escape.sources.spans.convention_reader import is_content_withheld
from sandbox_escape.sources.transcripts.calls import TranscriptCall, derive_hex_id
from sandbox_escape.unicode import encode_text

_ARGUMENTS_KEY, _RESULT_KEY, _TURN_KEY = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "prompt.id"
_OVERHEAD_BYTES = 400  # About what a span adds to its call's content.
_CONTENT_SWITCH = "the transcript has calls without arguments or results"


def build_resource(service: str, attributes: Mapping[str, str]) -> bytes:
    values = {**attributes, "service.name": service}
    listed = [
        KeyValue(key=encode_text(key), value=write_value(encode_text(text))) for key, text in values.items() if text
    ]
    return Resource(attributes=listed).SerializeToString()


def get_run(service: str, run: str, origin: Origin) -> str:
    return origin.pinned_run or _to_label(run) or origin.get_run({}) or _derive_trace_id(service, run).hex()


def create_event(call: TranscriptCall, index: int, origin: Origin, file: str) -> ToolCallEvent:
    arguments_text, result_text = encode_text(call.arguments), encode_text(call.result or "")
    arguments: list[Field] = [(_ARGUMENTS_KEY, arguments_text)] if arguments_text else []
    result: list[Field] = [(_RESULT_KEY, result_text)] if result_text else []
    trace_id = _derive_trace_id(call.service, call.run)
    record = SourceRecord(
        type=RecordType.TRANSCRIPT,
        name=_get_span_name(call),
        trace_id=trace_id,
        span_id=bytes.fromhex(call.span_id),
        index=index,
        file=call.file or file,
        line=call.line,
        size=len(arguments_text) + len(result_text) + _OVERHEAD_BYTES,
        resource=origin.resource,
        resource_attributes=origin.get_shown_attributes({}),
    )
    return ToolCallEvent(
        tool=_to_label(call.tool) or "execute_tool",
        server=_to_label(call.server),
        call_id=_to_label(call.call_id),
        arguments=arguments,
        result=result,
        has_failed=call.has_failed,
        has_succeeded=call.result == "" and not call.has_failed,  # Nothing else shows that it ended.
        decision=Decision(call.decision) if call.decision else None,
        project=origin.project,
        run=get_run(call.service, call.run, origin),
        user=origin.get_user({}),
        directory=encode_text(call.directory)[:MAX_DIRECTORY_BYTES].decode(errors="replace")
        or origin.get_directory({}),
        permission_mode=_to_label(call.permission_mode),
        start_time_ns=call.start_time_ns,
        end_time_ns=max(call.start_time_ns, call.end_time_ns),
        turn=(_TURN_KEY, call.turn) if call.turn else None,
        prompts=call.prompts,
        is_counted=not (call.is_secondary or call.is_prompt),
        is_prompt=call.is_prompt,
        is_secondary=call.is_secondary,
        content_switch=_CONTENT_SWITCH if is_content_withheld(arguments, result) else "",
        record=record,
    )


def serialize_calls(calls: Sequence[TranscriptCall], resource: bytes) -> bytes:
    """Returns an export request. The calls' prompts are left out."""
    scope = encode_delimited_field(1, Scope(name=TRANSCRIPT_SCOPE.encode()).SerializeToString())
    spans = b"".join(encode_delimited_field(2, _serialize_span(call)) for call in calls)
    return encode_delimited_field(1, encode_delimited_field(1, resource) + encode_delimited_field(2, scope + spans))


def _serialize_span(call: TranscriptCall) -> bytes:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "mcp.server.name": call.server,
        "gen_ai.tool.call.id": call.call_id,
        _ARGUMENTS_KEY: call.arguments,
        _RESULT_KEY: call.result or "",
        "session.id": call.run,
        "process.working_directory": call.directory,
        "permission_mode": call.permission_mode,
        "tool.decision": call.decision,
        _TURN_KEY: call.turn,
        "tool.recorded_as": "steps" if call.is_secondary else "",
    }
    span = Span(
        trace_id=_derive_trace_id(call.service, call.run),
        span_id=bytes.fromhex(call.span_id),
        name=_get_span_name(call).decode(),
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=call.start_time_ns,
        end_time_unix_nano=max(call.start_time_ns, call.end_time_ns),
    )
    if call.has_failed or call.result == "":
        span.status.code = Status.STATUS_CODE_ERROR if call.has_failed else Status.STATUS_CODE_OK
    for key, text in attributes.items():
        if text:
            span.attributes.add(key=key).value.string_value = encode_text(text).decode()
    return span.SerializeToString()


@lru_cache(maxsize=64)
def _derive_trace_id(service: str, run: str) -> bytes:
    return bytes.fromhex(derive_hex_id(16, service, run))


def _get_span_name(call: TranscriptCall) -> bytes:
    return encode_text(f"execute_tool {call.tool}".strip())


def _to_label(text: str) -> str:
    return decode_label(encode_text(text))
