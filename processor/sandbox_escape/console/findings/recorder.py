"""The bounded buffer between the span path and the store. The span path only appends to memory."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from sandbox_escape.buffers.activity_buffer import MAX_BUFFERED_ENTRIES, ActivityBatch
from sandbox_escape.buffers.backlog import Backlog
from sandbox_escape.buffers.backoff import Backoff
from sandbox_escape.buffers.inventory_buffer import InventoryBuffer, InventoryChanges
from sandbox_escape.console.findings import activity_store, ingest, retention
from sandbox_escape.console.findings.notification_store import NotificationStore
from sandbox_escape.console.inventory.ingest import store_inventory
from sandbox_escape.console.store.sql import Db
from sandbox_escape.console.store.store import Store
from sandbox_escape.console_options import Retention
from sandbox_escape.database import DatabaseError
from sandbox_escape.fleet.wire import sanitize_step
from sandbox_escape.model.report import FindingRecord, Report

MAX_BUFFERED = 40_000
_RECORDS_PER_TRANSACTION = 2000
_FLUSH_INTERVAL_SECONDS = 0.5
_PRUNE_INTERVAL_SECONDS = 600
_IN_MEMORY_PRUNE_INTERVAL_SECONDS = 5


class Observer(Protocol):
    def record_store_failure(self, store: str, detail: str) -> None: ...
    def record_console_skipped(self, findings: int) -> None: ...
    def record_console_denied(self, address: str) -> None: ...
    def log_problem(self, level: int, message: str, **fields: object) -> None: ...


class Recorder:
    def __init__(
        self,
        store: Store,
        observer: Observer,
        retention_options: Retention,
        notification_store: NotificationStore | None = None,
    ) -> None:
        self._notification_store = notification_store
        self._retention = retention_options
        self._store = store
        self._observer = observer
        self._backlog = Backlog[FindingRecord](MAX_BUFFERED)
        self._write_task: asyncio.Task[bool] | None = None
        self._suppressions: Counter[tuple[str, str]] = Counter()
        self._activity = ActivityBatch()
        self._inventory = InventoryBuffer()
        self._unsaved_inventory = InventoryChanges()
        self._next_prune_time = 0.0

    @property
    def unsaved_count(self) -> int:
        return len(self._backlog)

    def record_report(self, report: Report) -> None:
        self._activity.add_report(report)
        if report.item_uses:
            self._inventory.add_uses(report.item_uses, time.time())
        for record in report.list_records():
            if not self._backlog.add_item(record, record):
                self._observer.record_console_skipped(1)
        self._buffer_suppressions(ingest.count_suppressions(report))

    def _buffer_suppressions(self, suppressions: ingest.Suppressions) -> None:
        for key, match_count in suppressions.items():
            if key in self._suppressions or len(self._suppressions) < MAX_BUFFERED:
                self._suppressions[key] += match_count

    def persist_findings(
        self,
        db: Db,
        records: Sequence[FindingRecord],
        suppressions: ingest.Suppressions,
        now: float,
        *,
        is_history: bool = False,
    ) -> list[FindingRecord]:
        """Stores `records`, and queues their notifications unless they are from saved history.

        Returns the records that the database rejected, which are still notified.
        """
        result = ingest.ingest_findings(db, records, suppressions, now)
        if self._notification_store and not is_history:
            self._notification_store.add_records(
                db, result.new_or_escalated + result.rejected, result.newly_attributed, now
            )
        return result.rejected

    def _persist_batch(
        self,
        db: Db,
        records: Sequence[FindingRecord],
        suppressions: ingest.Suppressions,
        activity: ActivityBatch,
        inventory: InventoryChanges,
        now: float,
    ) -> list[FindingRecord]:
        steps = {key: sanitize_step(step) for key, step in activity.steps.items()}
        activity_store.store_activity(db, ActivityBatch(steps, activity.senders), now)
        store_inventory(db, inventory, now)
        return self.persist_findings(db, records, suppressions, now)

    async def run(self) -> None:
        backoff = Backoff(_FLUSH_INTERVAL_SECONDS, 5)
        while True:
            if await self.save():
                backoff.reset_delay()
                await self._maintain_store()
                await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
            else:
                await asyncio.sleep(backoff.get_next_delay())

    async def save(self) -> bool:
        """Returns whether all previously recorded data is now stored. Concurrent callers share one write."""
        if self._write_task and not self._write_task.done() and not await asyncio.shield(self._write_task):
            return False
        if not self._write_task or self._write_task.done():
            if not (
                self._backlog or self._suppressions or self._activity or self._inventory or self._unsaved_inventory
            ):
                return True
            self._write_task = asyncio.create_task(self._write_backlog())
        return await asyncio.shield(self._write_task)

    async def _write_backlog(self) -> bool:
        for _ in range(0, max(len(self._backlog), 1), _RECORDS_PER_TRANSACTION):
            batch = self._backlog.peek_batch(_RECORDS_PER_TRANSACTION)
            records = [batch[number].item for number in sorted(batch)]
            suppressions, self._suppressions = self._suppressions, Counter()
            activity = self._activity.pop_batch(MAX_BUFFERED_ENTRIES)
            self._unsaved_inventory = self._unsaved_inventory or self._inventory.pop_changes()
            try:
                rejected = await self._store.run_write(
                    self._persist_batch, records, suppressions, activity, self._unsaved_inventory, time.time()
                )
            except DatabaseError as error:
                self._observer.record_store_failure("console", str(error))
                self._activity.restore_batch(activity)
                self._buffer_suppressions(suppressions)
                return False  # A retry is safe, since storing a finding is idempotent.
            self._backlog.remove_entries(batch)
            self._unsaved_inventory = InventoryChanges()
            if rejected:
                self._observer.record_console_skipped(len(rejected))
        return True

    async def _maintain_store(self) -> None:
        try:
            await self._store.probe_health()
            if (now := time.time()) >= self._next_prune_time:
                interval = _PRUNE_INTERVAL_SECONDS if self._store.is_durable else _IN_MEMORY_PRUNE_INTERVAL_SECONDS
                self._next_prune_time = now + min(
                    interval, self._retention.findings_seconds, self._retention.audit_seconds or interval
                )
                while await self._store.run_write(retention.prune_store, now, self._retention, self._store.is_durable):
                    await self.save()
        except DatabaseError as error:
            self._observer.record_store_failure("console", str(error))
