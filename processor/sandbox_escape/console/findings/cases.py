"""A run as a case: its timeline, status, owner and notes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import msgspec
import sqlalchemy as sa

from sandbox_escape import record_format
from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_scope_conditions
from sandbox_escape.console.findings import impact, timeline
from sandbox_escape.console.findings.run_search import CaseFilter, list_runs
from sandbox_escape.console.findings.runs import CASE_ACTIONS
from sandbox_escape.console.findings.search import build_name_conditions, count_rows_by_severity, row_to_finding
from sandbox_escape.console.response_models import Case, CaseEvent, Finding, Note, Run, format_timestamp
from sandbox_escape.console.store.sql import Condition, Db, Row, build_in_condition
from sandbox_escape.console.store.store import NotFoundError, Page
from sandbox_escape.console.store.tables import audit as audit_table
from sandbox_escape.console.store.tables import findings, notes, steps
from sandbox_escape.detectors.data_flow.exfiltration import EXFILTRATION
from sandbox_escape.model.finding import Severity
from sandbox_escape.model.report import PERMISSION_MODE, TimelineStep, get_host
from sandbox_escape.timeline.buffer import CONTEXT_CALL_COUNT

MAX_STEPS = 600  # Per page.
_MAX_HISTORY_EVENTS = 100
_MAX_CANDIDATE_STEPS, _MAX_CREDENTIAL_FINDINGS = 50_000, 10_000


def get_case(
    db: Db, access_scope: AccessScope, project: str | None, run: str, page: Page, finding_id: str | None = None
) -> Case:
    """If `project` is None, returns the run's most urgent part.

    `page` selects findings, the most severe first. The finding with `finding_id` is added to any page.
    """
    part, other_parts = find_run_parts(db, access_scope, project, run)
    conditions = build_name_conditions(findings, project=part.project, run=part.run) + build_scope_conditions(
        db, access_scope, findings
    )
    query = (
        findings.select()
        .where(*conditions)
        .order_by(findings.c.severity.desc(), findings.c.pattern_id != EXFILTRATION, findings.c.time, findings.c.id)
    )
    page_findings = list(map(row_to_finding, db.execute(query.limit(page.limit).offset(page.offset))))
    if finding_id and all(finding.finding_id != finding_id for finding in page_findings):
        page_findings[:0] = map(
            row_to_finding, db.execute(query.where(*build_name_conditions(findings, finding_id=finding_id)))
        )
    if (most_severe_row := db.execute(query.limit(1)).first()) is None:
        raise NotFoundError("this run's findings have expired")
    step_rows, has_later_steps = _select_timeline_steps(db, part, page_findings)
    users = _list_users(db, part)
    all_steps = [_decode_step(row.step, row.time, users[0] if len(users) == 1 else "") for row in step_rows]
    visible_steps = [step for step in all_steps if access_scope.can_access(part.project, step.user)]
    calls, counts = timeline.build_calls(visible_steps, page_findings), count_rows_by_severity(db, findings, conditions)
    if len(visible_steps) < len(all_steps):  # A gap's size would include the calls of other users.
        for call in calls:
            if call.missing_before:
                call.missing_before = None
    part.users = sorted({*part.users, *(step.user for step in visible_steps if step.user)})
    last_step = max(visible_steps, key=lambda step: (step.time_ns, step.number), default=None)
    has_full_access = can_access_all_users(db, access_scope, part)
    return Case(
        **msgspec.structs.asdict(part),
        hosts=sorted({host for finding in page_findings if (host := get_host(finding.place))}),
        permission_modes=sorted({mode for finding in page_findings if (mode := finding.place.get(PERMISSION_MODE))}),
        notes=_list_notes(db, part) if has_full_access else [],
        history=_list_history(db, part) if has_full_access else [],
        version=compute_version(db, part),
        other_parts=other_parts,
        by_severity=counts,
        aftermath=impact.summarize_impact(
            calls, _list_credential_findings(db, conditions), row_to_finding(most_severe_row)
        ),
        calls=calls,
        # If only an ancestor span names the run, a later trace cannot be attributed to it.
        is_cut_short=has_later_steps or bool(last_step and (last_step.is_last or last_step.run != part.run)),
        next_offset=page.get_next_offset(sum(counts.values())),
    )


def _list_credential_findings(db: Db, conditions: Sequence[Condition]) -> list[Finding]:
    """Returns those of the whole run that may have exposures. Beyond the limit, leaks and later ones come first."""
    columns = findings.c
    is_about_credential = build_in_condition(db, columns.pattern_id, impact.load_credential_pattern_ids())
    query = findings.select().where(
        *conditions,
        (columns.severity >= Severity.HIGH.rank) | (columns.pattern_id == EXFILTRATION),
        is_about_credential | (columns.severity == Severity.CRITICAL.rank),
    )
    ordered = query.order_by(
        columns.pattern_id != EXFILTRATION, columns.severity.desc(), columns.time.desc(), columns.id
    )
    return sorted(
        map(row_to_finding, db.execute(ordered.limit(_MAX_CREDENTIAL_FINDINGS))), key=lambda finding: finding.time
    )


def _select_timeline_steps(db: Db, run: Run, page_findings: Sequence[Finding]) -> tuple[Sequence[Row], bool]:
    """Returns up to MAX_STEPS rows in time order, and whether later steps were omitted.

    The steps nearest to the most severe findings take priority.
    """
    # Steps that were reported before their run was known are stored under their trace id.
    run_condition = build_in_condition(db, steps.c.run, {run.run, *(finding.trace_id for finding in page_findings)})
    key_query = sa.select(steps.c.key, steps.c.time).where(run_condition, steps.c.project == run.project)
    candidates = db.execute(key_query.order_by(steps.c.time.desc(), steps.c.key).limit(_MAX_CANDIDATE_STEPS)).all()[
        ::-1
    ]
    finding_indexes = (
        bisect_left(candidates, finding.time, key=lambda row: format_timestamp(row.time)) for finding in page_findings
    )
    ranked_neighbors = sorted(
        (-finding.severity.rank, abs(index - finding_index), index)
        for finding, finding_index in zip(page_findings, finding_indexes, strict=True)
        for index in range(
            max(finding_index - CONTEXT_CALL_COUNT, 0), min(finding_index + CONTEXT_CALL_COUNT + 1, len(candidates))
        )
    )
    indexes_by_priority = chain((index for *_, index in ranked_neighbors), reversed(range(len(candidates))))
    selected_indexes = list(dict.fromkeys(indexes_by_priority))[:MAX_STEPS]
    query = steps.select().where(
        build_in_condition(db, steps.c.key, (candidates[index].key for index in selected_indexes))
    )
    has_later_steps = bool(candidates) and len(candidates) - 1 not in selected_indexes
    return db.execute(query.order_by(steps.c.time)).all(), has_later_steps


def compute_version(db: Db, run: Run) -> str:
    """Has two parts: one for the status and the owner, and one for the findings that page."""
    columns = findings.c["severity", "outcome"]
    conditions = (
        *build_name_conditions(findings, project=run.project, run=run.run),
        findings.c.severity >= Severity.HIGH.rank,
    )
    counts = db.execute(sa.select(*columns, sa.func.count()).where(*conditions).group_by(*columns).order_by(*columns))
    parts = ((run.status.value, run.owner), list(map(tuple, counts)))
    return "-".join(audit.compute_version(ascii(part)) for part in parts)


def _list_history(db: Db, run: Run) -> list[CaseEvent]:
    """Returns the latest changes of the status and the owner, in their order."""
    query = (
        audit_table.select()
        .filter_by(subject=run.run, project=run.project)
        .where(audit_table.c.action.in_(CASE_ACTIONS))
    )
    rows = db.execute(query.order_by(audit_table.c.id.desc()).limit(_MAX_HISTORY_EVENTS)).all()
    return [CaseEvent(format_timestamp(row.time), row.actor, row.action, row.detail) for row in reversed(rows)]


def find_run_parts(db: Db, access_scope: AccessScope, project: str | None, run: str) -> tuple[Run, list[Run]]:
    """Returns the run's part in `project` and its parts in other projects.

    `run` may also be a trace id, as in a link that was sent before the run's name was known.
    """
    parts = list_runs(db, access_scope, CaseFilter(project, run), Page(1)).items
    trace_conditions = (
        *build_name_conditions(findings, trace_id=run, project=project),
        *build_scope_conditions(db, access_scope, findings),
    )
    if not parts and (run_name := db.scalar(sa.select(findings.c.run).where(*trace_conditions).limit(1))):
        parts = list_runs(db, access_scope, CaseFilter(project, run_name), Page(1)).items
    if not parts:
        raise NotFoundError("this run has no findings here; they may not have arrived yet, or may have expired")
    all_parts = list_runs(db, access_scope, CaseFilter(run=parts[0].run), Page()).items
    return parts[0], [part for part in all_parts if part.project != parts[0].project]


def can_access_all_users(db: Db, access_scope: AccessScope, run: Run) -> bool:
    """Required for notes, which may concern any user of `run`."""
    return access_scope.can_access(run.project) or all(
        access_scope.can_access(run.project, user) for user in _list_users(db, run)
    )


def _list_users(db: Db, run: Run) -> Sequence[str]:
    """Not filtered by access scope."""
    conditions = build_name_conditions(findings, project=run.project, run=run.run)
    return db.scalars(sa.select(findings.c.user_name).where(*conditions).distinct()).all()


def _list_notes(db: Db, run: Run) -> list[Note]:
    rows = db.execute(notes.select().filter_by(project=run.project, run=run.run).order_by(notes.c.id))
    return [Note(format_timestamp(row.time), row.author, row.text) for row in rows]


def _decode_step(step_json: str, row_time: float, only_user: str) -> TimelineStep:
    """A step without a user gets `only_user`, the run's single user, which may have come from a parent span."""
    step = record_format.deserialize_step(msgspec.json.decode(step_json, type=record_format.Step))
    return replace(step, time_ns=step.time_ns or int(row_time * 1e9), user=step.user or only_user)
