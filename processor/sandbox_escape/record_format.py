"""The JSON of findings, records and timeline steps, as it is stored and sent to a console.

These field names are released, and unknown fields are ignored on reading. So never rename one here: rename the
detector's attribute instead, and change its mapping below. `tests/data/format-3` has examples.
"""

from msgspec import Struct

from sandbox_escape.model import finding as finding_model
from sandbox_escape.model import report
from sandbox_escape.model.event import CallStatus, Decision
from sandbox_escape.model.finding import Context, Outcome, Severity, Source


class Exposure(Struct, frozen=True):
    source: str
    sink: str
    outcome: Outcome


class Finding(Struct, frozen=True):
    pattern_id: str
    severity: Severity
    signature: str
    snippet: str
    source: Source
    attribute: str
    tool: str
    call_id: str
    outcome: Outcome
    encoding: str
    highlight: tuple[int, int]
    finding_id: str = ""
    context: Context | None = None
    action: str = ""
    call_status: CallStatus | None = None
    deeds: tuple[str, ...] = ()
    fingerprint: str = ""
    boundary_id: str = ""
    exposures: tuple[Exposure, ...] | None = None


class Record(Struct, frozen=True):
    finding: Finding
    project: str
    trace_id: str
    span_id: str
    run: str = ""
    user: str = ""
    time_ns: int = 0
    place: dict[str, str] = {}
    is_revision: bool = False


class Step(Struct, frozen=True):
    """A call near a finding, or a user prompt."""

    id: str
    project: str
    run: str
    user: str
    time_ns: int
    telling: str
    number: int
    tool: str = ""
    line: str = ""
    actions: tuple[str, ...] = ()
    status: CallStatus | None = None
    decision: Decision | None = None
    finding_ids: tuple[str, ...] = ()
    is_prompt: bool = False
    is_last: bool = False


def serialize_finding(finding: finding_model.Finding) -> Finding:
    return Finding(
        pattern_id=finding.pattern_id,
        severity=finding.severity,
        signature=finding.signature,
        snippet=finding.snippet,
        source=finding.source,
        attribute=finding.attribute,
        tool=finding.tool,
        call_id=finding.call_id,
        outcome=finding.outcome,
        encoding=finding.encoding,
        highlight=finding.highlight,
        finding_id=finding.finding_id,
        context=finding.context,
        action=finding.action,
        call_status=finding.call_status,
        deeds=finding.deeds,
        fingerprint=finding.fingerprint,
        boundary_id=finding.boundary_id,
        exposures=None
        if finding.exposures is None
        else tuple(Exposure(exposure.source, exposure.sink, exposure.outcome) for exposure in finding.exposures),
    )


def deserialize_finding(stored: Finding) -> finding_model.Finding:
    return finding_model.Finding(
        pattern_id=stored.pattern_id,
        severity=stored.severity,
        signature=stored.signature,
        snippet=stored.snippet,
        source=stored.source,
        attribute=stored.attribute,
        tool=stored.tool,
        call_id=stored.call_id,
        outcome=stored.outcome,
        encoding=stored.encoding,
        highlight=stored.highlight,
        finding_id=stored.finding_id,
        context=stored.context,
        action=stored.action,
        call_status=stored.call_status,
        deeds=stored.deeds,
        fingerprint=stored.fingerprint,
        boundary_id=stored.boundary_id,
        exposures=None
        if stored.exposures is None
        else tuple(
            finding_model.Exposure(exposure.source, exposure.sink, exposure.outcome) for exposure in stored.exposures
        ),
    )


def serialize_record(record: report.FindingRecord) -> Record:
    return Record(
        finding=serialize_finding(record.finding),
        project=record.project,
        trace_id=record.trace_id,
        span_id=record.span_id,
        run=record.run,
        user=record.user,
        time_ns=record.time_ns,
        place=dict(record.resource_attributes),
        is_revision=record.is_revision,
    )


def deserialize_record(stored: Record) -> report.FindingRecord:
    return report.FindingRecord(
        finding=deserialize_finding(stored.finding),
        project=stored.project,
        trace_id=stored.trace_id,
        span_id=stored.span_id,
        run=stored.run,
        user=stored.user,
        time_ns=stored.time_ns,
        resource_attributes=stored.place,
        is_revision=stored.is_revision,
    )


def serialize_step(step: report.TimelineStep) -> Step:
    return Step(
        id=step.id,
        project=step.project,
        run=step.run,
        user=step.user,
        time_ns=step.time_ns,
        telling=step.segment_id,
        number=step.number,
        tool=step.tool,
        line=step.line,
        actions=step.actions,
        status=step.status,
        decision=step.decision,
        finding_ids=step.finding_ids,
        is_prompt=step.is_prompt,
        is_last=step.is_last,
    )


def deserialize_step(stored: Step) -> report.TimelineStep:
    return report.TimelineStep(
        id=stored.id,
        project=stored.project,
        run=stored.run,
        user=stored.user,
        time_ns=stored.time_ns,
        segment_id=stored.telling,
        number=stored.number,
        tool=stored.tool,
        line=stored.line,
        actions=stored.actions,
        status=stored.status,
        decision=stored.decision,
        finding_ids=stored.finding_ids,
        is_prompt=stored.is_prompt,
        is_last=stored.is_last,
    )
