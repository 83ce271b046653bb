"""Opens a versioned SQLite file in the data directory, with actionable error messages."""

import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

_ERROR_DESCRIPTIONS = {
    "SQLITE_BUSY": "is in use by another process",
    "SQLITE_FULL": "cannot be written, because the disk is full",
    "SQLITE_IOERR": "cannot be written or read; the disk may be full",
    "SQLITE_CORRUPT": "is damaged and was left as it is; move it and its -wal file away to start afresh",
    "SQLITE_NOTADB": "is damaged and was left as it is; move it and its -wal file away to start afresh",
}


class DatabaseError(Exception):
    pass


class UnsupportedSqliteError(Exception):
    """The SQLite library is too old. Unlike with a DatabaseError, another file or `:memory:` would fail too."""


def describe_sqlite_error(path: Path | str, error: sqlite3.Error) -> str:
    primary_code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
    return f"{path} {_ERROR_DESCRIPTIONS.get(primary_code, 'cannot be used')} ({error})"


def open_database(
    path: Path | None, version: int, schema: str, pragmas: str = "", migrations: Mapping[int, str] | None = None
) -> sqlite3.Connection:
    """Returns an autocommit connection that holds the file's lock until it closes. It is in memory if `path` is None.

    `migrations` holds, for each older version, the script that upgrades it to `version` in one transaction.
    """
    scripts = {0: schema, **(migrations or {})}
    connection, file_version = open_connection(path, [*(migrations or ()), version], pragmas)
    setup_script = "" if file_version == version else f"{scripts[file_version]}; PRAGMA user_version = {version};"
    try:
        connection.executescript(f"BEGIN EXCLUSIVE; {setup_script} COMMIT")
    except sqlite3.Error as error:
        connection.close()
        raise DatabaseError(describe_sqlite_error(path or "memory", error)) from None
    return connection


def open_connection(
    path: Path | None, supported_versions: Collection[int], pragmas: str
) -> tuple[sqlite3.Connection, int]:
    """Returns the connection and the file's format version: one of `supported_versions`, or 0 if the file is empty."""
    try:
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It holds tool arguments and results.
        connection = sqlite3.connect(path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False)
    except OSError as error:
        raise DatabaseError(f"{error.filename} cannot be used for data: {error.strerror}") from None
    except sqlite3.Error as error:
        raise DatabaseError(describe_sqlite_error(path or "memory", error)) from None
    try:
        # A container with a read-only root has no directory for temporary files.
        connection.executescript(f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY; {pragmas}")
        (file_version,) = connection.execute("PRAGMA user_version").fetchone()
        (schema_object_count,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
        if file_version not in supported_versions and (file_version or schema_object_count):
            raise DatabaseError(
                f"{path} has format version {file_version}, and this release reads version {max(supported_versions)};"
                " run the release that wrote it, or move the file away"
            )
        connection.execute("PRAGMA journal_mode = WAL")
    except DatabaseError:
        connection.close()
        raise
    except sqlite3.Error as error:
        connection.close()
        raise DatabaseError(describe_sqlite_error(path or "memory", error)) from None
    return connection, file_version
