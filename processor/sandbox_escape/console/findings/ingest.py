"""Stores each finding once, and counts it in its group and its run."""

import json
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.findings import counters, runs
from sandbox_escape.console.findings.counters import FindingChange
from sandbox_escape.console.store.sql import (
    Insert,
    Row,
    build_in_condition,
    count_rows,
    define_upsert,
    normalize_name,
    write_isolating_failures,
)
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import findings, groups
from sandbox_escape.findings.merging import merge_findings
from sandbox_escape.fleet.wire import shorten_allow_key
from sandbox_escape.model.finding import Outcome, Severity
from sandbox_escape.model.report import FindingRecord, Report, get_host
from sandbox_escape.model.rule import BOUNDARY_KEY_PREFIX
from sandbox_escape.record_format import serialize_finding

MAX_GROUPS = 5000  # Beyond this, new projects share the name `other`, unless the finding is high or critical.
MAX_GROUPS_WITH_ALERTABLE = 50_000

Suppressions = Mapping[tuple[str, str], int]  # By project and match key.

_SEVERITIES = list(Severity)
_MAX_TIME_NS = 2**64


def count_suppressions(report: Report) -> Counter[tuple[str, str]]:
    return Counter(
        (call.project, shorten_allow_key(allow_rule.key))
        for call in report.flagged
        for allow_rule in call.scan.suppressed
    )


@dataclass(frozen=True, slots=True)
class IngestResult:
    new_or_escalated: list[FindingRecord]  # Writes are serialized, so only one replica reports a finding here.
    newly_attributed: list[FindingRecord]  # Findings that were stored without a user and now have one.
    rejected: list[FindingRecord]


def ingest_findings(db: Db, records: Sequence[FindingRecord], suppressions: Suppressions, now: float) -> IngestResult:
    """Idempotent for `records`, in any order and on any replica. `suppressions` are counted on every call."""
    result = IngestResult([], [], [])
    result.rejected.extend(write_isolating_failures(db, records, lambda batch: _ingest_batch(db, batch, result, now)))
    write_isolating_failures(db, list(suppressions.items()), lambda batch: counters.count_matches(db, dict(batch), now))
    return result


def _ingest_batch(db: Db, records: Sequence[FindingRecord], result: IngestResult, now: float) -> None:
    incoming: dict[str, FindingRecord] = {}
    for raw_record in records:
        record = _normalize_record(raw_record, now)
        if previous := incoming.get(record.finding.finding_id):
            attributed = _merge_attribution(record, previous.run, previous.user, previous.resource_attributes)
            merged = _merge_revision(record, previous.finding.severity, previous.finding.outcome) or previous
            record = replace(
                merged, run=attributed.run, user=attributed.user, resource_attributes=attributed.resource_attributes
            )
        incoming[record.finding.finding_id] = record
    stored_rows = db.execute(findings.select().where(build_in_condition(db, findings.c.finding_id, incoming))).all()
    repeats = []
    for row in stored_rows:
        record = incoming.pop(row.finding_id)
        repeats.append((row, _update_attribution(db, row, record)))
    new_records = list(incoming.values())
    revisions = [_apply_revision(db, row, record, now) for row, record in repeats]
    changes = [*_insert_findings(db, new_records, now), *filter(None, revisions)]
    counters.update_counters(db, changes, now)
    counters.count_matches(db, Counter((record.project, _get_match_key(record)) for record in new_records), now)
    result.new_or_escalated.extend(
        change.record
        for change in changes
        if change.previous is None or change.severity_rank > change.previous.severity.rank
    )
    result.newly_attributed.extend(record for row, record in repeats if record.user and not row.user_name)


def _get_match_key(record: FindingRecord) -> str:
    finding = record.finding
    return BOUNDARY_KEY_PREFIX + normalize_name(finding.boundary_id) if finding.boundary_id else finding.pattern_id


def _normalize_record(record: FindingRecord, now: float) -> FindingRecord:
    finding = record.finding
    return replace(
        record,
        finding=replace(
            finding,
            finding_id=normalize_name(finding.finding_id) or secrets.token_hex(16),
            pattern_id=normalize_name(finding.pattern_id),
        ),
        project=normalize_name(record.project),
        trace_id=normalize_name(record.trace_id),
        run=normalize_name(record.run or record.trace_id),
        user=normalize_name(record.user),
        time_ns=record.time_ns if 0 < record.time_ns < _MAX_TIME_NS else int(now * 1e9),
    )


def _merge_revision(record: FindingRecord, severity: Severity, outcome: Outcome) -> FindingRecord | None:
    """Returns None for a duplicate. `severity` and `outcome` are never lowered, since reports arrive in any order."""
    finding = merge_findings(record.finding, replace(record.finding, severity=severity, outcome=outcome))
    is_escalated = (finding.severity, finding.outcome) != (severity, outcome)
    is_current = record.is_revision and finding == record.finding
    return replace(record, finding=finding) if is_escalated or is_current else None


def _merge_attribution(
    record: FindingRecord, run: str, user: str, resource_attributes: Mapping[str, str]
) -> FindingRecord:
    """Keeps the known `run` and `user` unless they are unset. A run that equals the trace id is unset."""
    run = record.run if run == record.trace_id else run
    return replace(
        record,
        run=run,
        user=user or record.user,
        resource_attributes=resource_attributes if user or not record.user else record.resource_attributes,
    )


def _update_attribution(db: Db, row: Row, incoming: FindingRecord) -> FindingRecord:
    """Stores a run or user that a parent span supplied after the finding was stored."""
    attributed = _merge_attribution(
        replace(incoming, trace_id=row.trace_id), row.run, row.user_name, json.loads(row.place)
    )
    if (attributed.run, attributed.user) != (row.run, row.user_name):
        updates = {
            "run": attributed.run,
            "user_name": attributed.user,
            "place": _encode_json(dict(attributed.resource_attributes)),
        }
        db.execute(findings.update().filter_by(id=row.id).values(updates))
        runs.move_finding(db, row, attributed.run, attributed.user)
    return attributed


def _apply_revision(db: Db, row: Row, incoming: FindingRecord, now: float) -> FindingChange | None:
    severity, outcome = _SEVERITIES[row.severity], Outcome(row.outcome)
    revised = _merge_revision(incoming, severity, outcome)
    if revised is None:
        return None
    finding = replace(revised.finding, pattern_id=row.pattern_id)
    revised = replace(revised, finding=finding, project=row.project, trace_id=row.trace_id)
    # A finding that escalates to high or critical moves from `other` to its own project's group.
    group_id = _get_or_create_group_ids(db, [revised], now)[0] if finding.severity.pages else row.group_id
    updates = {
        "group_id": group_id,
        "severity": finding.severity.rank,
        "outcome": finding.outcome,
        "finding": _encode_json(serialize_finding(finding)),
    }
    db.execute(findings.update().filter_by(id=row.id).values(updates))
    change = FindingChange(group_id, revised, counters.CountedState(row.group_id, severity, outcome))
    if change.is_new_or_escalated:
        _assign_new_id(db, row.id)
    return change


def _assign_new_id(db: Db, row_id: int) -> None:
    """Gives the finding the highest id, so that no earlier resolution or group version covers it."""
    copied_columns = (column for column in findings.c if column is not findings.c.id)
    row = db.execute(findings.delete().filter_by(id=row_id).returning(*copied_columns)).one()
    db.execute(findings.insert().values(row._asdict()))


def _insert_findings(db: Db, records: Sequence[FindingRecord], now: float) -> list[FindingChange]:
    changes = [
        FindingChange(group_id, record)
        for group_id, record in zip(_get_or_create_group_ids(db, records, now), records, strict=True)
    ]
    _add_findings(db, (_record_to_row(change.record, change.group_id, now) for change in changes))
    return changes


@define_upsert(findings)
def _add_findings(insert: Insert) -> sa.Executable:
    return insert


def _record_to_row(record: FindingRecord, group_id: int, now: float) -> dict[str, object]:
    finding = record.finding
    return {
        "finding_id": finding.finding_id,
        "group_id": group_id,
        "project": record.project,
        "pattern_id": finding.pattern_id,
        "severity": finding.severity.rank,
        "outcome": finding.outcome,
        "run": record.run,
        "user_name": record.user,
        "trace_id": record.trace_id,
        "span_id": record.span_id,
        "tool": normalize_name(finding.tool),
        "host": normalize_name(get_host(record.resource_attributes)),
        "time": record.time_ns / 1e9,
        "received": now,
        "place": _encode_json(dict(record.resource_attributes)),
        "finding": _encode_json(serialize_finding(finding)),
    }


def _get_or_create_group_ids(db: Db, records: Sequence[FindingRecord], now: float) -> list[int]:
    keys = [(record.project, record.finding.pattern_id) for record in records]
    alertable_keys = {key for key, record in zip(keys, records, strict=True) if record.finding.severity.pages}
    group_ids = _find_group_ids(db, set(keys))
    if missing_keys := [key for key in dict.fromkeys(keys) if key not in group_ids]:
        group_count = count_rows(db, groups)
        assigned_keys = {}
        for key in missing_keys:
            if group_count < (MAX_GROUPS_WITH_ALERTABLE if key in alertable_keys else MAX_GROUPS):
                assigned_keys[key] = key
                group_count += 1
            else:
                assigned_keys[key] = ("other", key[1])
        rows = (
            {"project": project, "pattern_id": pattern_id, "first_seen": now, "last_seen": now}
            for project, pattern_id in dict.fromkeys(assigned_keys.values())
        )
        _add_groups(db, rows)
        created_ids = _find_group_ids(db, set(assigned_keys.values()))
        group_ids |= {key: created_ids[assigned_key] for key, assigned_key in assigned_keys.items()}
    return [group_ids[key] for key in keys]


@define_upsert(groups)
def _add_groups(insert: Insert) -> sa.Executable:
    return insert.on_conflict_do_nothing()


def _find_group_ids(db: Db, keys: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
    query = sa.select(groups.c.project, groups.c.pattern_id, groups.c.id).where(
        build_in_condition(db, groups.c.project, {project for project, _ in keys}),
        build_in_condition(db, groups.c.pattern_id, {pattern_id for _, pattern_id in keys}),
    )
    return {(project, pattern_id): group_id for project, pattern_id, group_id in db.execute(query)}


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
