"""Measures each subject as a process under the same load, in repeated, interleaved rounds."""

import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cache

from benchmarks.loads import BATCH_SIZE, build_load
from benchmarks.subjects import Subject, start_subject
from benchmarks.traffic import DeliveredSpan, Load, Sink, make_sender
from benchmarks.workload import batch_spans
from sandbox_escape import Profile
from sandbox_escape.enrichment.annotations import NAMESPACE
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet


@dataclass(frozen=True, slots=True)
class Result:
    cpu_us: float
    spans_per_second: float
    peak_mb: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True, eq=False)
class Scenario:
    title: str
    spans: Sequence[bytes]
    subjects: Sequence[Subject]
    batch_size: int = BATCH_SIZE
    is_json: bool = False
    requests_per_second: float | None = None


def compare_subjects(scenario: Scenario, warmup: Load, sink: Sink, round_count: int) -> dict[Subject, list[Result]]:
    load = build_load(
        scenario.spans, scenario.batch_size, is_json=scenario.is_json, requests_per_second=scenario.requests_per_second
    )
    results: dict[Subject, list[Result]] = {subject: [] for subject in scenario.subjects}
    for _ in range(round_count):
        for subject, subject_results in results.items():
            subject_results.append(_measure_subject(subject, scenario, warmup, load, sink))
            print(f"{scenario.title}: {subject.name}: {subject_results[-1].cpu_us:.1f} µs", file=sys.stderr)
    return results


def compute_median_result(results: Sequence[Result]) -> Result:
    return Result(*map(statistics.median, zip(*map(astuple, results), strict=True)))


def _measure_subject(subject: Subject, scenario: Scenario, warmup: Load, load: Load, sink: Sink) -> Result:
    with start_subject(subject, sink.address) as process:
        sink.send_load(make_sender(process.addresses, warmup), warmup)
        cpu_before = process.read_cpu_seconds()
        send_times = sink.send_load(make_sender(process.addresses, load), load)
        elapsed_seconds = time.perf_counter() - send_times[0]
        cpu_seconds = process.read_cpu_seconds() - cpu_before
        measured_spans = sink.get_delivered_spans()
        _check_delivery(subject, scenario, measured_spans, len(load.requests) * load.spans_per_request)
        latencies = [
            span.arrival_time - send_times[(span_id - 1) // load.spans_per_request]
            for span_id, span in measured_spans.items()
        ]
        percentiles = statistics.quantiles(latencies, n=100)
        if subject.profile:
            process.fetch_path("metrics")  # A scrape counts towards peak memory too.
        return Result(
            cpu_us=cpu_seconds / len(latencies) * 1e6,
            spans_per_second=len(latencies) / elapsed_seconds,
            peak_mb=process.read_peak_megabytes(),
            p50_ms=percentiles[49] * 1000,
            p99_ms=percentiles[98] * 1000,
        )


def _check_delivery(subject: Subject, scenario: Scenario, spans: dict[int, DeliveredSpan], span_count: int) -> None:
    if spans.keys() != set(range(1, span_count + 1)):
        raise SystemExit(f"{subject.name}: spans are missing")
    if subject.profile:
        finding_counts = {span_id: span.payload.count(NAMESPACE + b"finding_id") for span_id, span in spans.items()}
        expected_counts = _count_expected_findings(scenario, subject.profile)
        if any(count != expected_counts.get(span_id, 0) for span_id, count in finding_counts.items()):
            raise SystemExit(f"{subject.name}: findings differ from those of the pipeline with shortcuts=False")
    if subject.must_flag_spans and not any(NAMESPACE in span.payload for span in spans.values()):
        raise SystemExit(f"{subject.name}: nothing was flagged")


@cache
def _count_expected_findings(scenario: Scenario, profile: str) -> dict[int, int]:
    """Returns the number of findings for each span id that has any."""
    reference_pipeline = PipelineConfig(Profile(profile), shortcuts=False).build(RuleSet())
    calls = (
        call
        for batch in batch_spans(scenario.spans, 256)
        for call in reference_pipeline.process_traces(batch)[1].flagged
    )
    expected_counts = {int(call.span_id, 16): len(call.scan.findings) for call in calls if call.scan.findings}
    if not expected_counts:
        raise SystemExit("the workload has no findings, so none could be missed")
    return expected_counts
