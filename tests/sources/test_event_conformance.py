"""Spans, log records and transcripts yield the same event for the same call."""

import io
import json

import msgspec
import pytest

from sandbox_escape.model.event import RecordType, ToolCallEvent
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.origin import Trust
from sandbox_escape.sources.spans.request_reader import RequestReader
from sandbox_escape.sources.transcripts.events import build_resource, create_event, serialize_calls
from tests.support.logs import build_log_record
from tests.support.spans import DATA, build_tool_span, encode_request
from tests.support.transcripts import START, format_transcript

READER = RequestReader((), Trust(None, {}, False), reads_model_spans=False, shows_prompts=False, shortcuts=True)
ARGUMENTS, RESULT, DIRECTORY = {"command": "cat naïve.txt"}, "No such file", "/home/ada/shop"
START_NS = int(START.timestamp()) * 10**9
COMMON_ATTRIBUTES = {"session.id": "run", "process.working_directory": DIRECTORY}
TRANSCRIPTS = [
    path
    for name in ("recorded", "written")
    for path in sorted((DATA / name).iterdir())
    if path.suffix != ".binpb" and path.name != "expected.json"
]


def read_span():
    attributes = COMMON_ATTRIBUTES | {"gen_ai.tool.call.id": "call-0", "error.type": "ToolError"}
    times = {"start_time_unix_nano": START_NS, "end_time_unix_nano": START_NS + 10**9}
    span = build_tool_span(json.dumps(ARGUMENTS), RESULT, "Bash", attributes, **times)
    return READER.read_request(encode_request(span, service="claude-code"), is_logs=False).events


def read_log_record():
    content = {"tool_name": "Bash", "tool_use_id": "call-0", "tool_input": json.dumps(ARGUMENTS), "error": RESULT}
    attributes = COMMON_ATTRIBUTES | content | {"success": "false"}
    log_record = build_log_record("claude_code.tool_result", attributes, time_unix_nano=START_NS)
    return READER.read_request(encode_request(log_record, service="claude-code"), is_logs=True).events


def read_transcript():
    text = format_transcript([{"tool": "Bash", "arguments": ARGUMENTS, "result": RESULT, "error": True}], DIRECTORY)
    (batch,) = FileReader().read_batches(io.BytesIO(text.encode()))
    return create_events(batch.calls)


def create_events(calls):
    origin = READER.get_origin(build_resource(calls[0].service, {}))
    return [create_event(call, index, origin, "") for index, call in enumerate(calls)]


@pytest.mark.parametrize(
    ("read_events", "record_type"),
    [(read_span, RecordType.SPAN), (read_log_record, RecordType.LOG), (read_transcript, RecordType.TRANSCRIPT)],
)
def test_each_source_yields_the_same_frozen_event(read_events, record_type):
    (event,) = read_events()
    assert (type(event), event.record.type) == (ToolCallEvent, record_type)
    assert (event.project, event.run, event.directory) == ("claude-code", "run", DIRECTORY)
    assert (event.tool, event.call_id, event.start_time_ns) == ("Bash", "call-0", START_NS)
    assert [json.loads(value) for _, value in event.arguments] == [ARGUMENTS]
    assert [value for _, value in event.result] == [RESULT.encode()]
    assert (event.has_failed, event.has_succeeded, event.is_counted, event.content_switch) == (True, False, True, "")
    assert event.record.resource_attributes == {"service.name": "claude-code"}
    with pytest.raises(AttributeError):
        event.tool = "other"


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.name)
def test_an_exported_transcript_reads_as_the_same_events(path):
    def normalize(event):
        """Prompts and line numbers are not exported, and the span adds to the size."""
        return msgspec.structs.replace(
            event,
            prompts=(),
            content_switch=bool(event.content_switch),
            record=msgspec.structs.replace(event.record, line=0, size=0),
        )

    with path.open("rb") as file:
        batches = list(FileReader(path).read_batches(file))
    assert batches
    for batch in batches:
        events = create_events(batch.calls)
        exported = READER.read_request(serialize_calls(batch.calls, events[0].record.resource), is_logs=False)
        assert list(map(normalize, exported.events)) == list(map(normalize, events))
