"""How far each transcript has been read, and which calls have been scanned. On disk with a data directory."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sandbox_escape.database import DatabaseError, describe_sqlite_error, open_database

FILE_NAME = "follow.sqlite"
FORMAT_VERSION = 1
MAX_CALLS = 200_000
NOT_INDEXED = -1  # The `resume_offset` of a file that was skipped, and whose calls are not in the table `calls`.
_SCHEMA = """
CREATE TABLE roots (path BLOB PRIMARY KEY);
CREATE TABLE files (
    path BLOB PRIMARY KEY, stamp TEXT NOT NULL, end INTEGER NOT NULL, sign BLOB NOT NULL, oldest INTEGER NOT NULL
);
CREATE TABLE calls (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)
"""


class Checkpoint(NamedTuple):
    """Its fields are the columns of the table `files`, in order."""

    file_version: str = ""  # Changes whenever the file does.
    end_offset: int = 0  # After the last line read. A database's last change time, or a count of event files.
    content_hash: bytes = b""  # Of some bytes before `end_offset`. It distinguishes appending from rewriting.
    resume_offset: int = 0  # Of the oldest call without a result or prompt without a call, or else `end_offset`.

    @property
    def modified_time_ns(self) -> int:
        return int(self.file_version.rpartition(":")[2] or 0)

    @property
    def is_unfinished(self) -> bool:
        return bool(self.content_hash) and 0 <= self.resume_offset < self.end_offset


class CheckpointStore:
    def __init__(self, directory: Path | None) -> None:
        """Raises DatabaseError, as do its methods."""
        self.is_durable = directory is not None
        self._path = directory / FILE_NAME if directory else None
        self._connection = open_database(self._path, FORMAT_VERSION, _SCHEMA, "PRAGMA synchronous = NORMAL;")
        with self._translate_errors():
            rows = self._connection.execute("SELECT * FROM files")
            self.by_path = {Path(os.fsdecode(path)): Checkpoint(*columns) for path, *columns in rows}
            self.roots = {Path(os.fsdecode(path)) for (path,) in self._connection.execute("SELECT path FROM roots")}

    def has_scanned(self, call_name: str) -> bool:
        with self._translate_errors():
            return self._connection.execute("SELECT 1 FROM calls WHERE name = ?", (call_name,)).fetchone() is not None

    def save(
        self, checkpoints: dict[Path, Checkpoint], call_names: Iterable[str] = (), roots: Iterable[Path] = ()
    ) -> None:
        """Writes in one transaction. The checkpoints apply to this process even if that fails."""
        self.by_path |= checkpoints
        connection = self._connection
        with self._translate_errors(), connection:
            connection.execute("BEGIN")
            rows = ((os.fsencode(path), *checkpoint) for path, checkpoint in checkpoints.items())
            connection.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", rows)
            connection.executemany("INSERT OR IGNORE INTO calls (name) VALUES (?)", ((name,) for name in call_names))
            connection.execute("DELETE FROM calls WHERE id <= (SELECT max(id) FROM calls) - ?", (MAX_CALLS,))
            connection.executemany("INSERT OR IGNORE INTO roots VALUES (?)", ((os.fsencode(root),) for root in roots))

    def delete_checkpoint(self, path: Path) -> None:
        if self.by_path.pop(path, None):
            with self._translate_errors():
                self._connection.execute("DELETE FROM files WHERE path = ?", (os.fsencode(path),))

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise DatabaseError(describe_sqlite_error(self._path or FILE_NAME, error)) from None
