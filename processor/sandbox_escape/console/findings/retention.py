"""Enforces the store's limits. Each severity has its own limit, so that low findings never evict more severe ones."""

from typing import Any

import sqlalchemy as sa

from sandbox_escape.console.inventory.ingest import delete_unused_items
from sandbox_escape.console.store.sql import (
    Condition,
    count_rows,
)
from sandbox_escape.console.store.store import Db
from sandbox_escape.console.store.tables import (
    activity,
    audit,
    facets,
    findings,
    groups,
    inventory_days,
    inventory_quotas,
    inventory_receipts,
    notes,
    rule_matches,
    runs,
    senders,
    steps,
    traces,
)
from sandbox_escape.console_options import Retention
from sandbox_escape.inventory.usage import SECONDS_PER_DAY
from sandbox_escape.model.finding import Severity

MAX_LOW_SEVERITY_ROWS = 1_000_000  # For findings and for runs. On disk, higher severities are limited only by age.
MAX_IN_MEMORY_ROWS = 10_000  # For findings and for runs, per severity.
MAX_TRACES = 200_000
MAX_STEPS, MAX_SENDERS = 2_000_000, 50_000
ACTIVITY_HOURS = 24
ROWS_PER_TRANSACTION = 5000  # So that a large deletion does not block other writers.


def prune_store(db: Db, now: float, retention: Retention, is_durable: bool = True) -> bool:
    """Returns whether more rows remain to be deleted."""
    cutoff_time = now - retention.findings_seconds
    for time_column in (groups.c.last_seen, facets.c.last_seen, rule_matches.c.last_match):
        db.execute(time_column.table.delete().where(time_column < cutoff_time))
    db.execute(activity.delete().where(activity.c.hour < int(now // 3600) - ACTIVITY_HOURS))
    if retention.audit_seconds is not None:
        db.execute(audit.delete().where(audit.c.time < now - retention.audit_seconds))
    row_limits = [(traces, MAX_TRACES)]
    if not is_durable:
        row_limits.append((audit, MAX_IN_MEMORY_ROWS))
    for table, max_rows in row_limits:
        db.execute(table.delete().where(table.c.id <= sa.select(sa.func.max(table.c.id) - max_rows).scalar_subquery()))
    severity_limits = (
        {Severity.LOW: MAX_LOW_SEVERITY_ROWS} if is_durable else dict.fromkeys(Severity, MAX_IN_MEMORY_ROWS)
    )
    removed_counts = []
    for time_column in (findings.c.received, runs.c.last_seen):
        removed_counts.append(_remove_oldest(db, time_column, time_column < cutoff_time, ROWS_PER_TRANSACTION))
        for severity, max_rows in severity_limits.items():
            has_severity = time_column.table.c.severity == severity.rank
            if (excess := count_rows(db, time_column.table, has_severity) - max_rows) > 0:
                removed_counts.append(_remove_oldest(db, time_column, has_severity, min(excess, ROWS_PER_TRANSACTION)))
    max_steps = MAX_STEPS if is_durable else MAX_IN_MEMORY_ROWS * 5
    for time_column, max_rows in ((steps.c.received, max_steps), (senders.c.last_seen, MAX_SENDERS)):
        removed_counts.append(_remove_oldest(db, time_column, time_column < cutoff_time, ROWS_PER_TRANSACTION))
        if (excess := count_rows(db, time_column.table) - max_rows) > 0:
            removed_counts.append(_remove_oldest(db, time_column, sa.true(), min(excess, ROWS_PER_TRANSACTION)))
    removed_counts.append(_prune_inventory(db, cutoff_time, is_durable))
    has_run = sa.exists().where(runs.c.run == notes.c.run, runs.c.project == notes.c.project)
    db.execute(notes.delete().where(~has_run))
    return ROWS_PER_TRANSACTION in removed_counts


def _prune_inventory(db: Db, cutoff_time: float, is_durable: bool) -> int:
    """Returns the number of daily rows that it removed."""
    db.execute(inventory_receipts.delete().where(inventory_receipts.c.received < cutoff_time))
    db.execute(inventory_quotas.delete().where(inventory_quotas.c.day < int(cutoff_time // SECONDS_PER_DAY)))
    received = inventory_days.c.received
    excess = 0 if is_durable else count_rows(db, inventory_days) - MAX_IN_MEMORY_ROWS * 5
    condition, max_rows = (sa.true(), excess) if excess > 0 else (received < cutoff_time, ROWS_PER_TRANSACTION)
    deletion = _build_deletion(received, condition, min(max_rows, ROWS_PER_TRANSACTION))
    if item_ids := db.scalars(deletion.returning(inventory_days.c.item_id)).all():
        delete_unused_items(db, set(item_ids))
    return len(item_ids)


def _remove_oldest(db: Db, time_column: sa.Column[Any], condition: Condition, max_rows: int) -> int:
    return db.execute(_build_deletion(time_column, condition, max_rows)).rowcount


def _build_deletion(time_column: sa.Column[Any], condition: Condition, max_rows: int) -> sa.Delete:
    key_columns = list(time_column.table.primary_key)
    oldest_keys = sa.select(*key_columns).where(condition).order_by(time_column).limit(max_rows)
    return time_column.table.delete().where(sa.tuple_(*key_columns).in_(oldest_keys))
