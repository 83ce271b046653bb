"""The store in `console.sqlite`, or in memory."""

import sqlite3
from collections.abc import Callable
from logging import INFO
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from sandbox_escape.console.store.job import Job
from sandbox_escape.console.store.migrations import migrate_schema
from sandbox_escape.console.store.sql import Db
from sandbox_escape.console.store.tables import FORMAT_VERSION
from sandbox_escape.database import DatabaseError, UnsupportedSqliteError, describe_sqlite_error, open_connection
from sandbox_escape.telemetry.log import log

T = TypeVar("T")

# Findings touch index pages all over the file. With rarer checkpoints, more changes to a page share one write.
_PRAGMAS = "PRAGMA foreign_keys = ON; PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 8000"


class SqliteEngine:
    def __init__(self, directory: Path | None) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # The first version with RETURNING.
            raise UnsupportedSqliteError(
                f"the console needs SQLite 3.35 or later, but this Python uses SQLite {sqlite3.sqlite_version};"
                " install a newer Python, or run `sandbox-escape console` on PostgreSQL with --database"
            )
        self._path = directory / "console.sqlite" if directory else None
        self._connection, stored_version = open_connection(self._path, range(1, FORMAT_VERSION + 1), _PRAGMAS)
        self._engine = sa.create_engine("sqlite://", creator=lambda: self._connection, poolclass=sa.StaticPool)
        try:
            self.run_transaction(lambda db: _initialize_schema(db, stored_version), Job(), is_write=True)
        except DatabaseError:
            self.close()
            raise
        if self._path and not stored_version:
            log(INFO, "created a new, empty store for the console", path=str(self._path))

    def run_transaction(self, operation: Callable[[Db], T], job: Job, *, is_write: bool) -> T:
        try:
            with self._engine.begin() as db, job.register_interrupt(self._connection.interrupt):
                db.exec_driver_sql("BEGIN EXCLUSIVE" if is_write else "BEGIN")
                result = operation(db)
                job.raise_if_cancelled()
                return result
        except sa.exc.DBAPIError as error:
            assert isinstance(error.orig, sqlite3.Error)
            raise DatabaseError(describe_sqlite_error(self._path or "the console's memory", error.orig)) from None

    def close(self) -> None:
        self._engine.dispose()
        self._connection.close()


def _initialize_schema(db: Db, stored_version: int) -> None:
    if stored_version != FORMAT_VERSION:
        migrate_schema(db, stored_version)
        db.exec_driver_sql(f"PRAGMA user_version = {FORMAT_VERSION}")
