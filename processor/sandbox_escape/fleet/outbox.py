"""Findings that the console has not acknowledged. They are added in memory and written to disk asynchronously."""

import asyncio
import secrets
import sqlite3
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox_escape.buffers.backlog import Backlog, BacklogEntry, Priority
from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database
from sandbox_escape.fleet import wire
from sandbox_escape.model.report import FindingRecord

FILE_NAME = "outbox.sqlite"
FORMAT_VERSION = 2
CAPACITY_BYTES = 32 << 20
_CREATE_DROPS_TABLE = "CREATE TABLE drops (reason TEXT PRIMARY KEY, findings INTEGER NOT NULL)"
_SCHEMA = f"""
CREATE TABLE instance (id TEXT NOT NULL);
INSERT INTO instance VALUES (lower(hex(randomblob(8))));
CREATE TABLE records (id INTEGER PRIMARY KEY, urgency INTEGER NOT NULL, body BLOB NOT NULL);
{_CREATE_DROPS_TABLE}
"""
_MIGRATION_FROM_VERSION_1 = f"""
ALTER TABLE records RENAME COLUMN pages TO urgency;
UPDATE records SET urgency = CASE WHEN urgency THEN {Priority.REPEAT} ELSE {Priority.LOW} END;
{_CREATE_DROPS_TABLE}
"""


class Outbox:
    def __init__(self, directory: Path | None, capacity: int = CAPACITY_BYTES) -> None:
        """Raises DatabaseError."""
        self.drop_counts: Counter[str] = Counter()  # By reason, since the file was created.
        self._saved_drop_counts: Counter[str] = Counter()
        self._backlog = Backlog[bytes](capacity)
        self._unsaved_additions: set[int] = set()
        self._unsaved_removals: set[int] = set()
        self._save_lock = asyncio.Lock()
        self._executor = ThreadPoolExecutor(1, "outbox")
        self._path = directory / FILE_NAME if directory else None
        self._db = (
            open_database(self._path, FORMAT_VERSION, _SCHEMA, migrations={1: _MIGRATION_FROM_VERSION_1})
            if self._path
            else None
        )
        self.instance_id = self._load_state(self._db) if self._db else secrets.token_hex(8)

    def __len__(self) -> int:
        return len(self._backlog)

    @property
    def is_durable(self) -> bool:
        return self._db is not None

    @property
    def unsaved_count(self) -> int:
        return len(self._unsaved_additions)

    def add_record(self, record: FindingRecord) -> bool:
        """Returns False if there is no capacity for `record`."""
        body = wire.encode_record(record)
        if sequence_number := self._backlog.add_item(record, body, len(body)):
            self._unsaved_additions.add(sequence_number)
        return bool(sequence_number)

    def peek_batch(self, max_records: int, max_bytes: int) -> dict[int, bytes]:
        """Returns the next encoded records to send, keyed by sequence number, without removing them."""
        return {
            sequence_number: entry.item
            for sequence_number, entry in self._backlog.peek_batch(max_records, max_bytes).items()
        }

    def remove_records(self, sequence_numbers: Collection[int]) -> None:
        self._backlog.remove_entries(sequence_numbers)
        self._unsaved_additions.difference_update(sequence_numbers)
        if self._db:
            self._unsaved_removals.update(sequence_numbers)

    async def save(self) -> None:
        """Raises DatabaseError if the write fails. The next call then retries the same changes."""
        async with self._save_lock:
            changed_numbers = self._unsaved_additions | self._unsaved_removals
            drop_counts = self.drop_counts.copy()
            if not self._db or not (changed_numbers or drop_counts != self._saved_drop_counts):
                return
            entries = {sequence_number: self._backlog.get_entry(sequence_number) for sequence_number in changed_numbers}
            try:
                await asyncio.get_running_loop().run_in_executor(
                    self._executor, _write_changes, self._db, entries, drop_counts
                )
            except sqlite3.Error as error:
                raise DatabaseError(describe_sqlite_error(self._path or FILE_NAME, error)) from None
            self._unsaved_additions -= changed_numbers
            self._unsaved_removals -= {sequence_number for sequence_number, entry in entries.items() if not entry}
            self._saved_drop_counts = drop_counts

    def close(self) -> None:
        self._executor.shutdown()
        if self._db:
            self._db.close()

    def _load_state(self, db: sqlite3.Connection) -> str:
        """Loads the saved records and drop counts. Returns the instance id."""
        try:
            for sequence_number, priority, body in db.execute("SELECT id, urgency, body FROM records ORDER BY id"):
                self._backlog.restore_entry(sequence_number, BacklogEntry(body, len(body), Priority(priority)))
            self.drop_counts.update(dict(db.execute("SELECT reason, findings FROM drops")))
            return str(db.execute("SELECT id FROM instance").fetchone()[0])
        except sqlite3.Error as error:
            db.close()
            raise DatabaseError(describe_sqlite_error(self._path or FILE_NAME, error)) from None


def _write_changes(
    db: sqlite3.Connection, entries: dict[int, BacklogEntry[bytes] | None], drop_counts: Counter[str]
) -> None:
    added_rows = [
        (sequence_number, int(entry.priority), entry.item) for sequence_number, entry in entries.items() if entry
    ]
    with db:
        db.execute("BEGIN")
        db.executemany(
            "DELETE FROM records WHERE id = ?",
            [(sequence_number,) for sequence_number, entry in entries.items() if not entry],
        )
        db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", added_rows)
        db.executemany("INSERT OR REPLACE INTO drops VALUES (?, ?)", drop_counts.items())
