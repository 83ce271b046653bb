"""`scan --format html`: a self-contained page. Only the most severe runs are retained, which bounds memory."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import click
import msgspec
from markupsafe import Markup

from sandbox_escape.cli.scan_chart import Chart, build_chart
from sandbox_escape.cli.scan_report import ScanStatistics, get_redacted_directory
from sandbox_escape.console.auth.roles import ANONYMOUS, Permission
from sandbox_escape.console.findings import impact, timeline
from sandbox_escape.console.response_models import Finding, format_timestamp
from sandbox_escape.console.web.render import Renderer
from sandbox_escape.detector import Detector
from sandbox_escape.model.event import RunKey
from sandbox_escape.model.finding import Finding as ScanFinding
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import CallState, FindingRecord, Report, TimelineStep
from sandbox_escape.model.rule import Profile
from sandbox_escape.packs.loader import Pattern, load_all_patterns
from sandbox_escape.record_format import serialize_finding
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.timeline.buffer import TimelineBuffer

MAX_RUNS = 50
_MAX_FINDINGS_PER_RUN, _MAX_STEPS_PER_RUN = 100, 200
_NANOSECONDS_PER_HOUR = 3600 * 10**9


@dataclass(slots=True)
class _Run:
    file: Path
    directory: str = ""
    records: dict[str, FindingRecord] = field(default_factory=dict)
    steps: dict[str, TimelineStep] = field(default_factory=dict)
    last_step: TimelineStep | None = None  # Of all that were reported.

    def drop_distant_steps(self) -> None:
        """Retains the steps of its findings, the worst first, and then the steps nearest to them."""
        steps = sorted(self.steps.values(), key=lambda step: (step.time_ns, step.number))
        ranks = [
            max(
                (self.records[name].finding.severity.rank for name in step.finding_ids if name in self.records),
                default=-1,
            )
            for step in steps
        ]
        anchors = [(index, rank) for index, rank in enumerate(ranks) if rank > Severity.LOW.rank]

        def get_distance(index: int) -> float:
            """A step counts as nearer to a worse finding."""
            if ranks[index] >= 0:
                return -1 - ranks[index]
            return min((abs(index - anchor) / rank**2 for anchor, rank in anchors), default=0)

        nearest_indexes = sorted(range(len(steps)), key=get_distance)[:_MAX_STEPS_PER_RUN]
        self.steps = {steps[index].id: steps[index] for index in nearest_indexes}

    @property
    def priority_key(self) -> list[int]:
        counts = Counter(record.finding.severity for record in self.records.values())
        return [counts[severity] for severity in reversed(Severity) if severity is not Severity.LOW]


@dataclass(slots=True)
class _PatternSummary:
    description: str
    builtin: Pattern | None
    example: ScanFinding  # Of its highest severity.
    example_location: str
    counts: Counter[Severity] = field(default_factory=Counter)


class HtmlReport(ScanStatistics):
    def __init__(self, profile: Profile, detector: Detector, destination: Path | None) -> None:
        super().__init__(profile)
        self.timeline_buffer = TimelineBuffer()
        self._destination = destination
        self._detector = detector
        self._run_keys: set[RunKey] = set()
        self._ranks_by_run: dict[tuple[str, str], int] = {}  # The highest severity of each run.
        self._runs: dict[tuple[str, str], _Run] = {}
        self._has_more_runs = False
        self._counts_by_hour: Counter[tuple[int, Severity]] = Counter()
        self._time_range_ns: tuple[int, int] | None = None

    def add_report(self, report: Report, batch: Batch) -> None:
        super().add_report(report, batch)
        self._run_keys |= report.runs
        if report.period:
            start_ns, end_ns = self._time_range_ns or report.period
            self._time_range_ns = min(start_ns, report.period[0]), max(end_ns, report.period[1])
        for call, finding in report.iterate_findings():
            run_key = call.project, call.run
            self._ranks_by_run[run_key] = max(finding.severity.rank, self._ranks_by_run.get(run_key, 0))
            if call.time_ns:
                self._counts_by_hour[call.time_ns // _NANOSECONDS_PER_HOUR, finding.severity] += 1
        for call in (*report.flagged, *report.revised):
            run = self._runs.setdefault((call.project, call.run), _Run(Path(call.file)))
            run.directory = run.directory or get_redacted_directory(call)
            run.records |= {record.finding.finding_id: record for record in call.to_records()}
            if len(run.records) > _MAX_FINDINGS_PER_RUN:
                records = sorted(run.records.values(), key=lambda record: -record.finding.severity.rank)
                run.records = {record.finding.finding_id: record for record in records[:_MAX_FINDINGS_PER_RUN]}
        for step in report.steps:
            if step_run := self._runs.get((step.project, step.run)):
                step_run.steps[step.id] = step_run.last_step = step
        for run_key in {(step.project, step.run) for step in report.steps} & self._runs.keys():
            if len(self._runs[run_key].steps) > 2 * _MAX_STEPS_PER_RUN:
                self._runs[run_key].drop_distant_steps()
        if len(self._runs) > 4 * MAX_RUNS:
            # The latest runs are retained too, since they may still get more severe findings.
            latest_runs = dict(list(self._runs.items())[-MAX_RUNS:])
            self._runs = self._select_worst_runs() | latest_runs

    def finish(self) -> None:
        runs = self._select_worst_runs()
        time_range_ns = self._time_range_ns
        html = Renderer(is_durable=True).render_html(
            "report",
            style=Markup((files("sandbox_escape.console.web") / "static" / "console.css").read_text("utf-8")),
            principal=ANONYMOUS,
            access_scope=ANONYMOUS.get_access_scope(Permission.READ),
            checks=f"the profile {self.profile} and {len(self._detector.rules)} patterns",
            since=format_timestamp(self.since_ns / 1e9) if self.since_ns else None,
            run_count=len(self._run_keys),
            paging_run_count=sum(rank >= Severity.HIGH.rank for rank in self._ranks_by_run.values()),
            medium_run_count=sum(rank == Severity.MEDIUM.rank for rank in self._ranks_by_run.values()),
            patterns=self._summarize_patterns(),
            tally=self,
            scanned=self.calls[CallState.SCANNED],
            coverage=self.coverage,
            remarks=[*self.coverage.list_remarks(), *self._list_remarks()],
            period=[format_timestamp(time_ns / 1e9) for time_ns in time_range_ns] if time_range_ns else None,
            severities={severity: self.severity_counts[severity] for severity in reversed(Severity)},
            chart=self._build_chart(),
            timeless=self.severity_counts.total() - self._counts_by_hour.total(),
            runs=[_build_run_context(project, run_name, run) for (project, run_name), run in runs.items()],
            has_more_runs=self._has_more_runs,
        )
        try:
            if self._destination:
                self._destination.write_bytes(html)
            else:
                sys.stdout.buffer.write(html)
        except OSError as error:
            raise click.UsageError(f"cannot write {self._destination or 'the report'}: {error.strerror}") from None
        super().finish()

    def _summarize_patterns(self) -> dict[str, _PatternSummary]:
        """The most severe come first."""
        summaries: dict[str, _PatternSummary] = {}
        for count, location, example in self.list_rows():
            pattern_id = example.pattern_id
            description = self._detector.rules_by_id[pattern_id].description or "Matches one of your own rules"
            summary = _PatternSummary(description, load_all_patterns().get(pattern_id), example, location)
            summaries.setdefault(pattern_id, summary).counts[example.severity] += count
        return summaries

    def _build_chart(self) -> Chart | None:
        if not (self._time_range_ns and self._counts_by_hour):
            return None
        start_ns, end_ns = self._time_range_ns
        return build_chart(self._counts_by_hour, start_ns // _NANOSECONDS_PER_HOUR, end_ns // _NANOSECONDS_PER_HOUR)

    def _list_remarks(self) -> list[str]:
        remarks = []
        if self.profile.limitation:
            remarks.append(f"Note: {self.profile.limitation}")
        if empty_call_count := self.calls[CallState.WITHOUT_CONTENT]:
            remarks.append(f"Calls that had no content: {empty_call_count:,}")
        if self.incomplete_count:
            remarks.append(f"Calls that could not be scanned whole: {self.incomplete_count:,}")
        return remarks + self.list_warnings()

    def _select_worst_runs(self) -> dict[tuple[str, str], _Run]:
        """Returns up to MAX_RUNS runs that have a finding of medium severity or higher, the most severe first."""
        run_keys = [key for key, run in self._runs.items() if any(run.priority_key)]
        run_keys.sort(key=lambda key: self._runs[key].priority_key, reverse=True)
        self._has_more_runs |= len(run_keys) > MAX_RUNS
        return {key: self._runs[key] for key in run_keys[:MAX_RUNS]}


def _build_run_context(project: str, run_name: str, run: _Run) -> dict[str, object]:
    run.drop_distant_steps()
    findings = list(map(_to_console_finding, run.records.values()))
    worst_finding = max(findings, key=impact.get_priority)
    calls = timeline.build_calls(sorted(run.steps.values(), key=lambda step: (step.time_ns, step.number)), findings)
    return {
        "name": run_name,
        "project": project,
        "file": str(run.file),
        "directory": run.directory,
        "users": sorted({finding.user for finding in findings if finding.user}),
        "severity": worst_finding.severity,
        "calls": calls,
        "aftermath": impact.summarize_impact(calls, findings, worst_finding),
        "is_cut_short": not run.last_step or run.last_step.is_last or run.last_step.id not in run.steps,
        "pattern_ids": list(
            dict.fromkeys(
                finding.pattern_id
                for finding in sorted(findings, key=lambda finding: -finding.severity.rank)
                if finding.severity is not Severity.LOW
            )
        ),
    }


def _to_console_finding(record: FindingRecord) -> Finding:
    time = format_timestamp(record.time_ns / 1e9)
    call_fields = {name: getattr(record, name) for name in ("project", "run", "user", "trace_id", "span_id")}
    return Finding(
        **msgspec.structs.asdict(serialize_finding(record.finding)),
        **call_fields,
        group_id=0,
        place=dict(record.resource_attributes),
        time=time,
        received=time,
    )
