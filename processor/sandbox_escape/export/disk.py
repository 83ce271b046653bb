"""The queues in `queue.sqlite`. One thread owns the connection, so disk I/O never blocks the event loop."""

import asyncio
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing, suppress
from pathlib import Path
from typing import TypeVar

from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database
from sandbox_escape.export.crashes import CRASHES_TO_QUARANTINE, CrashTracker
from sandbox_escape.export.queue import BATCH_OVERHEAD_BYTES, Backlog, Batch, QueueFullError, StoreError

T = TypeVar("T")

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    signal TEXT NOT NULL,
    items INTEGER NOT NULL,
    crc32 INTEGER NOT NULL,
    request BLOB NOT NULL  -- An OTLP export request in protobuf, findings included.
);
CREATE INDEX batches_by_signal ON batches (signal, id)
"""
_PRAGMAS = "PRAGMA page_size = 16384; PRAGMA secure_delete = ON"
_MAX_WAL_BYTES = 16 << 20
_RESERVE_BYTES = 1 << 20
_ERASE_INTERVAL_SECONDS = 0.5
_MAX_VACUUM_BYTES = 8 << 20  # VACUUM copies all rows through memory.
_MAX_PREFETCH_BYTES = 1 << 20  # A larger batch is read only after it is marked as in progress.


class QueueFile:
    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._path = directory / "queue.sqlite"
        self._db = open_database(self._path, FORMAT_VERSION, _SCHEMA, _PRAGMAS)
        self._executor = ThreadPoolExecutor(1, "queue")
        # By signal. An empty queue admits a batch of any size, which must not reduce the other queues' capacity.
        self._exempt_bytes: dict[str, int] = {}
        self._pending_deletions: list[int] = []  # Row ids. A full disk can delay their deletion.
        self._needs_checkpoint = self._needs_vacuum = True  # An earlier process may have left deleted payloads.
        try:
            # SQLite would reuse the ids of deleted rows, and a reader's cursor would skip the new rows.
            (self._last_id,) = self._db.execute("SELECT coalesce(max(id), 0) FROM batches").fetchone()
            self._page_size = self._execute_pragma("page_size")
            wal_bytes = min(max_bytes // 32, _MAX_WAL_BYTES)
            self._execute_pragma(f"wal_autocheckpoint = {wal_bytes // self._page_size + 1}")
            self._execute_pragma(f"journal_size_limit = {2 * wal_bytes}")
            self._db.create_function("cost", 1, self.estimate_cost)
            query = "SELECT signal, count(*), sum(items), sum(cost(length(request))) FROM batches GROUP BY signal"
            self.backlogs = {signal: Backlog(*totals) for signal, *totals in self._db.execute(query)}
            self.crash_tracker = CrashTracker(directory, self._has_row)
        except sqlite3.Error as error:
            self._db.close()
            raise DatabaseError(describe_sqlite_error(self._path, error)) from None

    async def run_in_thread(self, function: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        except sqlite3.Error as error:
            raise StoreError(describe_sqlite_error(self._path, error)) from None
        except OSError as error:
            raise StoreError(f"{self._path} cannot be used: {error.strerror}") from None

    def estimate_cost(self, size: int) -> int:
        """Returns a row's size plus its share of unused page space. A row of just over half a page takes a page."""
        row_size = size + BATCH_OVERHEAD_BYTES
        if row_size < self._page_size // 2:
            return row_size + row_size * row_size // (self._page_size - row_size)
        return row_size + self._page_size // 2

    def insert_batch(self, signal: str, batch: Batch, *, is_only: bool) -> None:
        # The per-queue limits rely on estimate_cost, which underestimates after scattered deletions.
        if is_only:
            self._exempt_bytes[signal] = self.estimate_cost(batch.size)
        elif self._get_used_bytes() + batch.size > self._max_bytes + sum(self._exempt_bytes.values()):
            raise QueueFullError
        if not self._has_disk_space(batch.size):
            self._reclaim_space()
            if not self._has_disk_space(batch.size):
                raise StoreError(f"{self._path} cannot be written, because the disk is full")
        self._last_id += 1
        row = (self._last_id, signal, batch.item_count, zlib.crc32(batch.payload or b""), batch.payload)
        self._db.execute("PRAGMA synchronous = FULL")  # The acknowledgement follows this commit.
        try:
            self._db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", row)
        except sqlite3.Error:
            self._reclaim_space()
            raise

    def select_batches(self, signal: str, after_id: int, max_bytes: int, max_count: int) -> list[Batch]:
        batches: list[Batch] = []
        query = "SELECT id, items, length(request) FROM batches WHERE signal = ? AND id > ? ORDER BY id LIMIT ?"
        with closing(self._db.execute(query, (signal, after_id, max_count))) as rows:
            for row_id, item_count, size in rows:
                crash_count = self.crash_tracker.crash_counts.get(row_id, 0)
                if batches and (size > max_bytes or crash_count):
                    break
                payload = None if crash_count or size > _MAX_PREFETCH_BYTES else self.read_payload(row_id)
                is_quarantined = crash_count >= CRASHES_TO_QUARANTINE
                batches.append(Batch(payload, item_count, size, row_id, is_quarantined=is_quarantined))
                if crash_count:
                    break  # It is sent alone, so that another crash is not counted against other batches.
                max_bytes -= size
        return batches

    def delete_rows(self, row_ids: Sequence[int]) -> None:
        self._pending_deletions += row_ids
        self._db.execute("PRAGMA synchronous = NORMAL")  # A lost deletion only causes a duplicate delivery.
        try:
            self._delete_pending_rows(secure_delete="ON")
        except sqlite3.OperationalError:
            # Zeroing the rows takes their size in the write-ahead log. On a full disk, VACUUM erases them instead.
            self._run_checkpoint()
            self._delete_pending_rows(secure_delete="FAST")
        self._pending_deletions.clear()
        self._needs_checkpoint = self._needs_vacuum = True

    async def erase_periodically(self) -> None:
        """Makes deleted payloads unreadable. The file is rebuilt only after an interval without deletions."""
        while True:
            await asyncio.sleep(_ERASE_INTERVAL_SECONDS)
            if self._needs_checkpoint:
                await self.run_in_thread(self._run_checkpoint)
            elif self._needs_vacuum:
                await self.run_in_thread(self._run_vacuum)

    def close(self) -> None:
        self._executor.shutdown()
        self.crash_tracker.close()
        if self._pending_deletions:
            self._reclaim_space()
        if self._needs_vacuum:
            self._run_vacuum()
        self._db.close()

    def read_payload(self, row_id: int) -> bytes | None:
        """Returns None if the row is corrupt."""
        try:
            (expected_crc32,) = self._db.execute("SELECT crc32 FROM batches WHERE id = ?", (row_id,)).fetchone()
            with self._db.blobopen("batches", "request", row_id, readonly=True) as blob:
                payload = blob.read()
        except sqlite3.Error as error:
            if "CORRUPT" not in error.sqlite_errorname:
                raise
            return None
        return payload if zlib.crc32(payload) == expected_crc32 else None

    def _delete_pending_rows(self, *, secure_delete: str) -> None:
        self._db.execute(f"PRAGMA secure_delete = {secure_delete}")
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany("DELETE FROM batches WHERE id = ?", [(row_id,) for row_id in self._pending_deletions])

    def _has_row(self, row_id: int) -> bool:
        return 0 < row_id <= self._last_id and bool(
            self._db.execute("SELECT 1 FROM batches WHERE id = ?", (row_id,)).fetchone()
        )

    def _has_disk_space(self, size: int) -> bool:
        """Leaves _RESERVE_BYTES free: deletion needs space too, so a queue that filled the disk could never drain."""
        # The batch is written to the write-ahead log, and then checkpointed with the rest of the log into the file.
        required_file_size = max(self._execute_pragma("page_count") * self._page_size, self._get_used_bytes() + size)
        file_growth = max(required_file_size - self._path.stat().st_size, 0)
        return bool(shutil.disk_usage(self._path).free >= size + file_growth + _RESERVE_BYTES)

    def _get_used_bytes(self) -> int:
        return (self._execute_pragma("page_count") - self._execute_pragma("freelist_count")) * self._page_size

    def _execute_pragma(self, statement: str) -> int:
        return int(self._db.execute(f"PRAGMA {statement}").fetchone()[0])

    def _run_checkpoint(self) -> None:
        """`secure_delete` zeroes the pages of a deleted row only in the write-ahead log, after their old content."""
        with suppress(sqlite3.Error):  # The next write reports the error.
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._needs_checkpoint = False

    def _run_vacuum(self) -> None:
        """Removes the fragments of rows that B-tree rebalancing leaves in neighbouring pages, and shrinks the file."""
        self._needs_vacuum = False
        with suppress(sqlite3.Error):
            if self._get_used_bytes() <= _MAX_VACUUM_BYTES:
                self._db.execute("VACUUM")
        self._run_checkpoint()

    def _reclaim_space(self) -> None:
        """On a full disk, the log can be reused only after a checkpoint, which a failed write never starts."""
        self._run_checkpoint()
        with suppress(sqlite3.Error):
            self.delete_rows([])


class DiskStore:
    def __init__(self, file: QueueFile, signal: str) -> None:
        self._file = file
        self._signal = signal
        self._last_taken_id = 0
        self._corrupt_ids: set[int] = set()  # These rows stay in the file.

    def get_backlog(self) -> Backlog:
        return self._file.backlogs.get(self._signal, Backlog())

    def estimate_cost(self, size: int) -> int:
        return self._file.estimate_cost(size)

    async def append_batch(self, batch: Batch, *, is_only: bool) -> None:
        await self._file.run_in_thread(lambda: self._file.insert_batch(self._signal, batch, is_only=is_only))

    async def take_batches(self, max_bytes: int, max_count: int) -> list[Batch]:
        batches = await self._file.run_in_thread(
            lambda: self._file.select_batches(self._signal, self._last_taken_id, max_bytes, max_count)
        )
        if not batches:
            raise StoreError("queue.sqlite is damaged: batches that were written to it cannot be found")
        self._last_taken_id = batches[-1].id
        return batches

    async def read_payloads(self, batches: Sequence[Batch]) -> list[bytes | None]:
        """Clears each prefetched payload on its first read, so that a batch that waits for a retry uses no memory."""
        payloads = [batch.payload for batch in batches]
        for batch in batches:
            batch.payload = None
        if None in payloads:
            payloads = await self._file.run_in_thread(lambda: [self._file.read_payload(batch.id) for batch in batches])
            self._corrupt_ids.update(batch.id for batch, payload in zip(batches, payloads, strict=True) if not payload)
        return payloads

    def mark_in_progress(self, batches: Sequence[Batch]) -> AbstractAsyncContextManager[None]:
        return self._file.crash_tracker.mark_in_progress([batch.id for batch in batches])

    async def remove_batches(self, batches: Sequence[Batch]) -> None:
        row_ids = [batch.id for batch in batches if batch.id not in self._corrupt_ids and not batch.is_quarantined]
        self._file.crash_tracker.clear_counts(row_ids)
        await self._file.run_in_thread(lambda: self._file.delete_rows(row_ids))
