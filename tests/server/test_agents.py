"""Real coding agents' runs, through `serve`."""

import json
from collections import Counter
from unittest.mock import ANY

import pytest

from sandbox_escape import Profile
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.otlp.envelope import count_items, parse_envelope, slice_request
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.sidecar import run_command
from tests.support.spans import DATA, get_enrichment, parse_spans

RUNS = json.loads((DATA / "agents" / "expected.json").read_text())
PIPELINE = PipelineConfig(Profile.CORE).build(RuleSet())


def iterate_requests(run, *, reverse_files=False, split=False, reverse_records=False):
    file_names = reversed(run["files"]) if reverse_files else run["files"]
    for name in file_names:
        signal, payload = Signal(name.split(".")[1]), (DATA / "agents" / name).read_bytes()
        if not split:
            yield signal, payload
            continue
        indexes = range(count_items(parse_envelope(payload)))
        for index in reversed(indexes) if reverse_records else indexes:
            yield signal, slice_request(payload, index, index + 1)


def count_findings(spans):
    """A later record may add the arguments or the failure. Spans reach the backend in no fixed order."""
    enrichments = [get_enrichment(event) for span in spans for event in span.events if get_enrichment(event)]
    enrichments.sort(key=lambda enrichment: (enrichment["source"] == "arguments", enrichment["outcome"] == "failed"))
    events = {enrichment["finding_id"]: enrichment for enrichment in enrichments}
    return Counter(
        (enrichment["pattern_id"], enrichment["source"], enrichment["outcome"]) for enrichment in events.values()
    )


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("reverse_files", [False, True], ids=["traces first", "logs first"])
def test_serve_reports_expected_findings_for_every_run(start_sidecar, backend, reverse_files, split):
    sidecar = start_sidecar("--profile=core", env={"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": backend.url})
    for name, run in RUNS.items():
        initial_metrics = {metric: sidecar.get_metric(metric) for metric in ("events_total", "tool_calls_total")}
        backend.accepted_payloads[Signal.TRACES].clear()
        for signal, payload in iterate_requests(run, reverse_files=reverse_files, split=split):
            sidecar.send(payload, signal)
        sidecar.wait_for_metric("queue_bytes", 0)
        assert count_findings(backend.list_spans()) == Counter(map(tuple, run["findings"])), name
        assert sidecar.get_metric("events_total") - initial_metrics["events_total"] == len(run["findings"]), name
        if "calls" in run:
            assert sidecar.get_metric("tool_calls_total") - initial_metrics["tool_calls_total"] == run["calls"], name
    assert not sidecar.find_logs("fit no convention")


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("reverse_files", [False, True])
def test_reversed_records_produce_the_same_findings(name, reverse_files):
    state, spans, reports = CorrelationState(), [], []
    for signal, payload in iterate_requests(RUNS[name], reverse_files=reverse_files, split=True, reverse_records=True):
        process = PIPELINE.process_traces if signal is Signal.TRACES else PIPELINE.process_logs
        *_, traces, report = process(payload, state)
        spans += parse_spans(traces)
        reports.append(report)
    assert count_findings(spans) == Counter(map(tuple, RUNS[name]["findings"]))
    assert sum(len(list(report.iterate_findings())) for report in reports) == len(RUNS[name]["findings"])
    assert sum(report.call_counts.total() for report in reports) == RUNS[name].get(
        "calls", 8 if "gemini" in name else ANY
    )


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["claude-code.traces"], ""),
        (["codex-classic.traces"], "also send its logs"),
        (["codex-classic.logs", "codex-classic.traces"], ""),
    ],
)
def test_content_warning_appears_only_if_a_setting_would_help(files, advice):
    _, output, error = run_command("scan", "--format=json", *(DATA / "recorded" / f"{name}.binpb" for name in files))
    assert ("without content" in error, advice in error) == (bool(advice), True)
    assert json.loads(output)["summary"]["tool_calls"] == (7 if "claude" in files[0] else 6)
