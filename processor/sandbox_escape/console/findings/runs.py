"""Keeps each run's row consistent with its findings."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import Principal
from sandbox_escape.console.response_models import Status
from sandbox_escape.console.store.sql import Condition, Db, Insert, Row, build_greatest, define_upsert
from sandbox_escape.console.store.tables import audit as audit_table
from sandbox_escape.console.store.tables import findings, notes, runs
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import FindingRecord

_CONSOLE_PRINCIPAL = Principal("the console")
_MIN_ALERTABLE_RANK = Severity.HIGH.rank
CASE_ACTIONS = SET_STATUS, SET_OWNER, _REOPEN = "set status of", "set owner of", "reopen case"  # In the audit log.


def compute_urgency(severity_rank: int, status: str = Status.OPEN) -> int:
    return 0 if Status(status).is_closed else severity_rank + 1


def build_is_closed(table: sa.FromClause) -> Condition:
    return sa.or_(*(table.c.status == status for status in Status if status.is_closed))


def update_run_counters(db: Db, updates: Sequence[tuple[FindingRecord, bool]], now: float) -> None:
    """Each item of `updates` is a new or escalated finding, with a flag that is true if it is new."""
    by_run: dict[tuple[str, str], list[tuple[FindingRecord, bool]]] = defaultdict(list)
    for record, is_new in updates:
        by_run[record.run, record.project].append((record, is_new))
    _add_summaries(db, [_summarize_updates(run_updates, now) for run_updates in by_run.values()])


def move_finding(db: Db, finding: Row, run: str, user: str) -> None:
    """Reassigns a stored `finding` to `run` and `user`. If its old run becomes empty, the notes and owner move too."""
    totals_to_add = {"findings": int(run != finding.run), "first_call": finding.time, "last_call": finding.time}
    identity = {"run": run, "project": finding.project, "user_name": user, "last_seen": finding.received}
    is_urgent = compute_urgency(finding.severity) if run != finding.run else 0
    _add_summaries(db, [identity | totals_to_add | {"severity": finding.severity, "is_urgent": is_urgent}])
    if run == finding.run:
        return
    old_run_key = {"run": finding.run, "project": finding.project}
    totals_query = sa.select(sa.func.count(), sa.func.max(findings.c.severity)).select_from(findings)
    remaining_count, max_severity = db.execute(totals_query.filter_by(**old_run_key)).one()
    if remaining_count:
        urgency = sa.case((build_is_closed(runs), 0), else_=compute_urgency(max_severity))
        db.execute(
            runs.update()
            .filter_by(**old_run_key)
            .values(findings=remaining_count, severity=max_severity, is_urgent=urgency)
        )
        return
    db.execute(notes.update().filter_by(**old_run_key).values(run=run))
    for status, owner in db.execute(
        runs.delete().filter_by(**old_run_key).returning(runs.c.status, runs.c.owner)
    ).all():
        if owner or status != Status.OPEN:  # Someone triaged the old run, but has not seen the whole new one.
            _mark_investigating(db, finding.project, run, owner, f"with trace {finding.run}, which was {status}")


def _mark_investigating(db: Db, project: str, run: str, owner: str, reason: str) -> None:
    update_if_untriaged = runs.update().filter_by(project=project, run=run, status=Status.OPEN, owner="")
    if db.execute(update_if_untriaged.values(status=Status.INVESTIGATING, owner=owner)).rowcount:
        audit.add_record(
            db,
            _CONSOLE_PRINCIPAL,
            SET_STATUS,
            project,
            run,
            f"{format_transition(Status.OPEN, Status.INVESTIGATING)}, {reason}",
        )


def format_transition(before: str, after: str) -> str:
    return f"From {before} to {after}"


def get_statuses_at(db: Db, start_time: float) -> dict[tuple[str, str], str]:
    """Returns the status at `start_time` by project and run, for runs whose status changed later.

    It parses the output of `format_transition` in the audit log.
    """
    changes = sa.select(*audit_table.c["project", "subject", "detail"]).order_by(audit_table.c.id.desc())
    later_changes = changes.where(audit_table.c.time > start_time, audit_table.c.action.in_([SET_STATUS, _REOPEN]))
    return {(project, run): detail.split()[1] for project, run, detail in db.execute(later_changes)}


@define_upsert(runs)
def _upsert_runs(insert: Insert) -> sa.Executable:
    old, new = runs.c, insert.excluded
    stays_closed = build_is_closed(runs) & (new.is_urgent < compute_urgency(_MIN_ALERTABLE_RANK))
    updates = {
        "findings": old.findings + new.findings,
        "user_name": sa.case((old.user_name == "", new.user_name), else_=old.user_name),
        "first_call": sa.case((new.first_call < old.first_call, new.first_call), else_=old.first_call),
        "last_call": build_greatest(old.last_call, new.last_call),
        "severity": build_greatest(old.severity, new.severity),
        "last_seen": build_greatest(old.last_seen, new.last_seen),
        "is_urgent": sa.case((stays_closed, 0), else_=build_greatest(old.severity, new.severity) + 1),
    }
    statement = insert.on_conflict_do_update(index_elements=runs.primary_key, set_=updates)
    return statement.returning(*runs.c["run", "project", "status", "is_urgent"])


def _add_summaries(db: Db, summaries: Sequence[dict[str, object]]) -> None:
    for row in _upsert_runs(db, summaries):
        if row.is_urgent and Status(row.status).is_closed:
            db.execute(runs.update().filter_by(run=row.run, project=row.project).values(status=Status.OPEN))
            detail = f"{format_transition(row.status, Status.OPEN)}, for a new finding that pages"
            audit.add_record(db, _CONSOLE_PRINCIPAL, _REOPEN, row.project, row.run, detail)


def _summarize_updates(updates: Sequence[tuple[FindingRecord, bool]], now: float) -> dict[str, object]:
    records = [record for record, _ in updates]
    times, max_severity = (
        [record.time_ns / 1e9 for record in records],
        max(record.finding.severity.rank for record in records),
    )
    return {
        "run": records[0].run,
        "project": records[0].project,
        "user_name": next((record.user for record in records if record.user), ""),
        "severity": max_severity,
        "findings": sum(is_new for _, is_new in updates),
        "first_call": min(times),
        "last_call": max(times),
        "last_seen": now,
        "is_urgent": compute_urgency(max_severity),
    }
