"""The models of API responses and pages. The OpenAPI document is generated from them, so their names are public."""

from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from sandbox_escape.console.auth.roles import Role
from sandbox_escape.fleet.rule_keys import ADDED_KEYS
from sandbox_escape.fleet.wire import CoverageGap, Health
from sandbox_escape.model.event import CallStatus, Decision
from sandbox_escape.model.finding import Outcome, Severity, Source
from sandbox_escape.model.inventory import ItemKind
from sandbox_escape.record_format import Exposure
from sandbox_escape.rules.schema import AllowEntry, BoundaryEntry, RuleEntry
from sandbox_escape.telemetry.log import format_timestamp as format_timestamp

T = TypeVar("T")

Timestamp = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
# States that need attention come first.
InstanceState = Literal["refused", "blind", "stale", "gone", "unknown", "ok", "stopped"]


class Status(StrEnum):
    OPEN = "open"
    INVESTIGATING = "investigating"
    CONFIRMED = "confirmed"
    FALSE_ALARM = "false_alarm"

    @property
    def is_closed(self) -> bool:
        return self in (Status.CONFIRMED, Status.FALSE_ALARM)


def format_optional_timestamp(seconds: float | None) -> Timestamp | None:
    return None if seconds is None else format_timestamp(seconds)


class _QueryResponse(Struct, kw_only=True):
    ignored: Annotated[list[str], Meta(description="Parameters that this route does not know")] = []


class Listing(_QueryResponse, Generic[T]):
    items: list[T]
    total: int
    next_offset: int | None


class Search(Listing[T]):
    total_is_exact: bool
    next_cursor: Annotated[str | None, Meta(description="Gives the next page, whatever has arrived since")] = None


class Finding(Struct, kw_only=True):
    finding_id: str
    pattern_id: str
    severity: Severity
    signature: str
    snippet: str
    highlight: tuple[int, int]
    source: Source
    attribute: str
    tool: str
    call_id: str
    outcome: Outcome
    encoding: str
    context: str | None = None  # Earlier releases did not store this and the later ones of the detector.
    action: str = ""
    call_status: str | None = None
    deeds: tuple[str, ...] = ()
    fingerprint: str = ""
    boundary_id: Annotated[str, Meta(description="For a boundary's finding")] = ""
    exposures: Annotated[tuple[Exposure, ...] | None, Meta(description="The credentials that it read or sent")] = None
    group_id: int
    project: str
    run: str
    user: str
    trace_id: str
    span_id: str
    place: dict[str, str]
    time: Timestamp
    received: Timestamp
    trace_url: str | None = None


class Run(Struct):
    run: str
    project: str
    user: str
    severity: Severity
    findings: int
    first_call: Timestamp
    last_call: Timestamp
    last_seen: Timestamp
    status: Status
    owner: str
    users: list[str]


class Note(Struct):
    time: Timestamp
    author: str
    text: str


class CaseEvent(Struct):
    time: Timestamp
    actor: str
    action: str
    detail: str


class Call(Struct, kw_only=True):
    time: Timestamp
    tool: str
    user: str
    line: Annotated[str, Meta(description="The start of what it did, redacted. Empty if only its findings are known")]
    actions: tuple[str, ...] = ()
    status: CallStatus | None = None
    decision: Annotated[Decision | None, Meta(description="That a person approved it, or who refused it")] = None
    is_prompt: bool = False
    missing_before: Annotated[int | None, Meta(description="Calls since the one before; null if not known")] = None
    findings: list[Finding] = []
    findings_not_shown: int = 0


class Touched(Struct):
    target: str
    outcome: Literal["refused", "failed", "tried", "done", "confirmed", "sent"]
    sinks: Annotated[list[str], Meta(description="Where a call sent a credential, or tried to")] = []


class Aftermath(Struct):
    finding: Annotated[Finding, Meta(description="The first of the worst")]
    credentials: list[Touched]
    hosts: list[Touched]
    files: list[Touched]


class Case(Run):
    hosts: Annotated[list[str], Meta(description="Those that its agents ran on")]
    permission_modes: Annotated[list[str], Meta(description="In the agent's own words, at the times of its findings")]
    notes: list[Note]
    history: Annotated[list[CaseEvent], Meta(description="Changes of its status and owner, reopenings too")]
    version: Annotated[str, Meta(description="For If-Match")]
    other_parts: Annotated[list[Run], Meta(description="The same run in other projects")]
    by_severity: dict[Severity, int]
    aftermath: Aftermath
    calls: list[Call]
    is_cut_short: Annotated[bool, Meta(description="Later calls were not kept, or are not shown")]
    next_offset: Annotated[int | None, Meta(description="Of more findings, which come worst first")]


class SenderActivity(Struct):
    project: str
    user: str
    host: str
    last_seen: Timestamp
    calls: int
    without_content: int


class InventoryItem(Struct):
    kind: ItemKind
    name: str
    project: str
    user: str
    first_seen: Timestamp
    last_seen: Timestamp
    call_count: int
    run_count: Annotated[int, Meta(description="An estimate, if one day has hundreds")]


class GapCause(StrEnum):
    NOT_REPORTING = "not_reporting"
    DROPPED = "dropped"
    GONE = "gone"
    BLIND = "blind"


class InstanceGap(Struct):
    cause: GapCause
    instance_count: int = 0
    names: Annotated[list[str], Meta(description="Of those that the caller may list")] = []


class ExceededQuota(Struct):
    project: str
    user: str
    scope: Annotated[str, Meta(description="A kind of item, `sender`, `project` or `all`")]
    day: Annotated[str, Meta(description="The last on which it was exceeded")]


class Inventory(Listing[InventoryItem]):
    total_is_exact: bool
    calls_by_day: Annotated[dict[str, int], Meta(description="Of the 500 matching items that were used last")]
    instance_gaps: Annotated[list[InstanceGap], Meta(description="The instances whose items may be missing")]
    exceeded_quotas: list[ExceededQuota]


class Group(Struct):
    id: int
    project: str
    pattern_id: str
    severity: Severity
    events: int
    executions: int
    confirmed: int
    failed: int
    first_seen: Timestamp
    last_seen: Timestamp
    resolved: bool
    resolved_reason: str | None
    resolved_at: Timestamp | None
    activity: Annotated[list[int], Meta(description="Events in each of the last 24 hours, oldest first")]


class SignatureCount(Struct):
    signature: str
    events: int
    first_seen: Timestamp


class ToolCount(Struct):
    tool: str
    events: int
    first_seen: Timestamp


class Recurrence(Struct):
    events: int
    confirmed: int
    failed: int
    is_exact: bool
    first_finding_id: str | None
    samples: list[Finding]


class GroupDetail(Group):
    signatures: list[SignatureCount]
    tools: list[ToolCount]
    samples: list[Finding]
    since_resolved: Recurrence | None
    version: str
    recording_since: Timestamp


class StoredRuleEntry(RuleEntry, frozen=True, kw_only=True, omit_defaults=False, forbid_unknown_fields=False):
    project: str
    version: str
    matches: int
    last_match: Timestamp | None


class StoredAllowEntry(AllowEntry, frozen=True, kw_only=True, omit_defaults=False, forbid_unknown_fields=False):
    id: int
    project: str
    version: str
    matches: int
    last_match: Timestamp | None
    expired: bool


class StoredBoundaryEntry(BoundaryEntry, frozen=True, kw_only=True, omit_defaults=False, forbid_unknown_fields=False):
    project: str
    version: str
    matches: int
    last_match: Timestamp | None


StoredEntry = StoredRuleEntry | StoredAllowEntry | StoredBoundaryEntry


class TrialResult(Struct, omit_defaults=True):
    matched: bool
    signature: str | None = None
    severity: Severity | None = None
    before: str | None = None
    match: str | None = None
    after: str | None = None
    allowed: str | None = None
    actions: list[str] | None = None
    not_judged: Annotated[list[str], Meta(description="Why part of the call was not checked")] = []


class TokenStatus(Struct):
    name: str
    problem: Annotated[str, Meta(description="Why it is refused, or empty")] = ""
    expires: Timestamp | None = None
    expires_soon: bool = False


class RefusedFinding(Struct):
    project: str
    user: str


class Instance(Health, frozen=True, kw_only=True):
    id: str
    state: InstanceState
    address: str
    last_seen: Timestamp
    has_current_rules: bool
    token: Annotated[TokenStatus | None, Meta(description="If it uses a named token")] = None
    refused_finding: Annotated[RefusedFinding | None, Meta(description="The last one outside that token's limits")] = (
        None
    )

    @property
    def has_all_rule_keys(self) -> bool:
        return set(self.rule_keys).issuperset(ADDED_KEYS)


class Instances(Listing[Instance]):
    states: dict[InstanceState, int]
    rules_version: str
    shared_states: Annotated[
        dict[InstanceState, int], Meta(description="Of those that also scan what the caller may not see")
    ]
    shared_blind_to: list[CoverageGap]


class Difference(Struct):
    field: str
    before: Any
    after: Any


class Change(Struct):
    id: int
    time: Timestamp
    actor: str
    action: str
    project: str
    subject: str
    detail: str
    changes: list[Difference]
    has_earlier: bool
    entry: str  # Such as allowlist/12.
    address: str


class Token(Struct):
    id: int
    name: str
    role: Role
    projects: tuple[str, ...]
    users: tuple[str, ...]
    created: Timestamp
    created_by: str
    expires: Timestamp
    expired: bool
    expires_soon: bool
    last_used: Annotated[Timestamp | None, Meta(description="To within a minute")]
    last_instance: str


class NewToken(Token):
    token: Annotated[str, Meta(description="Given only this once")]


class Error(Struct):
    error: str
    field: str | None
