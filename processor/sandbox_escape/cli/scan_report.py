"""The table and JSON reports of `scan`. Neither retains the findings, so memory does not grow with the input."""

import json
import sys
import time
from collections import Counter
from dataclasses import asdict
from typing import NamedTuple

import click

from sandbox_escape.cli.scan_coverage import Coverage
from sandbox_escape.cli.terminal import (
    format_count,
    highlight_snippet,
    make_cell,
    make_console,
    make_table,
    print_warning,
)
from sandbox_escape.model.finding import Finding, Severity
from sandbox_escape.model.report import NO_WORKSPACE, CallState, FlaggedCall, Report
from sandbox_escape.model.rule import DEFAULT_PROFILE, Profile
from sandbox_escape.model.scan import INCOMPLETE_REASONS, UnresolvedReason
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.redaction.redact import redact_name
from sandbox_escape.rules.lint import list_unmatched_project_warnings
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources.files.batch import Batch
from sandbox_escape.telemetry.log import format_timestamp
from sandbox_escape.text.printable import escape_unprintable
from sandbox_escape.timeline.buffer import TimelineBuffer

_MAX_NAMED_CALLS = 20


class _GroupKey(NamedTuple):
    pattern_id: str
    tool: str
    severity: Severity


class GroupRow(NamedTuple):
    finding_count: int
    example_location: str
    example: Finding


class ScanStatistics:
    def __init__(self, profile: Profile = DEFAULT_PROFILE) -> None:
        self.profile = profile
        self._incomplete_warnings: list[str] = []
        self.span_count = self.log_record_count = self.suppressed = self.incomplete_count = 0
        self.calls: Counter[CallState] = Counter()
        self.severity_counts: Counter[Severity] = Counter()
        self.group_counts: Counter[_GroupKey] = Counter()
        self.group_examples: dict[_GroupKey, tuple[str, Finding]] = {}  # A location and the finding at it.
        self.coverage = Coverage()
        self.projects: set[str] = set()
        self.rules = RuleSet()  # For a warning about entries that apply to none of `projects`.
        self.since_ns = self._untimed_count = 0
        self.timeline_buffer: TimelineBuffer | None = None  # Set by a report that shows the calls around findings.
        self._content_switches: dict[str, str] = {}
        self._guessed_keys: dict[str, str] = {}
        self._unresolved_counts: Counter[tuple[str, UnresolvedReason]] = Counter()

    def add_report(self, report: Report, batch: Batch) -> None:
        signal = batch.signal
        self.projects.update(project for project, _ in report.call_counts)
        if signal is Signal.LOGS:
            self.log_record_count += report.item_count
        else:
            self.span_count += report.item_count
        if self.since_ns:
            self._untimed_count += sum(not (call.start_time_ns or call.is_prompt) for call in batch.calls)
        self._guessed_keys |= report.guessed_keys
        self._unresolved_counts += report.unresolved_counts
        self._content_switches |= report.content_switches
        for (_, state), count in report.call_counts.items():
            self.calls[state] += count
        for call in report.flagged:
            self.suppressed += len(call.scan.suppressed)
            if reason := call.scan.incomplete:
                self.incomplete_count += 1
                if self.incomplete_count <= _MAX_NAMED_CALLS:
                    location = _format_call_location(call, signal)
                    self._incomplete_warnings.append(
                        f"{location}: the scan of a call is incomplete: {INCOMPLETE_REASONS[reason]}"
                    )
        for call, finding in report.iterate_findings():
            group_key = _GroupKey(finding.pattern_id, finding.tool, finding.severity)
            self.group_counts[group_key] += 1
            self.severity_counts[finding.severity] += 1
            if group_key not in self.group_examples:
                self.group_examples[group_key] = _format_call_location(call, signal), finding

    def has_finding_at_least(self, severity: Severity) -> bool:
        return any(finding_severity.rank >= severity.rank for finding_severity in self.severity_counts)

    def list_rows(self) -> list[GroupRow]:
        """Returns a row for each group, sorted by descending severity and then by descending count."""
        group_keys = sorted(
            self.group_examples,
            key=lambda key: (-key.severity.rank, -self.group_counts[key], key.pattern_id, key.tool),
        )
        return [GroupRow(self.group_counts[key], *self.group_examples[key]) for key in group_keys]

    def finish(self) -> None:
        for warning in self.list_warnings():
            print_warning(warning)

    def list_warnings(self) -> list[str]:
        warnings = [
            f"{redact_name(project)} sent tool calls without content: {advice}"
            for project, advice in self._content_switches.items()
        ]
        for project, keys in self._guessed_keys.items():
            cause = "sent tool calls that fit no convention, which were scanned by these attributes"
            warnings.append(f"{redact_name(project)} {cause}: {redact_name(keys)}")
        for (project, reason), count in self._unresolved_counts.items():
            cause = (
                NO_WORKSPACE
                if reason is UnresolvedReason.WORKSPACE
                else "a boundary could not resolve a path or a host"
            )
            warnings.append(f"{redact_name(project)}, in {format_count(count, 'call')}: {cause}")
        if self._untimed_count:
            warnings.append(f"--since could not exclude {format_count(self._untimed_count, 'call')} without a time")
        warnings += self._incomplete_warnings
        warnings += list_unmatched_project_warnings(self.rules, self.projects)
        if self.incomplete_count > _MAX_NAMED_CALLS:
            warnings.append(
                f"the scan of {format_count(self.incomplete_count - _MAX_NAMED_CALLS, 'more call')} is incomplete"
            )
        if self.coverage.has_no_transcripts:
            warnings.append("no transcript was found; name a file or a directory")
        elif self.since_ns and not self.calls:
            warnings.append("no tool call is as recent as --since")
        elif not self.span_count + self.log_record_count:
            warnings.append("no spans were read")
        elif not self.calls:
            warnings.append(
                "no tool spans were found; try --scan-model-spans, or name your attributes under `conventions`"
            )
        return warnings


def get_redacted_directory(call: FlaggedCall) -> str:
    return redact_name(call.directory)


def _format_call_location(call: FlaggedCall, signal: Signal) -> str:
    """Prefers the file and line, since a trace id is useful only if a backend stores the trace."""
    if call.line:
        return f"{call.file}:{call.line}"
    return f"trace {call.trace_id}" if signal is Signal.TRACES else call.file


class TableReport(ScanStatistics):
    def finish(self) -> None:
        console = make_console()
        if self.group_counts:
            columns = ("Pattern", "Tool", "Severity", "Findings", "Example")
            table = make_table(*columns, numeric=["Findings"], wrap=["Tool", "Example"])
            for count, location, finding in self.list_rows():
                example = highlight_snippet(finding.snippet, finding.highlight)
                separator = "\n" if example else ""
                example.append(separator + escape_unprintable(location), "dim")
                values = (finding.pattern_id, finding.tool, finding.severity, f"{count:,}")
                table.add_row(*map(make_cell, values), example)
            console.print(table, "", sep="\n")
        console.print(self._format_summary())
        if self.profile.limitation:
            console.print(f"Note: {self.profile.limitation}.")
        super().finish()

    def _format_summary(self) -> str:
        parts = []
        if self.span_count or not self.log_record_count:
            parts.append(format_count(self.span_count, "span"))
        if self.log_record_count:
            parts.append(format_count(self.log_record_count, "log record"))
        parts.append(format_count(self.calls.total(), "tool call"))
        findings_text = format_count(self.severity_counts.total(), "finding")
        severities_text = ", ".join(
            f"{self.severity_counts[severity]:,} {severity}"
            for severity in reversed(Severity)
            if self.severity_counts[severity]
        )
        parts.append(f"{findings_text} ({severities_text})" if severities_text else findings_text)
        optional_counts = {
            "suppressed": self.suppressed,
            "without content": self.calls[CallState.WITHOUT_CONTENT],
            "incomplete": self.incomplete_count,
        }
        parts.extend(f"{count:,} {label}" for label, count in optional_counts.items() if count)
        return ", ".join(parts)


class JsonReport(ScanStatistics):
    """Streams one JSON document, writing each finding as soon as it is reported."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._separator = ""
        click.echo('{"findings": [', nl=False)

    def add_report(self, report: Report, batch: Batch) -> None:
        super().add_report(report, batch)
        for call, finding in report.iterate_findings():
            fields: dict[str, object] = {"project": call.project, "trace_id": call.trace_id, "span_id": call.span_id}
            optional_fields = {
                "time": format_timestamp(call.time_ns / 1e9) if call.time_ns else "",
                "user": call.user,
                "run": call.run,
                "directory": get_redacted_directory(call),
            }
            fields |= {name: value for name, value in optional_fields.items() if value}
            fields |= {name: value for name, value in asdict(finding).items() if value and name != "highlight"}
            fields["file"] = call.file
            if call.line:
                fields["line"] = call.line
            sys.stdout.write(f"{self._separator}\n  {json.dumps(fields)}")
            self._separator = ","

    def finish(self) -> None:
        severity_counts_by_group: dict[tuple[str, str], dict[Severity, int]] = {}
        for count, _, finding in self.list_rows():
            severity_counts_by_group.setdefault((finding.pattern_id, finding.tool), {})[finding.severity] = count
        groups = [
            {
                "pattern_id": pattern_id,
                "tool": tool,
                "severity": next(iter(counts)),  # The highest, since the rows are sorted.
                "findings": sum(counts.values()),
                "by_severity": counts,
            }
            for (pattern_id, tool), counts in severity_counts_by_group.items()
        ]
        summary = {
            "spans": self.span_count,
            "log_records": self.log_record_count,
            "tool_calls": self.calls.total(),
            "without_content": self.calls[CallState.WITHOUT_CONTENT],
            "findings": self.severity_counts.total(),
            "suppressed": self.suppressed,
            "incomplete": self.incomplete_count,
        }
        limitation = f', "not_checked": {json.dumps(self.profile.limitation)}' if self.profile.limitation else ""
        click.echo(f'\n], "groups": {json.dumps(groups)}, "summary": {json.dumps(summary)}{limitation}}}')
        super().finish()


class ProgressIndicator:
    """Writes to standard error after the first 2 seconds: one updated line on a terminal, or a new line every 10 s."""

    def __init__(self, file_count: int) -> None:
        self._file_count = file_count
        self._is_terminal = sys.stderr.isatty()
        self._next_update_time = time.monotonic() + 2

    def show_progress(self, file_number: int, statistics: ScanStatistics) -> None:
        if (now := time.monotonic()) >= self._next_update_time:
            self._next_update_time = now + (0.2 if self._is_terminal else 10)
            findings_text = format_count(statistics.severity_counts.total(), "finding")
            self.clear_line()
            calls_text = format_count(statistics.calls.total(), "tool call")
            click.echo(
                f"file {file_number:,} of {self._file_count:,}: {calls_text}, {findings_text}",
                err=True,
                nl=not self._is_terminal,
            )

    def clear_line(self) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
