"""Searches runs. Those that are not closed come first, by severity and then by their last update."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_scope_conditions, build_user_conditions
from sandbox_escape.console.findings.runs import build_is_closed, get_statuses_at
from sandbox_escape.console.findings.search import (
    RunFilter,
    build_filter_conditions,
    build_name_conditions,
    build_search_page,
    build_time_conditions,
    decode_cursor,
)
from sandbox_escape.console.response_models import Run, Search, Status, format_timestamp
from sandbox_escape.console.store.sql import Condition, Db, Row, Select, build_in_condition
from sandbox_escape.console.store.store import Page
from sandbox_escape.console.store.tables import findings, runs
from sandbox_escape.model.finding import Severity

_SEVERITIES = list(Severity)
_Urgency = sa.ColumnElement[int]
_SortKey = tuple[_Urgency, sa.ColumnElement[float]]  # A run's urgency and last update time.


class _Cursor(NamedTuple):
    start_time: float  # When the first page was read.
    last_key: tuple[Literal[0, 1, 2, 3, 4], float, str, str]


class CaseFilter(RunFilter, frozen=True):
    status: Status | None = None
    owner: str | None = None


def list_runs(db: Db, access_scope: AccessScope, filters: CaseFilter, page: Page) -> Search[Run]:
    visible_runs = _select_visible_runs(db, access_scope)
    # If the scope has no user limit, all findings of a visible run are visible, and the conditions would only mislead
    # the planner.
    finding_conditions = (
        [] if access_scope.project_wide_scope == access_scope else build_scope_conditions(db, access_scope, findings)
    )
    run_conditions = build_filter_conditions(replace(filters, until=None), visible_runs, "last_seen")
    run_conditions += build_name_conditions(visible_runs, status=filters.status, owner=filters.owner)
    if filters.until:  # A run with a finding in the window may also have later ones.
        is_same_run = (findings.c.run == visible_runs.c.run) & (findings.c.project == visible_runs.c.project)
        window = build_time_conditions(filters, findings.c.received + 0)
        run_conditions.append(sa.exists().where(is_same_run, *window, *finding_conditions))
    if filters.user:
        user_runs = sa.select(*findings.c["run", "project"]).where(
            *build_user_conditions(db, findings, filters.user), *finding_conditions
        )
        # Without DISTINCT, PostgreSQL reads the findings of every run until the page is full.
        run_conditions.append(sa.tuple_(visible_runs.c.run, visible_runs.c.project).in_(user_runs.distinct()))
    query = visible_runs.select().where(*run_conditions)
    start_time, last_key = decode_cursor(page.cursor, _Cursor) if page.cursor else (time.time(), ())
    fetch_limit, current_sort_key = page.limit + 1, (visible_runs.c.is_urgent, visible_runs.c.last_seen)
    if last_key:
        statuses = get_statuses_at(db, start_time)
        was_open, is_triaged = (
            _build_was_open(db, visible_runs, statuses),
            build_in_condition(db, visible_runs.c.run, {run for _, run in statuses}),
        )
        unchanged_runs = query.where(visible_runs.c.last_seen <= start_time)
        subqueries = (
            _apply_sort_key(unchanged_runs.where(~is_triaged), current_sort_key, last_key),
            _apply_sort_key(
                unchanged_runs.where(is_triaged),
                ((visible_runs.c.severity + 1) * was_open, visible_runs.c.last_seen),
                last_key,
            ),
            _apply_sort_key(
                query.where(visible_runs.c.last_seen > start_time),
                _build_snapshot_sort_key(visible_runs, finding_conditions, start_time, was_open),
                last_key,
            ),
        )
        union = sa.union_all(*(subquery.limit(fetch_limit).subquery().select() for subquery in subqueries))
        rows = db.execute(_order_descending(union.subquery().select()).limit(fetch_limit)).all()
    else:
        rows = db.execute(_apply_sort_key(query, current_sort_key, ()).limit(fetch_limit).offset(page.offset)).all()
    users = _list_visible_users(db, access_scope, rows)
    items_with_cursors = [
        (_row_to_run(row, users[row.run, row.project]), (start_time, (row.urgency, row.updated, row.run, row.project)))
        for row in rows
    ]
    return build_search_page(db, query, page, items_with_cursors)


def _apply_sort_key(query: Select, sort_key: _SortKey, last_key: tuple[object, ...]) -> Select:
    key = sa.tuple_(*sort_key, query.selected_columns.run, query.selected_columns.project)
    remaining = query.where(key < last_key) if last_key else query
    return _order_descending(remaining.add_columns(sort_key[0].label("urgency"), sort_key[1].label("updated")))


def _order_descending(query: Select) -> Select:
    return query.order_by(*(query.selected_columns[name].desc() for name in ("urgency", "updated", "run", "project")))


def _build_was_open(db: Db, visible_runs: sa.FromClause, statuses: Mapping[tuple[str, str], str]) -> _Urgency:
    """Returns 0 or 1 by the earlier `statuses`, so that a case that was triaged during paging is listed once."""
    key, closed_statuses = (
        visible_runs.c.project + "\n" + visible_runs.c.run,
        [status for status in Status if status.is_closed],
    )
    was_closed = build_in_condition(
        db, key, ("\n".join(run) for run, status in statuses.items() if status in closed_statuses)
    )
    return sa.case(
        (was_closed, 0),
        (build_in_condition(db, key, map("\n".join, statuses)), 1),
        else_=sa.case((build_is_closed(visible_runs), 0), else_=1),
    )


def _build_snapshot_sort_key(
    visible_runs: sa.FromClause, finding_conditions: Sequence[Condition], start_time: float, was_open: _Urgency
) -> _SortKey:
    """The sort key at `start_time`.

    Otherwise a run that was updated since would move to a page that was already read.
    """
    snapshot_conditions = (
        findings.c.run == visible_runs.c.run,
        findings.c.project == visible_runs.c.project,
        findings.c.received + 0 <= start_time,
        *finding_conditions,
    )
    max_severity, update_time = (
        sa.select(sa.func.max(column + 0)).where(*snapshot_conditions).correlate(visible_runs).scalar_subquery()
        for column in findings.c["severity", "received"]
    )
    return (max_severity + 1) * was_open, update_time


def _select_visible_runs(db: Db, access_scope: AccessScope) -> sa.FromClause:
    """Users may share a run, so a scope with a user limit aggregates each run from its visible findings."""
    if access_scope.is_unlimited:
        return runs
    complete_runs = runs.select().where(*build_scope_conditions(db, access_scope.project_wide_scope, runs))
    if access_scope.project_wide_scope == access_scope:
        return complete_runs.subquery()
    columns = findings.c
    aggregates = (
        sa.func.min(columns.user_name),
        sa.func.max(columns.severity),
        sa.func.count(),
        sa.func.min(columns.time),
        sa.func.max(columns.time),
        sa.func.max(columns.received),
    )
    user_conditions = build_scope_conditions(
        db, AccessScope(tuple(grant for grant in access_scope.grants if grant.users)), findings
    )
    outside_complete_runs = [
        ~condition for condition in build_scope_conditions(db, access_scope.project_wide_scope, findings)
    ]
    aggregated = (
        sa.select(columns.run, columns.project, *aggregates)
        .where(*user_conditions, *outside_complete_runs)
        .group_by(columns.project, columns.run)
        .subquery()
    )
    is_urgent = sa.case((build_is_closed(runs), 0), else_=aggregated.c[3] + 1)
    same_run = (runs.c.run == aggregated.c.run) & (runs.c.project == aggregated.c.project)
    partial_runs = sa.select(aggregated, runs.c.status, runs.c.owner, is_urgent).join_from(aggregated, runs, same_run)
    return sa.union_all(complete_runs, partial_runs).subquery()


def _list_visible_users(db: Db, access_scope: AccessScope, rows: Sequence[Row]) -> dict[tuple[str, str], list[str]]:
    query = sa.select(*findings.c["run", "project", "user_name"]).where(
        build_in_condition(db, findings.c.run, {row.run for row in rows})
    )
    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for run, project, user in sorted(db.execute(query.distinct())):
        if user and access_scope.can_access(project, user):
            users[run, project].append(user)
    return users


def _row_to_run(row: Row, users: list[str]) -> Run:
    return Run(
        run=row.run,
        project=row.project,
        user=row.user_name,
        severity=_SEVERITIES[row.severity],
        findings=row.findings,
        first_call=format_timestamp(row.first_call),
        last_call=format_timestamp(row.last_call),
        last_seen=format_timestamp(row.last_seen),
        status=Status(row.status),
        owner=row.owner,
        users=users,
    )
