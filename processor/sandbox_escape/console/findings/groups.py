"""Reads and resolves failure groups."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth import audit
from sandbox_escape.console.auth.roles import AccessScope, ForbiddenError, Permission, Principal
from sandbox_escape.console.auth.scope_filter import build_group_scope_conditions
from sandbox_escape.console.findings import samples
from sandbox_escape.console.findings.retention import ACTIVITY_HOURS
from sandbox_escape.console.findings.search import count_rows_by_severity
from sandbox_escape.console.response_models import (
    Finding,
    Group,
    GroupDetail,
    Listing,
    Recurrence,
    SignatureCount,
    ToolCount,
    format_optional_timestamp,
    format_timestamp,
)
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.console.store import meta
from sandbox_escape.console.store.sql import (
    Condition,
    Row,
    build_equality_conditions,
    build_in_condition,
    count_rows,
)
from sandbox_escape.console.store.store import Db, NotFoundError, Page
from sandbox_escape.console.store.tables import activity, entries, facets, findings, groups
from sandbox_escape.model.finding import Outcome, Severity
from sandbox_escape.rules.errors import FieldError
from sandbox_escape.rules.schema import Text

_SEVERITIES = list(Severity)


class GroupFilter(msgspec.Struct, frozen=True):
    project: str | None = None
    pattern_id: str | None = None
    severity: Severity = Severity.LOW  # The minimum severity.
    resolved: bool | None = None


class Resolution(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    reason: Text
    version: Text | None = None  # The group's, as its resolver saw it.


@dataclass(frozen=True, slots=True)
class Overview:
    projects: list[str]
    patterns: list[str]


def list_groups(db: Db, access_scope: AccessScope, filters: GroupFilter, page: Page) -> Listing[Group]:
    ordering = (groups.c.severity.desc(), groups.c.last_seen.desc(), groups.c.id.desc())
    conditions = _build_conditions(db, access_scope, filters)
    rows = db.execute(groups.select().where(*conditions).order_by(*ordering).limit(page.limit).offset(page.offset))
    return page.build_listing(_rows_to_groups(db, rows.all()), count_rows(db, groups, *conditions))


def count_by_severity(db: Db, access_scope: AccessScope, filters: GroupFilter) -> dict[Severity, int]:
    """Ignores `filters.severity`."""
    return count_rows_by_severity(
        db, groups, _build_conditions(db, access_scope, msgspec.structs.replace(filters, severity=Severity.LOW))
    )


def get_overview(db: Db, access_scope: AccessScope) -> Overview:
    visible_groups = groups.select().where(*build_group_scope_conditions(db, access_scope)).subquery()
    projects = db.scalars(sa.union(sa.select(visible_groups.c.project), sa.select(entries.c.project)))
    return Overview(
        sorted(filter(access_scope.has_grant_for, projects)),
        sorted(db.scalars(sa.select(visible_groups.c.pattern_id).distinct())),
    )


def get_group(db: Db, access_scope: AccessScope, group_id: int) -> GroupDetail:
    row = _get_row(db, access_scope, group_id)
    has_recurred = row.resolved_up_to and not row.resolved
    return GroupDetail(
        **msgspec.structs.asdict(_rows_to_groups(db, [row])[0]),
        signatures=[SignatureCount(*facet) for facet in _list_facets(db, group_id, "signature")],
        tools=[ToolCount(*facet) for facet in _list_facets(db, group_id, "tool")],
        samples=samples.list_samples(db, group_id),
        since_resolved=samples.summarize_after(db, group_id, row.resolved_up_to) if has_recurred else None,
        version=str(samples.get_last_id(db, group_id)),
        recording_since=format_timestamp(float(meta.get_value(db, "recording_since"))),
    )


def get_updates_since(db: Db, access_scope: AccessScope, group_id: int, version: str) -> Recurrence:
    """Returns the findings that were added or escalated after `version` of the group."""
    if not (version.isdecimal() and len(version) < 19):
        raise FieldError(("version",), "must be the group's version, as it was read")
    return samples.summarize_after(db, _get_row(db, access_scope, group_id).id, int(version))


def resolve_group(db: Db, group_id: int, resolution: Resolution, principal: Principal) -> None:
    row = _get_row_for_update(db, principal, group_id)
    if resolution.version and row.resolved:
        if row.resolved_reason == resolution.reason:
            return
        raise ConflictError((), f"Someone else has resolved this group in the meantime: {row.resolved_reason}")
    if (
        resolution.version
        and (
            unseen := get_updates_since(db, principal.get_access_scope(Permission.READ), group_id, resolution.version)
        ).events
    ):
        _reject_if_escalated(
            unseen, samples.list_most_severe_between(db, group_id, row.resolved_up_to, int(resolution.version))
        )
    last_finding_id = samples.get_last_id(db, group_id) or row.resolved_up_to
    _update_group(
        db,
        group_id,
        resolved=1,
        resolved_reason=resolution.reason,
        resolved_at=time.time(),
        resolved_up_to=last_finding_id,
    )
    audit.add_record(db, principal, "resolve group", row.project, row.pattern_id, resolution.reason)


def _reject_if_escalated(unseen: Recurrence, seen_findings: Sequence[Finding]) -> None:
    """Findings of the same priority do not block a resolution, since a busy group could then never be resolved."""
    if max(map(_get_priority_key, unseen.samples)) > max(map(_get_priority_key, seen_findings), default=(-1, False)):
        summary = f"{unseen.events:,}{'' if unseen.is_exact else ' or more'}, the worst {unseen.samples[0].severity}"
        raise ConflictError((), f"Not resolved: something worse has come in since you looked ({summary}).")


def _get_priority_key(finding: Finding) -> tuple[int, bool]:
    return finding.severity.rank, finding.outcome is Outcome.CONFIRMED


def reopen_group(db: Db, group_id: int, principal: Principal) -> None:
    """Undoes the resolution, so that all findings of the group count again."""
    row = _get_row_for_update(db, principal, group_id)
    if not row.resolved:
        return
    max_severity = max(
        db.scalar(sa.select(sa.func.max(findings.c.severity)).filter_by(group_id=group_id)) or 0, row.severity
    )
    _update_group(
        db, group_id, resolved=0, resolved_reason=None, resolved_at=None, resolved_up_to=0, severity=max_severity
    )
    audit.add_record(db, principal, "reopen group", row.project, row.pattern_id, "")


def _update_group(db: Db, group_id: int, **values: object) -> None:
    db.execute(groups.update().filter_by(id=group_id).values(values))


def _build_conditions(db: Db, access_scope: AccessScope, filters: GroupFilter) -> list[Condition]:
    resolved = None if filters.resolved is None else int(filters.resolved)
    equality_conditions = build_equality_conditions(
        groups, project=filters.project, pattern_id=filters.pattern_id, resolved=resolved
    )
    return [
        *equality_conditions,
        *build_group_scope_conditions(db, access_scope),
        groups.c.severity >= filters.severity.rank,
    ]


def _get_row_for_update(db: Db, principal: Principal, group_id: int) -> Row:
    row = _get_row(db, principal.get_access_scope(Permission.READ), group_id)
    if not principal.get_access_scope(Permission.TRIAGE).can_access(row.project):
        raise ForbiddenError((), "Your role in this project does not let you resolve or reopen its groups")
    return row


def _get_row(db: Db, access_scope: AccessScope, group_id: int) -> Row:
    row = db.execute(
        groups.select().filter_by(id=group_id).where(*build_group_scope_conditions(db, access_scope))
    ).first()
    if row is None:
        raise NotFoundError(f"there is no group {group_id}")
    return row


def _rows_to_groups(db: Db, rows: Sequence[Row]) -> list[Group]:
    activity_rows = db.execute(
        activity.select().where(build_in_condition(db, activity.c.group_id, [row.id for row in rows]))
    )
    events = {(activity_row.group_id, activity_row.hour): activity_row.events for activity_row in activity_rows}
    current_hour = int(time.time() // 3600)
    return [
        Group(
            id=row.id,
            project=row.project,
            pattern_id=row.pattern_id,
            severity=_SEVERITIES[row.severity],
            events=row.events,
            executions=row.executions,
            confirmed=row.confirmed,
            failed=row.failed,
            first_seen=format_timestamp(row.first_seen),
            last_seen=format_timestamp(row.last_seen),
            resolved=bool(row.resolved),
            resolved_reason=row.resolved_reason,
            resolved_at=format_optional_timestamp(row.resolved_at),
            activity=[
                events.get((row.id, current_hour - hours_ago), 0) for hours_ago in reversed(range(ACTIVITY_HOURS))
            ],
        )
        for row in rows
    ]


def _list_facets(db: Db, group_id: int, kind: str) -> list[tuple[str, int, str]]:
    order = (facets.c.severity.desc(), facets.c.events.desc(), facets.c.value)
    rows = db.execute(facets.select().filter_by(group_id=group_id, kind=kind).order_by(*order))
    return [(row.value, row.events, format_timestamp(row.first_seen)) for row in rows]
