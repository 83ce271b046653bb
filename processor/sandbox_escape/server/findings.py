"""Enqueues finding records for export. If the queue is full, a record is dropped and counted; no span is rejected."""

import asyncio
import time
from collections.abc import Collection

from sandbox_escape.buffers.backlog import Backlog, BacklogEntry
from sandbox_escape.export.queue import Queue, QueueFullError, StoreError
from sandbox_escape.model.report import FindingRecord, Report
from sandbox_escape.telemetry.records import build_log_request
from sandbox_escape.telemetry.signal_counters import SignalCounters

MAX_PENDING_RECORDS = 150_000  # Buffered in memory until they are written to the queue.
_RECORDS_PER_BATCH = 100  # Small, because a batch is encoded on the event loop.


class FindingWriter:
    def __init__(self, queue: Queue, counters: SignalCounters) -> None:
        self._queue = queue
        self._counters = counters
        self._pending_records = Backlog[FindingRecord](MAX_PENDING_RECORDS, is_delivered=lambda: not queue.used_bytes)
        self._write_task: asyncio.Task[bool] | None = None

    @property
    def unsaved_count(self) -> int:
        return len(self._pending_records)

    def add_findings(self, report: Report) -> None:
        for record in report.list_records():
            self._counters.record_received(1)
            if not self._pending_records.add_item(record, record):
                self._count_dropped(1)
            self._start_write_task()

    async def save(self) -> bool:
        """Returns True once every pending record is in the queue, or has been dropped because the queue is full."""
        return await asyncio.shield(self._start_write_task())  # A write to the disk must not be cancelled.

    def _start_write_task(self) -> asyncio.Task[bool]:
        if not self._write_task or self._write_task.done():
            self._write_task = asyncio.create_task(self._write_pending_records())
        return self._write_task

    async def _write_pending_records(self) -> bool:
        while batch := self._pending_records.peek_batch(_RECORDS_PER_BATCH):
            try:
                dropped_count = await self._write_batch(batch.values())
            except StoreError as error:
                self._counters.record_store_failure(str(error))
                return False
            self._pending_records.remove_entries(batch)
            if dropped_count:
                self._count_dropped(dropped_count)
            await asyncio.sleep(0)  # An in-memory queue never yields the event loop to the receivers.
        return True

    async def _write_batch(self, batch: Collection[BacklogEntry[FindingRecord]]) -> int:
        """Returns the number of records that did not fit. Raises StoreError."""
        queue, now_ns = self._queue, time.time_ns()
        requests: list[bytes] = []
        total_bytes = 0
        for entry in batch:
            request = build_log_request(entry.item, now_ns)
            remaining_capacity = entry.priority.capacity_fraction * queue.capacity - queue.used_bytes
            # As with spans, an empty queue accepts one record of any size.
            if queue.estimate_cost(total_bytes + len(request)) <= remaining_capacity or not (
                queue.used_bytes or requests
            ):
                requests.append(request)
                total_bytes += len(request)
        try:
            if requests:
                await queue.enqueue_batch(b"".join(requests), len(requests))
        except QueueFullError:
            return len(batch)
        return len(batch) - len(requests)

    def _count_dropped(self, record_count: int) -> None:
        self._counters.record_dropped(record_count, "queue_full", "the queue of finding records is full")
