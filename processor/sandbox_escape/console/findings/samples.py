"""Selects the sample findings of a group, and the findings after a given row id."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from sandbox_escape.console.findings.search import row_to_finding
from sandbox_escape.console.response_models import Finding, Recurrence
from sandbox_escape.console.store.sql import (
    Row,
    Select,
)
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import IS_CONFIRMED, findings
from sandbox_escape.model.finding import Outcome, Severity

SAMPLES_PER_SEVERITY = 10  # Per severity, so that many low findings cannot displace a high one.
MAX_COUNTED = 2000  # Per severity. Counting more would take longer than the rest of the page.

# Severities are queried as ranges, which only the group's index can order. With `=`, PostgreSQL may scan the primary
# key.
_MOST_SEVERE_FIRST = (findings.c.severity.desc(), findings.c.id.desc())


def list_samples(db: Db, group_id: int) -> list[Finding]:
    """Returns the latest findings of each severity, and the most severe confirmed one regardless of its age."""
    confirmed = db.execute(_select_by_severity(group_id).where(IS_CONFIRMED).limit(1))
    return _to_sorted_findings([*confirmed, *list_latest_rows(db, group_id, SAMPLES_PER_SEVERITY)])


def list_most_severe_between(db: Db, group_id: int, after_id: int, last_id: int) -> list[Finding]:
    """Returns the most severe finding and the most severe confirmed one, with ids in (`after_id`, `last_id`]."""
    query = _select_by_severity(group_id).where(findings.c.id > after_id, findings.c.id <= last_id).limit(1)
    return _to_sorted_findings([*db.execute(query), *db.execute(query.where(IS_CONFIRMED))])


def get_last_id(db: Db, group_id: int) -> int:
    return max((row.id for row in list_latest_rows(db, group_id, 1)), default=0)


def summarize_after(db: Db, group_id: int, row_id: int) -> Recurrence:
    """Summarizes the findings that were added or escalated after `row_id`: counts, the first one, and samples."""
    outcomes: Counter[str] = Counter()
    confirmed_rows: list[Row] = []
    first_rows: list[Row] = []
    is_exact = True
    for severity in Severity:
        is_later = sa.tuple_(findings.c.severity, findings.c.id) > (severity.rank, row_id)
        later_query = _select_by_severity(group_id).where(is_later, findings.c.severity <= severity.rank)
        oldest_first = later_query.order_by(None).order_by(findings.c.severity, findings.c.id)
        counts = Counter(db.scalars(oldest_first.with_only_columns(findings.c.outcome).limit(MAX_COUNTED)))
        outcomes += counts
        is_exact &= counts.total() < MAX_COUNTED
        first_rows += db.execute(oldest_first.limit(1))
        confirmed_rows += db.execute(later_query.where(IS_CONFIRMED).limit(1))
    recent_rows = [row for row in list_latest_rows(db, group_id, SAMPLES_PER_SEVERITY) if row.id > row_id]
    first = sorted(first_rows, key=lambda row: row.id)[:1]
    return Recurrence(
        events=outcomes.total(),
        confirmed=outcomes[Outcome.CONFIRMED],
        failed=outcomes[Outcome.FAILED],
        is_exact=is_exact,
        first_finding_id=first[0].finding_id if first else None,
        samples=_to_sorted_findings([*first, *confirmed_rows, *recent_rows]),
    )


def list_latest_rows(db: Db, group_id: int, limit: int) -> list[Row]:
    """Returns up to `limit` rows per severity."""
    queries = (
        _select_by_severity(group_id).where(findings.c.severity <= severity.rank).limit(limit) for severity in Severity
    )
    return [row for query in queries for row in db.execute(query)]


def _select_by_severity(group_id: int) -> Select:
    return findings.select().filter_by(group_id=group_id).order_by(*_MOST_SEVERE_FIRST)


def _to_sorted_findings(rows: Iterable[Row]) -> list[Finding]:
    distinct = {(row.severity, row.id): row for row in rows}
    return [row_to_finding(distinct[key]) for key in sorted(distinct, reverse=True)]
