"""Merges a run's steps and findings into one row per call."""

from collections.abc import Sequence

from sandbox_escape.console.response_models import Call, Finding, format_timestamp
from sandbox_escape.model.event import CallStatus
from sandbox_escape.model.finding import Outcome
from sandbox_escape.model.report import TimelineStep

_STATUSES = (None, *CallStatus)


def build_calls(steps: Sequence[TimelineStep], findings: Sequence[Finding]) -> list[Call]:
    """A finding whose step was not reported, as with --no-snippets, gets a call row of its own."""
    unassigned = {finding.finding_id: finding for finding in findings}
    numbers_by_segment: dict[str, set[int]] = {}
    for step in steps:
        numbers_by_segment.setdefault(step.segment_id, set()).add(step.number)
    rows: list[tuple[Call, int]] = []
    for step in steps:
        step_findings = [unassigned.pop(finding_id) for finding_id in step.finding_ids if finding_id in unassigned]
        call = Call(
            time=format_timestamp(step.time_ns / 1e9),
            tool=step.tool,
            user=step.user,
            line=step.line,
            actions=step.actions,
            status=step.status,
            decision=step.decision,
            is_prompt=step.is_prompt,
            missing_before=_count_missing_before(
                step, numbers_by_segment[step.segment_id], is_first_segment=step.segment_id == steps[0].segment_id
            ),
            findings=step_findings,
            findings_not_shown=len(step.finding_ids) - len(step_findings),
        )
        rows.append((call, step.number))
    calls_without_step: dict[tuple[str, str, str], Call] = {}
    for finding in sorted(unassigned.values(), key=lambda finding: finding.received):
        call = Call(time=finding.time, tool=finding.tool, user=finding.user, line="", findings=[])
        calls_without_step.setdefault((finding.trace_id, finding.span_id, finding.call_id), call).findings.append(
            finding
        )
    rows += [(call, 0) for call in calls_without_step.values()]
    for call, _ in rows:
        call.findings.sort(key=lambda finding: -finding.severity.rank)
        finding_statuses = (CallStatus(finding.call_status) for finding in call.findings if finding.call_status)
        call.status = max((call.status, *finding_statuses), key=_STATUSES.index)
        if call.status is not CallStatus.REFUSED and call.findings and all(map(_has_failed, call.findings)):
            call.status = CallStatus.ERROR  # The result shows it, although the record has no error status.
    return [call for call, _ in sorted(rows, key=lambda row: (row[0].time, row[1]))]


def _has_failed(finding: Finding) -> bool:
    if finding.exposures:
        return all(exposure.outcome is Outcome.FAILED for exposure in finding.exposures)
    return finding.exposures is not None and finding.outcome is Outcome.FAILED


def _count_missing_before(step: TimelineStep, reported_numbers: set[int], *, is_first_segment: bool) -> int | None:
    """Returns None if unknown: between two segments, an instance restarted or another one took over the run."""
    if step.number - 1 in reported_numbers:
        return 0
    previous = max((number for number in reported_numbers if number < step.number), default=0)
    return step.number - previous - 1 if previous or is_first_segment else None
