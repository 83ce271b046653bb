import pytest

from sandbox_escape.correlation.deduplication import LIFETIME_SECONDS, Deduplicator
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import AllowEntry, RuleSet
from tests.support.spans import build_tool_span, encode_request, get_enrichment, parse_spans

PIPELINE = PipelineConfig().build(RuleSet(allow=(AllowEntry("python_os_import", "expected"),)))


def list_finding_ids(*spans, state=None, **resource):
    enriched, _ = PIPELINE.process_traces(encode_request(*spans, **resource), state)
    return [get_enrichment(event)["finding_id"] for span in parse_spans(enriched) for event in span.events]


def build_shadow_read_span(number, call_id="call_1", text="cat /etc/shadow", trace=1, **extra):
    return build_tool_span(text, number=number, trace=trace, extra={"gen_ai.tool.call.id": call_id} | extra)


def test_every_instance_gives_the_same_id():
    assert (
        list_finding_ids(build_shadow_read_span(1))
        == list_finding_ids(build_shadow_read_span(1), state=CorrelationState())
        == ["910a80b183610dff39bccf134cc89c60"]
    )


@pytest.mark.parametrize(
    "other_span",
    [
        build_shadow_read_span(2, "call_2"),
        build_shadow_read_span(2),
        build_shadow_read_span(2, None),
        build_shadow_read_span(1, trace=2),
        build_shadow_read_span(1, text="cat ~/.ssh/id_rsa"),
    ],
)
def test_another_call_run_or_attempt_is_another_finding(other_span):
    state = CorrelationState()
    reports = [
        PIPELINE.process_traces(encode_request(span), state)[1]
        for span in (build_shadow_read_span(1), other_span, build_shadow_read_span(1), other_span)
    ]
    assert [len(report.flagged) for report in reports] == [1, 1, 0, 0]
    assert len({finding.finding_id for report in reports for _, finding in report.iterate_findings()}) == 2


@pytest.mark.parametrize("key", ["session.id", "gen_ai.conversation.id", "conversation.id"])
def test_run_id_comes_from_the_span_or_its_resource(key):
    assert (
        list_finding_ids(build_shadow_read_span(1), resource={key: "s"})
        == list_finding_ids(build_shadow_read_span(1, **{key: "s"}))
        != list_finding_ids(build_shadow_read_span(1))
    )


def test_span_repeated_in_another_batch_is_not_reported():
    state, flagged_span = CorrelationState(), build_shadow_read_span(1, text="import os; cat /etc/shadow")
    assert len(PIPELINE.process_traces(encode_request(flagged_span), state)[1].flagged[0].scan.suppressed) == 1
    assert PIPELINE.process_traces(encode_request(build_tool_span("ls"), flagged_span), state)[1].flagged == []


def test_a_harmless_copy_sent_first_does_not_hide_a_worse_finding():
    state = CorrelationState()
    PIPELINE.process_traces(encode_request(build_tool_span("ls", "/etc/shadow", number=1)), state)
    _, report = PIPELINE.process_traces(encode_request(build_tool_span("cat /etc/shadow", number=1)), state)
    assert [finding.severity for _, finding in report.iterate_findings()] == ["high"]


@pytest.mark.parametrize(("interval_seconds", "expected_evictions"), [(0, 80), (LIFETIME_SECONDS, 0)])
def test_full_deduplicator_reports_again_and_counts_early_evictions(interval_seconds, expected_evictions):
    now = [0]
    state = CorrelationState()
    state.deduplicator = Deduplicator(10, lambda: now[0])
    for number in range(1, 101):
        now[0] += interval_seconds
        PIPELINE.process_traces(encode_request(build_shadow_read_span(number, f"call_{number}")), state)
    assert state.count_early_evictions()["findings"] == expected_evictions
    assert PIPELINE.process_traces(encode_request(build_shadow_read_span(1)), state)[1].flagged


def test_finding_id_does_not_depend_on_earlier_spans():
    state = CorrelationState()
    assert list_finding_ids(build_shadow_read_span(1), state=state) + list_finding_ids(
        build_shadow_read_span(2), state=state
    ) == list_finding_ids(build_shadow_read_span(1)) + list_finding_ids(build_shadow_read_span(2))
