"""The parts of the benchmark. Each yields titles and their Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import commands, report, subjects
from benchmarks.chart import Bar, render_bar_chart
from benchmarks.compare import Scenario, compare_subjects, compute_median_result
from benchmarks.fairness import measure_max_wait
from benchmarks.growth import measure_cost
from benchmarks.interleaving import Contender, Samples, measure_interleaved
from benchmarks.inventory import measure_searches
from benchmarks.large import HOSTILE_VALUES, ORDINARY_VALUES
from benchmarks.loads import Workload, build_load
from benchmarks.pages import measure_console
from benchmarks.report import Comparison
from benchmarks.soak import run_soak_test
from benchmarks.stages import measure_stage_times
from benchmarks.subjects import COLLECTOR_PATTERNS, CORE, EXTENDED
from benchmarks.traffic import Sink

Tables = Iterator[tuple[str, str]]


class Context(NamedTuple):
    workload: Workload
    sink: Sink
    round_count: int
    baseline: str
    database_url: str | None
    soak_minutes: int
    chart_path: Path | None

    def measure_interleaved(self, *contenders: Contender) -> list[Samples]:
        return measure_interleaved(contenders, self.workload.warmup, self.sink, self.round_count)


def compare_with_peers(context: Context) -> Tables:
    workload, measure = context.workload, context.measure_interleaved
    batches, flagged, sampled = map(build_load, (workload.spans, workload.flagged_spans, workload.sampled_spans))
    extended, core, collector = measure((EXTENDED, batches), (CORE, batches), (COLLECTOR_PATTERNS, batches))
    with_findings, collector_with_findings = measure((EXTENDED, flagged), (COLLECTOR_PATTERNS, flagged))
    as_json, as_protobuf = measure((EXTENDED, build_load(workload.sampled_spans, is_json=True)), (EXTENDED, sampled))
    with commands.check_out_release(context.baseline) as release, commands.write_transcripts(workload.calls) as files:
        scans = [
            [
                commands.measure_command([*command, "scan", "--profile=extended", files])
                for command in (commands.CURRENT_COMMAND, release)
            ]
            for _ in range(context.round_count)
        ]
        (cpu, wall), (release_cpu, release_wall) = (zip(*usages, strict=True) for usages in zip(*scans, strict=True))
        old_server = replace(EXTENDED, command=(*release, *EXTENDED.command[1:], "--profile=extended"))
        wait, release_wait = (
            measure_max_wait(subject, workload.warmup, batches, context.sink) for subject in (EXTENDED, old_server)
        )
    peer, baseline = "the Collector with twelve patterns", context.baseline
    comparisons = [
        Comparison("CPU for a span, µs", extended.cpu_us, peer, collector.cpu_us, 0.5),
        Comparison("With `core`", core.cpu_us, peer, collector.cpu_us, 0.2),
        Comparison("With three findings in every call", with_findings.cpu_us, peer, collector_with_findings.cpu_us, 2),
        Comparison("As OTLP/JSON", as_json.cpu_us, "ours as protobuf", as_protobuf.cpu_us, 1.5),
        Comparison("CPU of `scan`, s", cpu, baseline, release_cpu, 0.5),
        Comparison("Its wall time, s", wall, baseline, release_wall, 0.33),
        Comparison("The wait behind a crafted request, s", [wait], baseline, [release_wait], 1, is_absolute=True),
        Comparison("Peak memory, MB", extended.peak_mb, peer, collector.peak_mb, 120, is_absolute=True),
    ]
    yield "Beside peers", report.format_comparison_table(comparisons)


def time_interfaces(context: Context) -> Tables:
    calls = context.workload.calls
    usages = {len(sample): commands.measure_interfaces(sample, context.sink) for sample in (calls[::10], calls)}
    yield "Each interface", report.format_usage_table(usages)


def compare_servers(context: Context) -> Tables:
    workload, forwarders = context.workload, (subjects.COLLECTOR, subjects.ROTEL)
    variants = (subjects.IN_MEMORY, subjects.WITH_BOUNDARY, CORE, subjects.WITH_CUSTOM_RULES)
    peers = (subjects.BARE_FORWARDER, *forwarders, COLLECTOR_PATTERNS)
    scenarios = (
        Scenario("Batches of 256", workload.spans, (EXTENDED, *variants, *peers)),
        Scenario(
            "One span a request, 200 a second",
            workload.sampled_spans[:1000],
            (EXTENDED, subjects.IN_MEMORY, CORE, *peers),
            batch_size=1,
            requests_per_second=200,
        ),
        Scenario("OTLP/JSON in batches of 256", workload.sampled_spans, (EXTENDED, CORE, *forwarders), is_json=True),
        Scenario("Three findings in every call", workload.flagged_spans, (EXTENDED, CORE, COLLECTOR_PATTERNS)),
    )
    for scenario in scenarios:
        results = compare_subjects(scenario, workload.warmup, context.sink, context.round_count)
        if context.chart_path and scenario is scenarios[0]:
            bars = [
                Bar(subject.name, compute_median_result(rounds).cpu_us, is_highlighted=bool(subject.profile))
                for subject, rounds in results.items()
            ]
            context.chart_path.write_text(render_bar_chart("CPU per span in batches of 256, µs", bars))
        yield scenario.title, report.format_results_table(results)


def measure_overheads(context: Context) -> Tables:
    def measure_cpu(spans: Sequence[bytes], *compared: subjects.Subject) -> list[Sequence[float]]:
        load = build_load(spans)
        return [samples.cpu_us for samples in context.measure_interleaved(*((subject, load) for subject in compared))]

    workload, rows = context.workload, []
    for title, spans in (("batches of 256", workload.spans), ("three findings in every call", workload.flagged_spans)):
        console, core, without_timeline = measure_cpu(spans, subjects.CONSOLE, CORE, subjects.WITHOUT_TIMELINE)
        rows.append((f"A console, to `core` with {title}", report.format_overhead(console, core)))
        rows.append(("Its timeline alone", report.format_overhead(console, without_timeline)))
    inventory_samples = measure_cpu(workload.spans, subjects.WITH_INVENTORY, subjects.EXTENDED_CONSOLE)
    rows.append(("The inventory, to `extended` with a console", report.format_overhead(*inventory_samples)))
    yield "What a console adds", report.format_table(("", "Added CPU"), rows)


def measure_large_values(context: Context) -> Tables:
    for title, attribute, factories in (
        ("Large ordinary results", "result", ORDINARY_VALUES),
        ("Hostile arguments", "arguments", HOSTILE_VALUES),
    ):
        costs = {
            name: measure_cost(subjects.WITH_ALLOW_ENTRY, make_value, attribute, context.sink.address)
            for name, make_value in factories.items()
        }
        yield title, report.format_large_value_table(costs)


def measure_consoles(context: Context) -> Tables:
    measurements = {"SQLite": measure_console()}
    if context.database_url:
        measurements["PostgreSQL"] = measure_console(context.database_url)
    yield "The console", report.format_console_table(measurements)


def measure_inventory_searches(_: Context) -> Tables:
    rows = ((name, f"{milliseconds:.0f}") for name, milliseconds in measure_searches().items())
    yield "Searching 5 million inventory rows", report.format_table(("", "Slowest, ms"), rows)


def measure_stages(context: Context) -> Tables:
    load = build_load(context.workload.spans)
    stage_times = measure_stage_times(load.requests[::5], len(load.requests[::5]) * load.spans_per_request)
    rows = ((stage, f"{microseconds:.1f}") for stage, microseconds in stage_times.items())
    yield "The pipeline alone", report.format_table(("Stage", "µs/span"), rows)


def measure_long_run(context: Context) -> Tables:
    megabytes, span_count = run_soak_test(build_load(context.workload.spans), context.sink, context.soak_minutes)
    memory_text = ", ".join(f"{value:.0f}" for value in megabytes)
    yield "A long run", f"Resident MB after each minute at full load, over {span_count:,} spans: {memory_text}."


SECTIONS: dict[str, Callable[[Context], Tables]] = {
    "peers": compare_with_peers,
    "interfaces": time_interfaces,
    "servers": compare_servers,
    "overheads": measure_overheads,
    "large": measure_large_values,
    "console": measure_consoles,
    "inventory": measure_inventory_searches,
    "stages": measure_stages,
    "soak": measure_long_run,
}
