"""`sandbox-escape rules evaluate`."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from sandbox_escape.cli.evaluation_changes import print_changes, serialize_changes
from sandbox_escape.cli.evaluation_report import compute_scores, print_misses, print_scores, serialize_misses
from sandbox_escape.cli.options import build_pipeline_config, make_choice_type, scanning_flags
from sandbox_escape.cli.rule_loader import load_rules_with_warnings
from sandbox_escape.cli.scan_files import scan_files
from sandbox_escape.cli.scan_inputs import input_flags, select_inputs
from sandbox_escape.cli.scan_report import ScanStatistics
from sandbox_escape.cli.terminal import format_count, highlight_snippet, make_cell, make_console, make_table
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.evaluation import ANY_PATTERN, Case, Evaluation, LocatedFinding, list_changes, parse_label
from sandbox_escape.model.finding import Finding, Severity
from sandbox_escape.model.report import Report
from sandbox_escape.pipeline import Pipeline
from sandbox_escape.rules.errors import format_suggestion
from sandbox_escape.sources.files.batch import Batch

_ALL, _MISSES, _CHANGES = "all", "misses", "changes"
_NO_RULES = Path("none")


class _EvaluationStatistics(ScanStatistics):
    """The baseline scans each batch too, since standard input can be read only once."""

    def __init__(self, baseline_pipeline: Pipeline | None) -> None:
        super().__init__()
        self.evaluation, self.baseline = Evaluation(), Evaluation()
        self.cases: list[Case] = []
        self._baseline_pipeline = baseline_pipeline
        self._baseline_state = CorrelationState()

    def add_report(self, report: Report, batch: Batch) -> None:
        super().add_report(report, batch)
        self.evaluation.add_report(report)
        if self._baseline_pipeline:
            self.baseline.add_report(self._baseline_pipeline.process_batch(batch, self._baseline_state)[1])
        findings_by_span = {call.span_id: call.scan.findings for call in report.flagged}
        for call in batch.calls:
            try:
                if call.label:
                    self.cases.append(Case(call.line, parse_label(call.label), findings_by_span.get(call.span_id, ())))
            except ValueError as error:
                raise click.UsageError(f"{batch.file}:{call.line}: {error}") from None


@click.command()
@input_flags
@scanning_flags
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Also report what --rules adds and silences against this rules file or directory, or `none`. Repeatable.",
)
@click.option("--format", "output_format", type=make_choice_type("table", "json"), default="table", show_default=True)
@click.option(
    "--list",
    "list_filters",
    metavar="WHICH",
    multiple=True,
    help="Also list the calls behind a count: a pattern id, a severity (or worse), all, misses or changes. Repeatable.",
)
def evaluate(baseline: Sequence[Path], output_format: str, list_filters: Sequence[str], **flags: Any) -> int:
    """Report the share of calls and runs on which each pattern fires.

    FILES are what `scan` takes. A corpus's calls with at_least or at_most, and perhaps kind and pattern_id, are also
    scored against those labels.
    """
    config, rules = build_pipeline_config(flags), load_rules_with_warnings(flags["rules"])
    pipeline = config.build(rules)
    _check_filters(list_filters, pipeline)
    baseline_paths = [path for path in baseline if path != _NO_RULES]
    statistics = _EvaluationStatistics(config.build(load_rules_with_warnings(baseline_paths)) if baseline else None)
    statistics.rules = rules
    build_pipeline = None if baseline else partial(config.build, rules)
    exit_status = 0 if scan_files(select_inputs(flags), pipeline, statistics, build_pipeline=build_pipeline) else 2
    evaluation, cases, call_count = statistics.evaluation, statistics.cases, statistics.calls.total()
    if not call_count:
        if exit_status:  # The cause has been printed.
            return exit_status
        raise click.UsageError("the input holds no calls")
    if _MISSES in list_filters and not cases:
        raise click.UsageError(f"--list {_MISSES}: no call has at_least or at_most")
    listed = [located for located in evaluation.findings.values() if _is_listed(located.finding, list_filters)]
    lists_misses = _ALL in list_filters or _MISSES in list_filters
    misses = [case for case in cases if lists_misses and not case.matches_label]
    pattern_rows, cumulative_rows = _build_rows(evaluation, call_count)
    changes = list_changes(statistics.baseline, evaluation) if baseline else []

    if output_format == "json":
        document: dict[str, Any] = {
            "calls": call_count,
            "runs": len(evaluation.runs),
            "incomplete": statistics.incomplete_count,
        }
        if cases:
            document["labelled"] = compute_scores(cases)
        document |= {"patterns": pattern_rows, "at_least": cumulative_rows}
        if list_filters:
            document["listed"] = [located.serialize() for located in listed]
        if cases and lists_misses:
            document["misses"] = serialize_misses(misses)
        if baseline:
            document["changes"] = serialize_changes(changes)
        click.echo(json.dumps(document, indent=2))
        return exit_status

    if listed:
        _print_calls(listed)
    _print_match_rates(statistics, pattern_rows, cumulative_rows)
    if misses:
        print_misses(misses)
    if cases:
        print_scores(cases)
    if baseline:
        print_changes(changes, lists_all=_ALL in list_filters or _CHANGES in list_filters)
    return exit_status


def _check_filters(list_filters: Sequence[str], pipeline: Pipeline) -> None:
    valid_filters = [_ALL, _MISSES, _CHANGES, *Severity, *pipeline.detector.rules_by_id]
    if unknown_filter := next((name for name in list_filters if name not in valid_filters), None):
        cause = f"{unknown_filter} is not an active pattern, a severity, {_ALL}, {_MISSES} or {_CHANGES}"
        raise click.UsageError(f"--list: {cause}{format_suggestion(unknown_filter, valid_filters)}")


def _is_listed(finding: Finding, list_filters: Sequence[str]) -> bool:
    severities = (severity for severity in Severity if severity.rank <= finding.severity.rank)
    return not {_ALL, finding.pattern_id, *severities}.isdisjoint(list_filters)


def _build_rows(evaluation: Evaluation, call_count: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Returns a row for each pattern and severity, and one for each severity or worse."""
    counts = evaluation.count_matches()

    def build_row(key: tuple[str, Severity]) -> dict[str, Any]:
        return {
            "pattern_id": key[0],
            "severity": key[1],
            "calls": counts.calls[key],
            "runs": counts.runs[key],
            "call_share": counts.calls[key] / call_count,
            "run_share": counts.runs[key] / max(len(evaluation.runs), 1),
        }

    pattern_keys = sorted(
        (key for key in counts.calls if key[0] != ANY_PATTERN), key=lambda key: (-key[1].rank, key[0])
    )
    return list(map(build_row, pattern_keys)), [build_row((ANY_PATTERN, severity)) for severity in reversed(Severity)]


def _print_match_rates(
    statistics: _EvaluationStatistics, pattern_rows: list[dict[str, Any]], cumulative_rows: list[dict[str, Any]]
) -> None:
    numeric_columns = ("Calls", "% of calls", "Runs", "% of runs")
    table = make_table("Pattern", "Severity", *numeric_columns, numeric=numeric_columns)
    for row_number, row in enumerate(pattern_rows + cumulative_rows, 1):
        name = "any, at this severity or worse" if row["pattern_id"] == ANY_PATTERN else row["pattern_id"]
        counts = (row["calls"], f"{row['call_share']:.2%}", row["runs"], f"{row['run_share']:.2%}")
        is_last_pattern = row_number == len(pattern_rows)
        table.add_row(*map(make_cell, (name, row["severity"], *counts)), end_section=is_last_pattern)
    totals = (
        f"{format_count(statistics.calls.total(), 'call')} in {format_count(len(statistics.evaluation.runs), 'run')}"
    )
    make_console().print(table, "", f"{totals}, {statistics.incomplete_count} incomplete", sep="\n")


def _print_calls(listed: Sequence[LocatedFinding]) -> None:
    names_files = len({located.call.file for located in listed}) > 1
    columns = ("Line", "Run", "Tool", "Pattern", "Severity", "In", "Match")
    table = make_table(*columns, numeric=["Line"], wrap=["Line", "Run", "Tool", "Match"])
    for located in listed:
        call, finding = located
        line = located.location if names_files else call.line or ""
        values = (line, call.run, finding.tool, finding.pattern_id, finding.severity, finding.source)
        table.add_row(*map(make_cell, values), highlight_snippet(finding.snippet, finding.highlight))
    make_console().print(table, "", sep="\n")
