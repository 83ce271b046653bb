import base64
import gzip
import io
import json
import tracemalloc

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from sandbox_escape import MalformedError
from sandbox_escape.otlp.json_writer import write_json
from sandbox_escape.sources.files.file_reader import FileReader
from sandbox_escape.sources.files.unsupported_formats import UnsupportedFormatError
from sandbox_escape.sources.transcripts.events import build_resource, serialize_calls
from tests.support.spans import DATA, RESULT, build_tool_span, encode_request, parse_spans
from tests.support.transcripts import encode_json_lines

CLAUDE, CODEX = ((DATA / "transcripts" / f"{name}.jsonl").read_bytes() for name in ("claude-code", "codex"))
JAEGER = json.loads((DATA / "inputs" / "jaeger-ui.json").read_text())
STATUS_CODE_ERROR = 2


def read_batches(content):
    return list(
        FileReader().read_batches(io.BytesIO(content if isinstance(content, bytes) else json.dumps(content).encode()))
    )


def encode_batch(batch):
    return serialize_calls(batch.calls, build_resource(batch.calls[0].service, {})) if batch.calls else batch.payload


def read_spans(content):
    return parse_spans(b"".join(encode_batch(batch) for batch in read_batches(content)))


def get_string_attributes(span):
    return {attribute.key: attribute.value.string_value for attribute in span.attributes}


@pytest.mark.parametrize("content", [CLAUDE, CODEX], ids=["claude-code", "codex"])
def test_a_transcript_gives_a_span_for_each_call(content):
    spans = sorted(read_spans(content), key=lambda span: get_string_attributes(span)["gen_ai.tool.call.id"])
    assert [span.status.code == STATUS_CODE_ERROR for span in spans] == [False, True, False, False]
    assert [RESULT in get_string_attributes(span) for span in spans] == [True, True, True, False]
    assert len({span.span_id for span in spans}) == 4
    assert len({(span.trace_id, get_string_attributes(span)["session.id"]) for span in spans}) == 1
    assert spans[0].end_time_unix_nano - spans[0].start_time_unix_nano == 10**9
    assert spans[0].start_time_unix_nano % (60 * 10**9) in (2_250_000_000, 3_250_000_000)
    assert "os.system" not in str(spans) and "AAAA" not in str(spans)


@pytest.mark.parametrize("content", [CLAUDE, CODEX], ids=["claude-code", "codex"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: b'{"type": "new-kind"}\n' + text + b'{"anything": 1}\n',
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=1).encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "unknown lines", "array"],
)
def test_transcript_encoding_does_not_change_the_spans(content, transform):
    assert read_spans(transform(content)) == read_spans(content)


def test_malformed_line_does_not_hide_other_lines():
    spans, lines = [], CLAUDE.splitlines(keepends=True)
    with pytest.raises(MalformedError, match="line 3: not valid JSON"):
        for batch in FileReader().read_batches(io.BytesIO(b"".join([*lines[:2], b'{"cut": {"of\n', *lines[2:]]))):
            spans += parse_spans(encode_batch(batch))
    assert spans == read_spans(CLAUDE)


@pytest.mark.parametrize("replacement", [None, 1, 1.5, "x", [], [1], {}, {"type": []}, "\ud83d"])
@pytest.mark.parametrize("content", [CLAUDE, CODEX, encode_json_lines(JAEGER)], ids=["claude-code", "codex", "jaeger"])
def test_any_value_type_at_any_path_is_parsed_or_reported_with_its_line(content, replacement):
    def generate_variants(value):
        yield replacement
        if isinstance(value, dict):
            yield from (value | {key: variant} for key in value for variant in generate_variants(value[key]))
        elif isinstance(value, list):
            yield from ([variant] for member in value for variant in generate_variants(member))

    first_line = content.splitlines(keepends=True)[0]
    for document in (variant for line in content.splitlines() for variant in generate_variants(json.loads(line))):
        try:
            read_spans(first_line + encode_json_lines(document))
        except MalformedError as error:
            assert "line 2" in str(error)


@pytest.mark.parametrize(
    ("output", "is_failed"),
    [
        ("Exit code: 127\nWall time: 0 seconds\nOutput:\n", True),
        ("Exit code: 0\nWall time: 0 seconds\nOutput:\nProcess exited with code 1", False),
        (json.dumps({"output": "", "metadata": {"exit_code": 2, "duration_seconds": 0.1}}), True),
        ("approval policy is Never; reject command", True),
        ("exec command rejected by user", True),
        ({"content": "no", "success": False}, True),
        ([{"type": "input_text", "text": "fine"}], False),
    ],
)
def test_failure_formats_in_a_legacy_codex_transcript(output, is_failed):
    header = {"id": "s", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    call = {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "c"}
    (span,) = read_spans(
        encode_json_lines(header, call, {"type": "function_call_output", "call_id": "c", "output": output})
    )
    assert (span.name, span.status.code == STATUS_CODE_ERROR) == ("execute_tool shell", is_failed)


def test_memory_does_not_grow_with_calls_that_never_end():
    contents = ([{"type": "tool_use", "id": str(index), "name": "Bash", "input": "x" * 4000}] for index in range(3000))
    stream = io.BytesIO(
        encode_json_lines(
            *({"type": "assistant", "sessionId": "s", "message": {"content": content}} for content in contents)
        )
    )
    tracemalloc.start()
    call_count = sum(len(batch.calls) for batch in FileReader().read_batches(stream))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (call_count, peak_bytes < 6 << 20) == (3000, True)


def test_equal_calls_in_a_corpus_stay_distinct():
    assert len({span.span_id for span in read_spans(encode_json_lines(*[{"run": "a", "arguments": "ls"}] * 3))}) == 3


@pytest.mark.parametrize(
    "wrap",
    [
        lambda resources: {"batches": resources},
        lambda resources: {"trace": {"resourceSpans": resources}},
        lambda resources: {"result": {"resourceSpans": resources}},
    ],
    ids=["Tempo", "Tempo v2", "Jaeger v3"],
)
def test_wrapped_otlp_with_base64_ids(wrap):
    span = build_tool_span("ls")
    text = write_json(encode_request(span)).decode()
    for raw_id in (span.trace_id, span.span_id):
        text = text.replace(raw_id.hex(), base64.b64encode(raw_id).decode())
    assert read_spans(wrap(json.loads(text)["resourceSpans"])) == [span]


def test_jaeger_keeps_status_parent_and_events():
    trace = json.loads(json.dumps(JAEGER["data"][0]))
    fields = [{"key": "event", "value": "tool.output"}, {"key": "output", "value": "hello"}]
    references = [{"refType": "CHILD_OF", "spanID": "7"}]
    trace["spans"][0] |= {"traceID": "abc", "references": references, "logs": [{"timestamp": 5, "fields": fields}]}
    trace["spans"][0]["tags"].append({"key": "error", "type": "bool", "value": True})
    (span,) = read_spans(trace)
    assert (int.from_bytes(span.trace_id), int.from_bytes(span.parent_span_id)) == (0xABC, 7)
    assert (span.status.code, span.end_time_unix_nano - span.start_time_unix_nano) == (STATUS_CODE_ERROR, 10**6)
    assert [(event.name, get_string_attributes(event)) for event in span.events] == [
        ("tool.output", {"output": "hello"})
    ]


@pytest.mark.parametrize("file", sorted((DATA / "agents").glob("*.binpb")), ids=lambda file: file.name)
def test_protobuf_logs_are_distinguished_from_traces(file):
    assert {batch.signal for batch in read_batches(file.read_bytes())} == {file.name.split(".")[-2]}


METRICS = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "a", "gauge": {}}]}]}])


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"name,value\na,1\n", "CSV"),
        (b"\n# Notes\n", "text"),
        (b"\0\0\0\x01Bud1", "binary data"),
        (gzip.compress(b"a".ljust(257, b"\0") + b"ustar"), "tar archive"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"// Saved today.\n{}", "below a comment"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"a": 1, // Why.\n}', "damaged JSON"),
        ([{"traceId": "a", "id": "b"}], "Zipkin"),
        ({"traces": [{"traceID": "a"}]}, "search in Tempo"),
        ({"traces": [{"request_id": "a"}]}, "MLflow's traces without their spans"),
        ({"id": "a", "timestamp": "", "observations": ["b"]}, "Langfuse's traces without"),
        ([{"ts": 1, "type": "say", "say": "text"}], "Cline or Roo displayed"),
        ({"data": None, "errors": [{"code": 404}]}, "Jaeger without traces"),
        ({"name": "shop", "type": "module"}, "JSON with the keys name, type"),
        ({"resourceMetrics": []}, "metrics"),
        (METRICS.SerializeToString(), "metrics"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named_in_the_error(content, kind):
    with pytest.raises(UnsupportedFormatError, match=f"seems to be .*{kind}.*; "):
        read_batches(content)
