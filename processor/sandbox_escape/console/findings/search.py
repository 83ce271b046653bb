"""Searches findings, a page at a time."""

import base64
import json
import operator
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, TypeVar
from urllib.parse import quote, unquote

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_scope_conditions, build_user_conditions
from sandbox_escape.console.response_models import Finding, Search, format_timestamp
from sandbox_escape.console.store.sql import (
    Condition,
    Row,
    Select,
    build_equality_conditions,
    count_rows,
    normalize_name,
)
from sandbox_escape.console.store.store import Db, NotFoundError, Page
from sandbox_escape.console.store.tables import findings
from sandbox_escape.model.finding import Severity
from sandbox_escape.regex import Regex
from sandbox_escape.rules.errors import FieldError

T = TypeVar("T")

# From the page's offset. Counting a million rows would take longer than the rest of the page.
MAX_COUNTED = 10_000
_HEX = Regex(r"[0-9a-f]{16,}")
_Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class RunFilter(msgspec.Struct, frozen=True):
    project: str | None = None
    run: str | None = None
    user: str | None = None
    severity: Severity = Severity.LOW  # The minimum severity.
    since: datetime | None = None  # Compared with the arrival time, which a sender cannot backdate.
    until: datetime | None = None


class FindingFilter(RunFilter, frozen=True):
    pattern_id: str | None = None
    trace_id: str | None = None
    host: str | None = None  # The sender's.
    tool: str | None = None


def list_findings(db: Db, access_scope: AccessScope, filters: FindingFilter, page: Page) -> Search[Finding]:
    trace_conditions = [findings.c.trace_id.in_(_parse_trace_ids(filters.trace_id))] if filters.trace_id else []
    name_conditions = build_name_conditions(
        findings, pattern_id=filters.pattern_id, tool=filters.tool, host=filters.host
    )
    query = findings.select().where(
        *build_filter_conditions(filters, findings, "received"),
        *name_conditions,
        *build_user_conditions(db, findings, filters.user),
        *trace_conditions,
        *build_scope_conditions(db, access_scope, findings),
    )
    # A run or a trace has few findings. `+ 0` makes the planner use their index rather than the one that is already
    # sorted.
    sort_key = (findings.c.received + 0 if filters.run or trace_conditions else findings.c.received, findings.c.id)
    remaining = (
        query.where(sa.tuple_(*sort_key) < decode_cursor(page.cursor, tuple[float, _Id])) if page.cursor else query
    )
    newest_first = remaining.order_by(*(column.desc() for column in sort_key))
    rows = db.execute(newest_first.limit(page.limit + 1).offset(0 if page.cursor else page.offset)).all()
    return build_search_page(db, query, page, [(row_to_finding(row), (row.received, row.id)) for row in rows])


def get_finding(db: Db, access_scope: AccessScope, finding_id: str) -> Finding:
    row = db.execute(findings.select().filter_by(finding_id=normalize_name(finding_id))).first()
    if row is None or not access_scope.can_access(row.project, row.user_name):
        raise NotFoundError("this finding is not here; it may have expired")
    return row_to_finding(row)


def set_trace_urls(linked_findings: list[Finding], trace_url: str | None) -> None:
    for finding in linked_findings:
        url = trace_url and trace_url.replace("{trace_id}", quote(finding.trace_id, safe=""))
        finding.trace_url = (
            url.replace("{span_id}", quote(finding.span_id, safe="")) if url and finding.trace_id else None
        )


def count_rows_by_severity(db: Db, table: sa.Table, conditions: Sequence[Condition]) -> dict[Severity, int]:
    query = sa.select(table.c.severity, sa.func.count()).where(*conditions).group_by(table.c.severity)
    counts = {row[0]: row[1] for row in db.execute(query)}
    return {severity: counts.get(severity.rank, 0) for severity in reversed(Severity)}


def _parse_trace_ids(text: str) -> list[str]:
    """Returns the ids that `text` may mean. Tempo omits leading zeros, and users paste whole URLs."""
    trace_id = text.lower()
    if "/" in text:
        url = unquote(trace_id).encode(errors="replace")
        trace_id = max((url[slice(*span)].decode() for span in _HEX.find_all(url)), key=len, default=trace_id)
    return [normalize_name(trace_id), normalize_name(trace_id.zfill(32))]


def build_name_conditions(table: sa.FromClause, **names: str | None) -> list[Condition]:
    return build_equality_conditions(
        table, **{column: value and normalize_name(value) for column, value in names.items()}
    )


def build_filter_conditions(filters: RunFilter, table: sa.FromClause, time_column: str) -> list[Condition]:
    """Excludes `filters.user`, since a run may have several users."""
    filter_conditions = build_name_conditions(table, project=filters.project, run=filters.run)
    if filters.severity.rank:
        filter_conditions.append(table.c.severity >= filters.severity.rank)
    return filter_conditions + build_time_conditions(filters, table.c[time_column])


def build_time_conditions(filters: RunFilter, column: sa.ColumnElement[float]) -> list[Condition]:
    limits = ((filters.since, operator.ge), (filters.until, operator.lt))
    return [compare(column, to_seconds(time_limit)) for time_limit, compare in limits if time_limit]


def to_seconds(time: datetime) -> float:
    """A time without a zone is in UTC."""
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def decode_cursor(cursor: str, cursor_type: type[T]) -> T:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=cursor_type)
    except (ValueError, msgspec.DecodeError):
        raise FieldError(("cursor",), "must be the `next_cursor` of an earlier page of this list") from None


def build_search_page(db: Db, unpaged_query: Select, page: Page, results: Sequence[tuple[T, object]]) -> Search[T]:
    """`results` has each item with the cursor that follows it, and one extra item if there is a next page."""
    items, has_more = [item for item, _ in results[: page.limit]], len(results) > page.limit
    total, max_total = page.offset + len(items), page.offset + MAX_COUNTED
    if has_more or page.cursor or (page.offset and not items):
        total = count_rows(
            db, unpaged_query.with_only_columns(sa.literal(1), maintain_column_froms=True).limit(max_total).subquery()
        )
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(results[page.limit - 1][1])).decode() if has_more else None
    return Search(items, total, None if page.cursor else page.get_next_offset(total), total < max_total, cursor)


def row_to_finding(row: Row) -> Finding:
    fields = {
        **json.loads(row.finding),
        **{key: getattr(row, key) for key in ("finding_id", "group_id", "project", "run", "trace_id", "span_id")},
        "user": row.user_name,
        "place": json.loads(row.place),
        "time": format_timestamp(row.time),
        "received": format_timestamp(row.received),
    }
    return msgspec.convert(fields, Finding)
