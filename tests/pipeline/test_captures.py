import pytest

from sandbox_escape.otlp.json_reader import read_json
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.spans import (
    CAPTURES,
    get_enrichment,
    get_pattern_ids_by_span,
    list_raw_spans,
    parse_spans,
    read_capture,
)

PIPELINE = PipelineConfig().build(RuleSet())
MODEL_SPAN_PIPELINE = PipelineConfig(options=PipelineOptions(scan_model_spans=True)).build(RuleSet())
CONTENT_SWITCHES = {
    "fastmcp.binpb": "no switch",
    "fastmcp-raises.binpb": "no switch",
    "google-adk-capture-true.binpb": "SPAN_ONLY",
    "google-adk-default.binpb": "SPAN_ONLY",
    "google-adk-schema1-hidden.binpb": "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS",
    "langchain-openinference-hidden.binpb": "OPENINFERENCE_HIDE_INPUTS",
    "langchain-openllmetry-hidden.binpb": "TRACELOOP_TRACE_CONTENT",
    "pydantic-ai-hidden.binpb": "include_content",
    "strands-hidden.binpb": "gen_ai_unredacted_attributes",
}


def read_capture_as_protobuf(name):
    return read_json(read_capture(name), Signal.TRACES) if name.endswith(".json") else read_capture(name)


@pytest.mark.parametrize("name", CAPTURES)
def test_findings_are_exact_and_other_spans_are_unchanged(name):
    payload = read_capture_as_protobuf(name)
    enriched, report = PIPELINE.process_traces(payload)
    assert get_pattern_ids_by_span(parse_spans(enriched)) == CAPTURES[name]["expect"]
    for span, original_bytes, enriched_bytes in zip(
        parse_spans(enriched), list_raw_spans(payload), list_raw_spans(enriched), strict=True
    ):
        assert enriched_bytes.startswith(original_bytes) if get_enrichment(span) else enriched_bytes == original_bytes
    assert all(finding.tool == "run_code" for _, finding in report.iterate_findings())
    assert PIPELINE.process_traces(enriched)[0] == enriched


@pytest.mark.parametrize("name", CAPTURES)
def test_missing_content_reports_the_setting_that_enables_it(name):
    switches = PIPELINE.process_traces(read_capture_as_protobuf(name))[1].content_switches
    assert CONTENT_SWITCHES[name] in switches["demo-agent"] if name in CONTENT_SWITCHES else not switches


@pytest.mark.parametrize("name", CAPTURES)
def test_model_spans_give_requested_calls_and_never_the_prompt_or_history(name):
    _, report = MODEL_SPAN_PIPELINE.process_traces(read_capture_as_protobuf(name))
    pattern_ids_by_span = {
        span.span_id: [finding.pattern_id for finding in span.scan.findings] for span in report.flagged
    }
    for span_id, expected in CAPTURES[name].get("with_model_spans_at_least", {}).items():
        assert set(expected) <= set(pattern_ids_by_span[span_id])
    assert len(pattern_ids_by_span.keys() - CAPTURES[name]["expect"].keys()) <= 1
    assert not [finding for _, finding in report.iterate_findings() if "os.system" in finding.snippet]
