"""Stores and lists activity: the timeline steps around findings, and the call counts per sender."""

import hashlib
from functools import partial

import msgspec
import sqlalchemy as sa

from sandbox_escape.buffers.activity_buffer import Activity, ActivityBatch
from sandbox_escape.console.auth.roles import AccessScope
from sandbox_escape.console.auth.scope_filter import build_scope_conditions, build_user_conditions
from sandbox_escape.console.findings.search import build_name_conditions
from sandbox_escape.console.response_models import Listing, SenderActivity, format_timestamp
from sandbox_escape.console.store.sql import (
    Db,
    Insert,
    build_greatest,
    count_rows,
    define_upsert,
    normalize_name,
    write_isolating_failures,
)
from sandbox_escape.console.store.store import Page
from sandbox_escape.console.store.tables import senders, steps
from sandbox_escape.model.report import Sender, TimelineStep
from sandbox_escape.record_format import serialize_step


class SenderFilter(msgspec.Struct, frozen=True):
    project: str | None = None
    user: str | None = None
    host: str | None = None


def store_activity(db: Db, batch: ActivityBatch, now: float) -> None:
    """The caller must have truncated the steps of `batch`."""
    rows = {row["key"]: row for row in (_step_to_row(step, now) for step in batch.steps.values())}
    write_isolating_failures(db, list(rows.values()), partial(_upsert_steps, db))
    sender_rows = [_sender_to_row(sender, activity) for sender, activity in batch.senders.items()]
    write_isolating_failures(db, sender_rows, partial(_upsert_senders, db))


@define_upsert(steps)
def _upsert_steps(insert: Insert) -> sa.Executable:
    # A limited token must not overwrite another user's step.
    is_same_user = (steps.c.user_name == "") | (steps.c.user_name == insert.excluded.user_name)
    updates = {column: insert.excluded[column] for column in ("step", "user_name")}
    return insert.on_conflict_do_update(index_elements=steps.primary_key, set_=updates, where=is_same_user)


@define_upsert(senders)
def _upsert_senders(insert: Insert) -> sa.Executable:
    sums = {column: senders.c[column] + insert.excluded[column] for column in ("calls", "without_content")}
    updates = sums | {"last_seen": build_greatest(senders.c.last_seen, insert.excluded.last_seen)}
    return insert.on_conflict_do_update(index_elements=senders.primary_key, set_=updates)


def list_senders(db: Db, access_scope: AccessScope, filters: SenderFilter, page: Page) -> Listing[SenderActivity]:
    """Ordered by `last_seen`, oldest first."""
    conditions = build_name_conditions(senders, project=filters.project, host=filters.host)
    conditions += build_user_conditions(db, senders, filters.user) + build_scope_conditions(db, access_scope, senders)
    query = senders.select().where(*conditions).order_by(senders.c.last_seen, senders.c.key)
    items = [
        SenderActivity(
            row.project, row.user_name, row.host, format_timestamp(row.last_seen), row.calls, row.without_content
        )
        for row in db.execute(query.limit(page.limit).offset(page.offset))
    ]
    return page.build_listing(items, count_rows(db, senders, *conditions))


def _step_to_row(step: TimelineStep, now: float) -> dict[str, object]:
    return {
        "key": _hash_key(step.project, step.id),
        "run": normalize_name(step.run),
        "project": normalize_name(step.project),
        "user_name": normalize_name(step.user),
        "time": step.time_ns / 1e9 or now,
        "received": now,
        "step": msgspec.json.encode(serialize_step(step)).decode(),
    }


def _sender_to_row(sender: Sender, activity: Activity) -> dict[str, object]:
    names = dict(zip(("project", "user_name", "host"), map(normalize_name, sender), strict=True))
    counts = {"calls": activity.call_count, "without_content": activity.without_content_count}
    return {"key": _hash_key(*sender), **names, **counts, "last_seen": activity.last_seen}


def _hash_key(*names: str) -> str:
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:32]
