"""What scanning one batch found that had not been reported before."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sandbox_escape.model.event import CallStatus, Decision, RunKey
from sandbox_escape.model.finding import Finding
from sandbox_escape.model.inventory import ItemUse
from sandbox_escape.model.scan import CallScan, UnresolvedReason

USER_FROM = "sandbox_escape.user_from"  # Among a finding's resource attributes, if its own record named no user.
USER_FROM_TOKEN = "token"
PERMISSION_MODE = "sandbox_escape.permission_mode"  # Likewise among them, if its run has stated one.
NO_WORKSPACE = (
    "a boundary names {workspace}, but a run reports none, so its files are not judged; set process.working_directory"
)


class CallState(StrEnum):
    SCANNED = "scanned"
    WITHOUT_CONTENT = "without_content"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class FindingRecord:
    """A finding with who, where and when. Every output takes this: the log, the console, a SIEM and a webhook."""

    finding: Finding
    project: str
    trace_id: str
    span_id: str
    run: str = ""
    user: str = ""
    time_ns: int = 0  # The call's, as its sender states it.
    resource_attributes: Mapping[str, str] = field(default_factory=dict)  # `service.name`, `host.name` and `k8s.*`.
    is_revision: bool = False  # An update of a finding that was reported before.


@dataclass(frozen=True, slots=True)
class FlaggedCall:
    """A call with findings, suppressions or an incomplete scan: who made it, where and when."""

    project: str
    trace_id: str
    span_id: str
    scan: CallScan
    run: str = ""
    user: str = ""
    time_ns: int = 0
    resource_attributes: Mapping[str, str] = field(default_factory=dict)
    directory: str = ""  # As it was stated, not redacted.
    file: str = ""  # For a saved call, as is the line.
    line: int = 0

    def to_records(self, *, is_revision: bool = False) -> list[FindingRecord]:
        fields = (
            self.project,
            self.trace_id,
            self.span_id,
            self.run,
            self.user,
            self.time_ns,
            self.resource_attributes,
        )
        return [FindingRecord(finding, *fields, is_revision) for finding in self.scan.findings]


@dataclass(frozen=True, slots=True)
class TimelineStep:
    """A call near a finding, or a person's prompt, in a run's timeline. A later step with its id replaces it."""

    id: str
    project: str
    run: str
    user: str
    time_ns: int
    segment_id: str  # Distinguishes the instances that saw a run, and their restarts.
    number: int  # From 1, among the calls of its segment.
    tool: str = ""
    line: str = ""  # Redacted, as are the actions.
    actions: tuple[str, ...] = ()  # Its connections and writes.
    status: CallStatus | None = None
    decision: Decision | None = None
    finding_ids: tuple[str, ...] = ()
    is_prompt: bool = False
    is_last: bool = False  # No later call is emitted, unless it has a finding.


class Sender(NamedTuple):
    project: str
    user: str
    host: str


def get_host(resource_attributes: Mapping[str, str]) -> str:
    return resource_attributes.get("host.name") or resource_attributes.get("k8s.pod.name", "")


@dataclass(slots=True)
class Report:
    item_count: int = 0  # Spans or log records.
    item_counts_by_project: Counter[str] = field(default_factory=Counter)
    added_span_count: int = 0  # Spans of our own, for findings in log records and for late ones.
    forged_count: int = 0
    period: tuple[int, int] | None = None  # The earliest and the latest start time among its calls.
    flagged: list[FlaggedCall] = field(default_factory=list)
    runs: set[RunKey] = field(default_factory=set)  # Of the calls that are counted.
    revised: list[FlaggedCall] = field(default_factory=list)  # Updates of findings that were counted before.
    error_type: str = ""  # Of the last exception that made a scan fail.

    # By project.
    call_counts: Counter[tuple[str, CallState]] = field(default_factory=Counter)
    unresolved_counts: Counter[tuple[str, UnresolvedReason]] = field(default_factory=Counter)
    content_switches: dict[str, str] = field(default_factory=dict)  # The setting that enables tool content.
    guessed_keys: dict[str, str] = field(default_factory=dict)  # The attributes that were scanned heuristically.

    item_uses: list[ItemUse] = field(default_factory=list)  # If an inventory is collected.

    # Only for a console.
    sender_counts: Counter[tuple[Sender, CallState]] = field(default_factory=Counter)
    steps: list[TimelineStep] = field(default_factory=list)

    def list_records(self) -> list[FindingRecord]:
        new = (record for call in self.flagged for record in call.to_records())
        return [*new, *(record for call in self.revised for record in call.to_records(is_revision=True))]

    def iterate_findings(self) -> Iterator[tuple[FlaggedCall, Finding]]:
        return ((call, finding) for call in self.flagged for finding in call.scan.findings)
