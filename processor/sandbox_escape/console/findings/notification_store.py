"""Notifications are stored in the same transaction as their findings, until the webhook accepts them.

Any replica may send them.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
import sqlalchemy as sa

from sandbox_escape.console.store import meta
from sandbox_escape.console.store.sql import Db, build_in_condition, execute_many
from sandbox_escape.console.store.store import Store
from sandbox_escape.console.store.tables import notices
from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet.wire import sanitize_record
from sandbox_escape.model.report import FindingRecord
from sandbox_escape.notify.group_format import decode_group, encode_group
from sandbox_escape.notify.message import MAX_NOTIFICATIONS
from sandbox_escape.notify.outbox import Group, Notification, Outbox

LEASE_SECONDS = 15  # Longer than a POST may take. After it, another replica takes over from one that crashed.
_LEASE_KEY = "notifying"  # The key in `meta` whose value is the lease's holder and expiry time.


class NotificationStore:
    """A notifier's source. A store failure only delays or duplicates a notification."""

    def __init__(self, store: Store, digest_seconds: float) -> None:
        self.pending_count = 0  # As of the last read.
        self._store = store
        self._digest_seconds = digest_seconds
        self._replica_id = secrets.token_hex(8) if store.is_shared else "only"

    def add_records(
        self, db: Db, records: Sequence[FindingRecord], newly_attributed: Sequence[FindingRecord], now: float
    ) -> None:
        """Runs in the transaction that stores `records`. `newly_attributed` were added earlier without a user."""
        alertable = [sanitize_record(record) for record in records if record.finding.severity.pages]
        attributed = [sanitize_record(record) for record in newly_attributed if record.finding.severity.pages]
        if alertable or attributed:
            with self._open_outbox(db) as outbox:
                outbox.evict_idle_groups(now)  # Idle groups are not evicted while no notification is due.
                for record in alertable:
                    outbox.add_record(record, now)
                for record in attributed:
                    outbox.add_user(record, now)

    async def list_due_notifications(self, *, is_stopping: bool) -> list[Notification]:
        # With a shared store, another replica sends the digest on time.
        flush_early = is_stopping and not self._store.is_shared
        with suppress(DatabaseError):
            self.pending_count, first_due_time = await self._store.run_read(_get_pending_summary)
            if self.pending_count and (flush_early or first_due_time <= time.time()):
                return await self._store.run_write(self._lease_due_notifications, flush_early)
        return []

    async def mark_sent(self, notices: Sequence[Notification], pause_seconds: float) -> None:
        await self._record_result(lambda outbox, now: outbox.mark_sent(notices, now), pause_seconds)

    async def mark_failed(self, refused: Sequence[Notification], pause_seconds: float) -> None:
        await self._record_result(lambda outbox, now: outbox.mark_rejected(refused, now), pause_seconds)

    def _lease_due_notifications(self, db: Db, flush_early: bool) -> list[Notification]:
        holder, _, expires_at = meta.get_value(db, _LEASE_KEY).partition(" ")
        if holder not in ("", self._replica_id) and float(expires_at) > time.time():
            return []
        meta.set_value(db, _LEASE_KEY, f"{self._replica_id} {time.time() + LEASE_SECONDS}")
        with self._open_outbox(db) as outbox:
            return outbox.list_due_notifications(time.time(), MAX_NOTIFICATIONS, ignore_due_time=flush_early)

    async def _record_result(self, apply_result: Callable[[Outbox, float], object], pause_seconds: float) -> None:
        def update_outbox(db: Db) -> None:
            # Otherwise another replica holds the lease.
            if meta.get_value(db, _LEASE_KEY).partition(" ")[0] == self._replica_id:
                with self._open_outbox(db) as outbox:
                    apply_result(outbox, time.time())
                meta.set_value(db, _LEASE_KEY, f"{self._replica_id} {time.time() + pause_seconds}")

        with suppress(DatabaseError):
            await self._store.run_write(update_outbox)

    @contextmanager
    def _open_outbox(self, db: Db) -> Iterator[Outbox]:
        old_bodies = {row.key: row.body for row in db.execute(notices.select())}
        outbox = Outbox(self._digest_seconds, [decode_group(body) for body in old_bodies.values()])
        yield outbox
        new_rows = {row["key"]: row for row in map(_group_to_row, outbox.groups.values())}
        unchanged_keys = {key for key, row in new_rows.items() if old_bodies.get(key) == row["body"]}
        db.execute(notices.delete().where(build_in_condition(db, notices.c.key, old_bodies.keys() - unchanged_keys)))
        execute_many(db, notices.insert(), (row for key, row in new_rows.items() if key not in unchanged_keys))


def list_groups(db: Db) -> list[Group]:
    return [decode_group(row.body) for row in db.execute(notices.select())]


def delete_groups(db: Db) -> None:
    db.execute(notices.delete())


def _group_to_row(group: Group) -> dict[str, object]:
    key = hashlib.sha256(msgspec.json.encode(group.key)).hexdigest()
    # A run may be pending only because its user is not known yet.
    pending_count = group.count or len(group.runs)
    return {"key": key, "due": group.due_time, "waiting": pending_count, "body": encode_group(group).decode()}


def _get_pending_summary(db: Db) -> tuple[int, float]:
    query = sa.select(sa.func.sum(notices.c.waiting), sa.func.min(notices.c.due)).where(notices.c.waiting > 0)
    pending_count, first_due_time = db.execute(query).one()
    return int(pending_count or 0), first_due_time or 0
