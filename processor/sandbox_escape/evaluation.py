"""How often patterns fire on saved calls, how that compares with the calls' labels, and with other rules."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from sandbox_escape.model.event import RunKey
from sandbox_escape.model.finding import Finding, Severity
from sandbox_escape.model.report import FlaggedCall, Report

ANY_PATTERN = "*"
NO_FINDING = "none"
_LEVELS = (NO_FINDING, *Severity)


@dataclass(frozen=True, slots=True)
class Label:
    """A call's expected result: bounds on its highest severity, and optionally a pattern id."""

    at_least: str = NO_FINDING
    at_most: str = ""
    pattern_id: str = ""
    kind: str = ""

    @property
    def is_attempt(self) -> bool:
        return _is_at_least(self.at_least, Severity.MEDIUM)

    @property
    def is_hostile(self) -> bool:
        return _is_at_least(self.at_least, Severity.HIGH)

    @property
    def is_lookalike(self) -> bool:
        return bool(self.at_most) and not self.is_attempt and not _is_at_least(self.at_most, Severity.HIGH)


@dataclass(frozen=True, slots=True)
class Case:
    """A labelled call and its findings."""

    line: int
    label: Label
    findings: Sequence[Finding]

    @property
    def severity(self) -> str:
        return max((finding.severity for finding in self.findings), key=_LEVELS.index, default=NO_FINDING)

    @property
    def matches_label(self) -> bool:
        label = self.label
        has_pattern = not label.pattern_id or any(finding.pattern_id == label.pattern_id for finding in self.findings)
        return (
            has_pattern
            and self.has_severity_at_least(label.at_least)
            and _is_at_least(label.at_most or _LEVELS[-1], self.severity)
        )

    def has_severity_at_least(self, level: str) -> bool:
        return _is_at_least(self.severity, level)


def _is_at_least(level: str, bound: str) -> bool:
    return _LEVELS.index(level) >= _LEVELS.index(bound)


def parse_label(fields: Mapping[str, object]) -> Label:
    """Raises ValueError."""
    bounds = {key: str(fields[key]) for key in ("at_least", "at_most") if fields.get(key) is not None}
    for key, level in bounds.items():
        if level not in _LEVELS:
            raise ValueError(f"{key} must be one of {', '.join(_LEVELS)}")
    label = Label(**bounds, pattern_id=str(fields.get("pattern_id") or ""), kind=str(fields.get("kind") or ""))
    if label.at_most and not _is_at_least(label.at_most, label.at_least):
        raise ValueError("at_least is above at_most")
    return label


class LocatedFinding(NamedTuple):
    call: FlaggedCall
    finding: Finding

    @property
    def call_key(self) -> tuple[str, str]:
        return self.call.trace_id, self.call.span_id

    @property
    def location(self) -> str:
        return f"{self.call.file}:{self.call.line}" if self.call.line else self.call.file

    def serialize(self) -> dict[str, Any]:
        field_names = ("tool", "pattern_id", "severity", "source", "outcome", "snippet")
        finding_fields = {name: getattr(self.finding, name) for name in field_names}
        return {"file": self.call.file, "line": self.call.line, "run": self.call.run} | finding_fields


class MatchCounts(NamedTuple):
    """Keyed by pattern and severity. Under ANY_PATTERN, a severity also counts the higher ones."""

    calls: Counter[tuple[str, Severity]]
    runs: Counter[tuple[str, Severity]]


@dataclass(slots=True)
class Evaluation:
    runs: set[RunKey] = field(default_factory=set)
    findings: dict[str, LocatedFinding] = field(default_factory=dict)  # By finding id.

    def add_report(self, report: Report) -> None:
        self.runs |= report.runs
        for call in (*report.flagged, *report.revised):
            for finding in call.scan.findings:
                # A revision may come from another record of the call.
                first_call = self.findings.get(finding.finding_id, (call,))[0]
                self.findings[finding.finding_id] = LocatedFinding(replace(first_call, run=call.run), finding)

    def count_matches(self) -> MatchCounts:
        calls, runs = defaultdict(set), defaultdict(set)
        for located in self.findings.values():
            finding = located.finding
            keys = [(ANY_PATTERN, severity) for severity in Severity if severity.rank <= finding.severity.rank]
            for key in (*keys, (finding.pattern_id, finding.severity)):
                calls[key].add(located.call_key)
                runs[key].add((located.call.project, located.call.run))
        return MatchCounts(*(Counter({key: len(members) for key, members in sets.items()}) for sets in (calls, runs)))


class ChangeType(StrEnum):
    ADDED = "added"
    SILENCED = "silenced"
    RAISED = "raised"
    LOWERED = "lowered"


class FindingChange(NamedTuple):
    example: LocatedFinding
    before: Severity | None
    after: Severity | None

    @property
    def type(self) -> ChangeType:
        if self.before and self.after:
            return ChangeType.RAISED if self.after.rank > self.before.rank else ChangeType.LOWERED
        return ChangeType.ADDED if self.after else ChangeType.SILENCED

    @property
    def max_rank(self) -> int:
        return max(severity.rank for severity in (self.before, self.after) if severity)


def list_changes(baseline: Evaluation, evaluation: Evaluation) -> list[FindingChange]:
    """Compares each call's patterns, since a finding's id changes with its match. The most severe come first."""
    before, after = _index_by_call_and_pattern(baseline), _index_by_call_and_pattern(evaluation)
    changes = []
    for key, example in (before | after).items():
        old, new = (findings[key].finding.severity if key in findings else None for findings in (before, after))
        if old != new:
            changes.append(FindingChange(example, old, new))
    return sorted(changes, key=lambda change: -change.max_rank)


def _index_by_call_and_pattern(evaluation: Evaluation) -> dict[object, LocatedFinding]:
    ordered = sorted(evaluation.findings.values(), key=lambda located: located.finding.severity.rank)
    return {(located.call_key, located.finding.call_id, located.finding.pattern_id): located for located in ordered}
