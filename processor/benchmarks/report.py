"""Formats the measurements as Markdown, and compares them with the performance targets."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.commands import Usage
from benchmarks.compare import Result, compute_median_result
from benchmarks.growth import Cost
from benchmarks.interleaving import compute_ratios
from benchmarks.pages import ConsoleMeasurements
from benchmarks.subjects import Subject

Results = Mapping[Subject, Sequence[Result]]


class Comparison(NamedTuple):
    description: str
    samples: Sequence[float]  # One for each round.
    peer: str
    peer_samples: Sequence[float]
    max_value: float
    is_absolute: bool = False  # `max_value` limits our figure, rather than its ratio to the peer's.


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_results_table(results: Results) -> str:
    rows = []
    for subject, round_results in results.items():
        median_result = compute_median_result(round_results)
        cpu_samples = [result.cpu_us for result in round_results]
        rows.append(
            (
                subject.name,
                f"{median_result.cpu_us:,.1f}",
                f"{min(cpu_samples):,.0f} to {max(cpu_samples):,.0f}",
                f"{median_result.spans_per_second:,.0f}",
                f"{median_result.peak_mb:.0f}",
                f"{median_result.p50_ms:.1f}",
                f"{median_result.p99_ms:.1f}",
            )
        )
    return format_table(("", "CPU µs/span", "Range", "Spans/s", "Peak MB", "p50 ms", "p99 ms"), rows)


def format_comparison_table(comparisons: Iterable[Comparison]) -> str:
    rows = []
    for description, samples, peer, peer_samples, max_value, is_absolute in comparisons:
        ratios = compute_ratios(samples, peer_samples)
        verdict = "met" if median(samples if is_absolute else ratios) <= max_value else "**missed**"
        ratio_range = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        target = f"{'ours' if is_absolute else 'ratio'} {max_value:g}: {verdict}"
        figures = f"{median(samples):,.1f}", f"{median(peer_samples):,.1f}", peer
        rows.append((description, *figures, f"{median(ratios):.2f}{ratio_range}", target))
    return format_table(("", "Ours", "The peer's", "Peer", "Ratio", "Target"), rows)


def format_usage_table(usages_by_call_count: Mapping[int, Mapping[str, Usage]]) -> str:
    header = ["CPU and wall time, s", *(f"{call_count:,} calls" for call_count in usages_by_call_count)]
    columns = list(usages_by_call_count.values())
    rows = ((f"`{name}`", *("{:.1f} and {:.1f}".format(*column[name]) for column in columns)) for name in columns[0])
    return format_table(header, rows)


def format_overhead(samples: Sequence[float], baseline_samples: Sequence[float]) -> str:
    overheads = [ratio - 1 for ratio in compute_ratios(samples, baseline_samples)]
    return f"{median(overheads):.0%} ({min(overheads):.0%} to {max(overheads):.0%})"


def format_console_table(measurements: Mapping[str, ConsoleMeasurements]) -> str:
    columns = [
        {
            "Slowest page, ms": max(measured.page_ms.values()),
            **{f"The same for {scope}": max(pages.values()) for scope, pages in measured.limited_page_ms.items()},
            "Findings stored a second, of 1,000 offered": measured.findings_per_second,
            "Median answer to a report, ms": measured.median_report_ms,
            "Slowest answer, ms": measured.slowest_report_ms,
        }
        for measured in measurements.values()
    ]
    rows = ((title, *(f"{column[title]:,.0f}" for column in columns)) for title in columns[0])
    return format_table(("With a million findings", *measurements), rows)


def format_large_value_table(costs: Mapping[str, Cost]) -> str:
    rows = (
        (
            name,
            f"{cost.seconds_per_megabyte:.2f}",
            f"{cost.small_seconds_per_megabyte:.2f}",
            f"{cost.tiny_seconds_per_megabyte:.2f}",
            f"{cost.memory_ratio:.1f}",
            f"{cost.max_probe_seconds:.2f}",
            "yes" if cost.is_incomplete else "",
        )
        for name, cost in costs.items()
    )
    return format_table(
        ("", "s/MB at 8 MB", "At 1 MB", "At 14 KB", "Memory, times its size", "Slowest probe, s", "Incomplete"), rows
    )
