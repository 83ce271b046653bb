"""Inventory batches that the console has not acknowledged. They are on disk, since a laptop may be offline for days."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from sandbox_escape.buffers.inventory_buffer import InventoryBuffer
from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database
from sandbox_escape.fleet import wire
from sandbox_escape.fleet.inventory_wire import split_into_batches
from sandbox_escape.model.inventory import ItemUse

T = TypeVar("T")

FILE_NAME = "inventory.sqlite"
FORMAT_VERSION = 1
CAPACITY_BYTES = 32 << 20
_SCHEMA = "CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL)"
_SELECT_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class InventoryOutbox:
    """Its coroutines raise DatabaseError, and lose nothing by it."""

    def __init__(self, directory: Path | None, capacity: int = CAPACITY_BYTES) -> None:
        """Raises DatabaseError."""
        self._path = directory / FILE_NAME if directory else None
        self._capacity = capacity
        self._buffer = InventoryBuffer()
        self._unsaved_bodies: list[bytes] = []
        self._acknowledged_id = self._deleted_id = 0  # Batches are acknowledged in the order of their ids.
        self._lock = asyncio.Lock()
        self._executor = ThreadPoolExecutor(1, "inventory")
        self._db = open_database(self._path, FORMAT_VERSION, _SCHEMA)

    @property
    def dropped_count(self) -> int:
        return self._buffer.dropped_count

    def add_uses(self, uses: Iterable[ItemUse]) -> None:
        self._buffer.add_uses(uses, time.time())

    async def save(self) -> None:
        """While the file is full, uses are aggregated in memory."""
        async with self._lock:
            if self._acknowledged_id > self._deleted_id:
                await self._run(self._delete_acknowledged)
            if self._buffer and not self._unsaved_bodies and await self._run(self._get_used_bytes) < self._capacity:
                self._unsaved_bodies = list(map(msgspec.json.encode, split_into_batches(self._buffer.pop_changes())))
            if self._unsaved_bodies:
                await self._run(self._insert_unsaved)

    async def peek_batches(self) -> dict[int, bytes]:
        """Returns the oldest batches by id. A retry has the same ones, and perhaps more.

        The console remembers only its last message's batches, so all earlier ones are deleted first.
        """
        await self.save()
        return await self._run(self._select_batches)

    def acknowledge_batches(self, batch_ids: Collection[int]) -> None:
        self._acknowledged_id = max(batch_ids, default=self._acknowledged_id)

    def close(self) -> None:
        self._executor.shutdown()
        self._db.close()

    async def _run(self, operation: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, operation)
        except sqlite3.Error as error:
            raise DatabaseError(describe_sqlite_error(self._path or FILE_NAME, error)) from None

    def _get_used_bytes(self) -> int:
        return int(self._db.execute(_SELECT_USED_BYTES).fetchone()[0])

    def _delete_acknowledged(self) -> None:
        acknowledged_id = self._acknowledged_id
        self._db.execute("DELETE FROM batches WHERE id <= ?", [acknowledged_id])
        self._deleted_id = acknowledged_id

    def _insert_unsaved(self) -> None:
        """It clears what it wrote by itself, since the coroutine that awaits it may be cancelled."""
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany("INSERT INTO batches (body) VALUES (?)", zip(self._unsaved_bodies))
        self._unsaved_bodies = []

    def _select_batches(self) -> dict[int, bytes]:
        query = "SELECT id, body FROM batches ORDER BY id LIMIT ?"
        rows = self._db.execute(query, [wire.MAX_INVENTORY_BATCHES]).fetchall()
        return dict(rows[: wire.count_fitting_bodies([body for _, body in rows])])
