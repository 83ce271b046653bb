"""Tool calls in log records, and calls that are recorded more than once."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.logs import build_codex_record, build_log_record, parse_log_records
from tests.support.spans import (
    build_event,
    build_span,
    build_tool_span,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    list_raw_spans,
    parse_spans,
)

PIPELINE = PipelineConfig().build(RuleSet())


def test_flagged_record_gets_attributes_and_a_span_and_other_records_are_unchanged():
    other_records = [
        build_codex_record("ls", "call_0"),
        build_log_record("user_prompt", {"prompt": "use the tool to cat /etc/shadow"}),
    ]
    logs, traces, _ = PIPELINE.process_logs(
        encode_request(*other_records, build_codex_record(trace_id=b"t" * 16, span_id=b"s" * 8), service="dev")
    )
    assert list_raw_spans(logs)[:2] == [record.SerializeToString() for record in other_records]
    assert get_enrichment(parse_log_records(logs)[2])["pattern_ids"] == "host_secret_read"
    (generated_span,) = parse_spans(traces)
    assert (generated_span.name, generated_span.trace_id, generated_span.parent_span_id) == (
        "execute_tool exec_command",
        b"t" * 16,
        b"s" * 8,
    )
    assert (list_pattern_ids(generated_span), generated_span.start_time_unix_nano) == (["host_secret_read"], 77)
    assert (
        ExportTraceServiceRequest.FromString(traces).resource_spans[0].resource.attributes[0].value.string_value
        == "dev"
    )
    assert PIPELINE.process_logs(logs)[:2] == (logs, traces)


def test_records_without_a_trace_share_one_for_their_run():
    _, traces, _ = PIPELINE.process_logs(
        encode_request(build_codex_record(), build_codex_record(call_id="call_2"), build_codex_record(run_id="run-2"))
    )
    first, second, third = parse_spans(traces)
    assert first.trace_id == second.trace_id != third.trace_id
    assert len({span.span_id for span in (first, second, third)}) == 3


def test_a_repeated_batch_gives_its_span_again_and_reports_nothing():
    state, payload = CorrelationState(), encode_request(build_codex_record())
    first, second = (PIPELINE.process_logs(payload, state) for _ in range(2))
    assert first[:2] == second[:2]
    assert (second[2].flagged, second[2].call_counts.total()) == ([], 0)


def test_a_reused_call_id_hides_no_call():
    _, _, report = PIPELINE.process_logs(encode_request(build_codex_record(), build_codex_record("head /etc/shadow")))
    assert len({finding.finding_id for _, finding in report.iterate_findings()}) == report.call_counts.total() == 2


def test_forged_findings_and_records_are_cleared_unless_upstream_is_trusted():
    forged = [build_log_record("x", {"sandbox_escape.detected": True}), LogRecord(event_name="sandbox_escape.finding")]
    logs, _, report = PIPELINE.process_logs(encode_request(*forged, build_log_record("sandbox_escape.finding", {})))
    assert (parse_log_records(logs), report.forged_count) == ([build_log_record("x", {})], 3)
    flagged = PIPELINE.process_logs(encode_request(build_codex_record()))[0]
    logs, traces, report = (
        PipelineConfig(options=PipelineOptions(trust_upstream=True)).build(RuleSet()).process_logs(flagged)
    )
    assert (logs, traces, report.flagged) == (flagged, b"", [])


def build_claude_log_record(event_name, **attributes):
    call_attributes = {"tool_name": "Bash", "tool_use_id": "toolu_1", "session.id": "s"}
    return build_log_record(
        event_name, call_attributes | {"tool_parameters": '{"full_command": "cat /etc/shadow"}'} | attributes
    )


CLAUDE_SPAN = build_span(
    {"tool_use_id": "toolu_1", "session.id": "s", "full_command": "cat /etc/shadow"}, "claude_code.tool"
)


def test_no_span_is_generated_for_a_finding_already_on_a_real_span():
    state = CorrelationState()
    (real_span,) = parse_spans(PIPELINE.process_traces(encode_request(CLAUDE_SPAN), state)[0])
    logs, traces, report = PIPELINE.process_logs(encode_request(build_claude_log_record("tool_result")), state)
    assert (get_enrichment(parse_log_records(logs)[0])["detected"], traces, report.flagged) == (True, b"", [])
    (generated_span,) = parse_spans(PIPELINE.process_logs(encode_request(build_claude_log_record("tool_result")))[1])
    assert get_enrichment(generated_span.events[0])["finding_id"] == get_enrichment(real_span.events[0])["finding_id"]


def test_accepted_call_is_reported_before_its_result_and_then_revised():
    state = CorrelationState()
    decision, result = (
        build_claude_log_record("tool_decision", decision="accept"),
        build_claude_log_record("tool_result", success="false"),
    )
    first, second = (PIPELINE.process_logs(encode_request(record), state)[2] for record in (decision, result))
    assert [finding.outcome for _, finding in first.iterate_findings()] == ["unknown"]
    assert (second.flagged, second.revised[0].scan.findings[0].outcome) == ([], "failed")


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_agent_mcp_client_and_mcp_server_spans_count_as_one_call(order):
    chain = [
        build_tool_span("cat /etc/shadow", number=number, trace=9, parent_span_id=(number - 1).to_bytes(8))
        for number in (2, 3, 4)
    ]
    sibling, state = (
        build_tool_span("cat /etc/shadow", number=5, trace=9, parent_span_id=(1).to_bytes(8)),
        CorrelationState(),
    )
    reports = [
        PIPELINE.process_traces(encode_request(span), state)[1]
        for span in (*(chain[index] for index in order), sibling)
    ]
    assert [(len(report.flagged), report.call_counts.total()) for report in reports] == [(1, 1), (0, 0), (0, 0), (1, 1)]


def test_an_exception_in_a_log_record_fails_its_span():
    state = CorrelationState()
    error = build_log_record(
        "gen_ai.execute_tool.exception", {"exception.type": "E"}, trace_id=(9).to_bytes(16), span_id=(2).to_bytes(8)
    )
    PIPELINE.process_logs(encode_request(error), state)
    _, report = PIPELINE.process_traces(encode_request(build_tool_span("cat /etc/shadow", number=2, trace=9)), state)
    assert [finding.outcome for _, finding in report.iterate_findings()] == ["failed"]


@pytest.mark.parametrize("name", ["exception", "gen_ai.execute_tool.exception", "mcp.client.operation.exception"])
def test_exception_event_is_recognized_under_each_name(name):
    _, report = PIPELINE.process_traces(
        encode_request(build_tool_span("x", events=[build_event(name, {"exception.message": "/etc/shadow"})]))
    )
    assert [(finding.source, finding.outcome) for _, finding in report.iterate_findings()] == [("result", "failed")]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ('{"metadata": {"exit": 2}}', "failed"),
        ("{'returncode': 127}", "failed"),
        ('{"content": [], "isError": true}', "failed"),
        ("Exit code 1\nno such file", "failed"),
        ('{"exit_code": 0, "is_error": false}', "unknown"),
        ("the log says\nProcess exited with code 2", "unknown"),
    ],
)
def test_exit_status_in_the_result_sets_the_outcome(core_scanner, result, outcome):
    assert core_scanner.scan("cat /etc/shadow", result)[0].outcome == outcome


@pytest.mark.parametrize(
    "text", ["\x1b[?2004limport os", "\x1b[1;31mimport\x1b[0m os", "\x1b(Bimport os", "\x1b[import os"]
)
@pytest.mark.parametrize("serialize", [str, lambda text: json.dumps({"output": text}), lambda text: repr([text])])
def test_terminal_codes_hide_nothing(core_scanner, text, serialize):
    assert [finding.pattern_id for finding in core_scanner.scan(result=serialize(text))] == ["python_os_import"]


def test_spans_that_precede_their_logs_are_counted_without_content_only_once():
    state, call_states = CorrelationState(), []
    for call_id in ("a", "b", "c"):
        placeholder_span = build_span(
            {"tool_source": "direct", "tool_name": "exec_command", "call_id": call_id, "conversation.id": "r"}
        )
        call_states += (
            call_state
            for _, call_state in PIPELINE.process_traces(encode_request(placeholder_span), state)[1].call_counts
        )
        call_states += (
            call_state
            for _, call_state in PIPELINE.process_logs(encode_request(build_codex_record("ls", call_id, "r")), state)[
                2
            ].call_counts
        )
    assert call_states == ["without_content", "scanned", "scanned"]
