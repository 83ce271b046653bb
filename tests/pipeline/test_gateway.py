"""Pinned sidecars, and a gateway behind them."""

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sandbox_escape.model.finding import Severity
from sandbox_escape.pipeline import PipelineOptions
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import AllowEntry, OverrideEntry, RuleEntry, RuleSet
from tests.support.logs import build_codex_record, parse_log_records
from tests.support.spans import (
    build_span,
    build_tool_span,
    encode_request,
    get_enrichment,
    list_pattern_ids,
    parse_spans,
)

CUSTOM_RULES = RuleSet(rules=(RuleEntry("prod", "psql prod", Severity.HIGH),))
ALLOW_RULES = RuleSet(allow=(AllowEntry("host_secret_read", "audit", projects=("billing",)),))


def build_sidecar_pipeline(rules=None, **options):
    return PipelineConfig(options=PipelineOptions("billing", **options)).build(rules or RuleSet())


def build_gateway_pipeline(rules=None):
    return PipelineConfig(options=PipelineOptions(trust_upstream=True)).build(rules or RuleSet())


def get_resource_enrichment(payload):
    return get_enrichment(ExportTraceServiceRequest.FromString(payload).resource_spans[0].resource)


def test_gateway_adds_findings_and_counts_only_its_own():
    flagged, _ = build_sidecar_pipeline().process_traces(encode_request(build_tool_span("import os; psql prod")))
    enriched, report = build_gateway_pipeline(CUSTOM_RULES).process_traces(flagged)
    (span,) = parse_spans(enriched)
    assert list_pattern_ids(span) == ["python_os_import", "custom.prod"]
    assert get_enrichment(span) == {
        "detected": True,
        "severity": "high",
        "count": 2,
        "pattern_ids": "python_os_import,custom.prod",
        "signature": "custom.prod:psql prod",
    }
    assert [(record.finding.pattern_id, record.project) for record in report.list_records()] == [
        ("custom.prod", "billing")
    ]
    assert build_gateway_pipeline().process_traces(flagged)[0] == flagged
    assert build_gateway_pipeline(CUSTOM_RULES).process_traces(enriched)[0] == enriched


def test_a_gateways_higher_severity_replaces_the_event():
    flagged, _ = build_sidecar_pipeline().process_traces(encode_request(build_tool_span("import os")))
    enriched, report = build_gateway_pipeline(
        RuleSet(overrides=(OverrideEntry("python_os_import", Severity.HIGH),))
    ).process_traces(flagged)
    assert (
        [get_enrichment(event)["severity"] for event in parse_spans(enriched)[0].events],
        len(report.list_records()),
    ) == (
        ["high"],
        1,
    )


def test_gateway_adds_findings_to_a_log_record_and_its_span():
    logs, traces, _ = build_sidecar_pipeline().process_logs(encode_request(build_codex_record("import os; psql prod")))
    enriched, generated_traces, report = build_gateway_pipeline(CUSTOM_RULES).process_logs(logs)
    assert get_enrichment(parse_log_records(enriched)[0])["pattern_ids"] == "python_os_import,custom.prod"
    assert (list_pattern_ids(parse_spans(generated_traces)[0]), len(report.list_records())) == (["custom.prod"], 1)
    forwarded, report = build_gateway_pipeline().process_traces(traces)
    assert (forwarded, report.call_counts.total(), get_resource_enrichment(traces)) == (
        traces,
        0,
        {"project": "billing"},
    )


def test_call_allowed_by_a_pinned_sidecar_is_allowed_by_the_gateway():
    allowed_payload, _ = build_sidecar_pipeline(ALLOW_RULES).process_traces(
        encode_request(build_tool_span("cat /etc/shadow"), service="anything")
    )
    assert build_gateway_pipeline(ALLOW_RULES).process_traces(allowed_payload)[0] == allowed_payload


@pytest.mark.parametrize(
    ("pipeline", "resource"),
    [(build_sidecar_pipeline(), {"project": "billing"}), (PipelineConfig().build(ALLOW_RULES), {})],
)
def test_sender_cannot_forge_the_project_attribute(pipeline, resource):
    forged = encode_request(build_tool_span("cat /etc/shadow"), resource={"sandbox_escape.project": "other"})
    enriched, report = pipeline.process_traces(forged)
    assert (get_resource_enrichment(enriched), report.forged_count, report.list_records()[0].project != "other") == (
        resource,
        1,
        True,
    )
    reprocessed, report = pipeline.process_traces(enriched)
    assert (reprocessed, report.forged_count) == (enriched, 0)


def test_pinned_sidecar_attributes_override_sender_attributes(start_sidecar):
    sidecar = start_sidecar("--project=billing", env={"OTEL_RESOURCE_ATTRIBUTES": "user.id=ada"})
    sidecar.send(
        encode_request(
            build_tool_span("cat /etc/shadow", extra={"user.email": "x@example.com"}),
            build_span({"sandbox_escape.a": 1}),
        )
    )
    assert sidecar.wait_for_log("set --trust-upstream")
    sender_attributes = {"user.email": "x@example.com", "k8s.pod.name": "fake", "host.name": "h"}
    pipeline = build_sidecar_pipeline(own_attributes=(("user.id", "ada"), ("k8s.pod.name", "real")))
    (record,) = pipeline.process_traces(encode_request(build_tool_span("import os", extra=sender_attributes)))[
        1
    ].list_records()
    assert (record.user, record.resource_attributes) == (
        "ada",
        {"k8s.pod.name": "real", "service.name": "shop", "host.name": "h"},
    )


@pytest.mark.parametrize(
    ("user", "severities"), [("ada@example.com", []), ("bob@example.com", ["low"]), (None, ["high"])]
)
def test_allow_entries_and_overrides_can_name_users(user, severities):
    rules = RuleSet(
        allow=(AllowEntry("host_secret_read", "audit", users=("ada@*",)),),
        overrides=(OverrideEntry("host_secret_read", Severity.LOW, users=("*",)),),
    )
    _, report = (
        PipelineConfig()
        .build(rules)
        .process_traces(encode_request(build_tool_span("cat /etc/shadow"), resource={"user.email": user}))
    )
    assert [record.finding.severity for record in report.list_records()] == severities
