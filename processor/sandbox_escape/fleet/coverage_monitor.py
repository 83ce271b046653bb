"""Finds projects whose tool calls could not be scanned in the last ten minutes. No I/O: the caller passes `now`."""

from collections import Counter, defaultdict, deque

from sandbox_escape.fleet.wire import MAX_COVERAGE_GAPS, CoverageGap, sanitize_text
from sandbox_escape.model.report import CallState, Report

WINDOW_MINUTES = 10
_MIN_SPANS_WITHOUT_CALLS = 100  # This many spans without any tool call are a coverage gap.
_MIN_UNSCANNED_CALLS = 5  # An occasional call of a tool without arguments is not a coverage gap.
_MAX_PROJECTS = 1000  # Per minute.


class CoverageMonitor:
    def __init__(self) -> None:
        self._minute_buckets: deque[tuple[int, dict[str, Counter[str]]]] = deque(maxlen=WINDOW_MINUTES)
        self._fixes_by_project: dict[str, str] = {}

    def record_report(self, report: Report, now: float) -> None:
        if not self._minute_buckets or self._minute_buckets[-1][0] != now // 60:
            self._minute_buckets.append((int(now // 60), defaultdict(Counter)))
        counts_by_project = self._minute_buckets[-1][1]
        for project, span_count in report.item_counts_by_project.items():
            if project in counts_by_project or len(counts_by_project) < _MAX_PROJECTS:
                counts_by_project[project]["spans"] += span_count
        for (project, state), call_count in report.call_counts.items():
            if project in counts_by_project:
                counts_by_project[project]["scanned" if state is CallState.SCANNED else "unscanned"] += call_count
        if len(self._fixes_by_project) < _MAX_PROJECTS:
            self._fixes_by_project |= report.content_switches

    def list_coverage_gaps(self, now: float) -> tuple[CoverageGap, ...]:
        """Returns the coverage gaps in descending order of unscanned calls, then of spans."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for minute, counts_by_project in self._minute_buckets:
            if now // 60 - minute < WINDOW_MINUTES:
                for project, counts in counts_by_project.items():
                    totals[project] += counts
        gaps = [
            CoverageGap(
                project=sanitize_text(project),
                spans=counts["spans"],
                calls=counts["scanned"] + counts["unscanned"],
                unread=counts["unscanned"],
                fix=sanitize_text(self._fixes_by_project.get(project, "")),
            )
            for project, counts in totals.items()
            if _is_coverage_gap(counts["spans"], counts["scanned"], counts["unscanned"])
        ]
        return tuple(sorted(gaps, key=lambda gap: (-gap.unread, -gap.spans))[:MAX_COVERAGE_GAPS])


def _is_coverage_gap(span_count: int, scanned_count: int, unscanned_count: int) -> bool:
    if scanned_count:
        return unscanned_count >= max(scanned_count, _MIN_UNSCANNED_CALLS)
    return bool(unscanned_count) or span_count >= _MIN_SPANS_WITHOUT_CALLS
