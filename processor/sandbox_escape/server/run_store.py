"""Keeps the states of runs in the data directory, so that a restart continues them."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from sandbox_escape.correlation.run_cache import RunCache
from sandbox_escape.correlation.run_state import RunState, deserialize_run_state
from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database
from sandbox_escape.model.event import RunKey
from sandbox_escape.redaction import keyed_hash

FILE_NAME = "runs.sqlite"
FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE hash_key (key BLOB NOT NULL);
CREATE TABLE runs (
    project TEXT NOT NULL, run TEXT NOT NULL, saved_at REAL NOT NULL, state BLOB NOT NULL, PRIMARY KEY (project, run)
)
"""


class RunStore:
    def __init__(self, directory: Path, runs: RunCache, report_failure: Callable[[str], None]) -> None:
        """Loads the stored states into `runs`. Call it before any scan. Raises DatabaseError."""
        self._path = directory / FILE_NAME
        self._runs = runs
        self._report_failure = report_failure
        self._unsaved: dict[RunKey, RunState | None] = {}  # None for a state to delete.
        self._saved_hashes: dict[RunKey, int] = {}
        self._lock = asyncio.Lock()
        self._connection = open_database(self._path, FORMAT_VERSION, _SCHEMA, "PRAGMA synchronous = NORMAL;")
        try:
            self._load_states()
        except sqlite3.Error as error:
            self._connection.close()
            raise DatabaseError(describe_sqlite_error(self._path, error)) from None
        self._thread = ThreadPoolExecutor(1, "run-store")

    @property
    def has_urgent_changes(self) -> bool:
        """True if an acknowledgement should wait for `save`."""
        return self._runs.has_urgent_changes or self._lock.locked()

    async def save(self) -> bool:
        """On failure it reports the cause and returns False. The next call tries again."""
        async with self._lock:
            self._unsaved |= self._runs.take_changes()
            if not self._unsaved:
                return True
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._write_states, dict(self._unsaved))
            except sqlite3.Error as error:
                self._unsaved = {
                    key: state for key, state in self._unsaved.items() if state or key in self._saved_hashes
                }
                self._report_failure(f"{describe_sqlite_error(self._path, error)}; a restart would forget recent calls")
                return False
            self._unsaved.clear()
            return True

    async def close(self) -> None:
        await self.save()
        self._thread.shutdown()
        self._connection.close()

    def _load_states(self) -> None:
        if row := self._connection.execute("SELECT key FROM hash_key").fetchone():
            keyed_hash.restore_key(row[0])
        else:
            self._connection.execute("INSERT INTO hash_key VALUES (?)", (keyed_hash.get_key(),))
        states = {}
        for project, run, data in self._connection.execute("SELECT project, run, state FROM runs ORDER BY saved_at"):
            self._saved_hashes[project, run] = hash(data)
            try:
                states[project, run] = deserialize_run_state(data)
            except msgspec.DecodeError:
                states[project, run] = RunState(has_lost_evidence=True)
        self._runs.restore_states(states)

    def _write_states(self, states: dict[RunKey, RunState | None]) -> None:
        serialized = {key: state.serialize() for key, state in states.items() if state}
        changed = {key: data for key, data in serialized.items() if hash(data) != self._saved_hashes.get(key)}
        deleted = [key for key, state in states.items() if state is None and key in self._saved_hashes]
        if not (changed or deleted):
            return
        with self._connection:
            self._connection.execute("BEGIN")
            self._connection.executemany("DELETE FROM runs WHERE project = ? AND run = ?", deleted)
            rows = ((*key, time.time(), data) for key, data in changed.items())
            self._connection.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", rows)
        self._saved_hashes |= {key: hash(data) for key, data in changed.items()}
        for key in deleted:
            del self._saved_hashes[key]
