"""The PostgreSQL engine, which replicas share. One advisory lock serializes the writers, as in SQLite."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from logging import INFO
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from sandbox_escape.console.store import meta
from sandbox_escape.console.store.job import Job
from sandbox_escape.console.store.migrations import migrate_schema
from sandbox_escape.console.store.sql import Db
from sandbox_escape.console.store.tables import FORMAT_VERSION
from sandbox_escape.database import DatabaseError
from sandbox_escape.telemetry.log import log

T = TypeVar("T")

_WRITER_LOCK = int.from_bytes(b"sbescape")
# The timeouts release the lock of a frozen replica. Behind a connection pooler, only SET LOCAL is limited to our
# transaction.
_SETTINGS = (
    "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL statement_timeout = '30s'; SET LOCAL jit = off"
)
_BEGIN_READ = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS}"
_BEGIN_WRITE = (
    f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
)
_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
    "target_session_attrs": "read-write",
}
_READ_ONLY_SQLSTATE = "25006"


class PostgresEngine:
    def __init__(self, url: str) -> None:
        try:
            options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "UTF8"}
        except psycopg.Error:
            raise DatabaseError("the database's URL cannot be read") from None  # The cause may quote a password.
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            # No prepared statements, because a plan chosen for small tables would be reused as they grow.
            creator=lambda: psycopg.connect(prepare_threshold=None, **options),
            use_native_hstore=False,
        )
        try:
            self.run_transaction(_initialize_schema, Job(), is_write=True)
        except DatabaseError:
            self.close()
            raise

    def run_transaction(self, operation: Callable[[Db], T], job: Job, *, is_write: bool, can_retry: bool = True) -> T:
        try:
            with (
                self._engine.connect() as db,
                _duplicate_socket(db) as connection_socket,
                job.register_interrupt(partial(_shut_down_socket, connection_socket)),
            ):
                db.exec_driver_sql(_BEGIN_WRITE if is_write else _BEGIN_READ)
                result = operation(db)
                can_retry = False  # A commit that reports an error may still have been applied.
                db.commit()
                return result
        except sa.exc.DBAPIError as error:
            # After a restart or a failover, every pooled connection is to a server that is down or read-only.
            if error.connection_invalidated or getattr(error.orig, "sqlstate", None) == _READ_ONLY_SQLSTATE:
                self._engine.dispose()
                job.raise_if_cancelled()
                if can_retry:
                    return self.run_transaction(operation, job, is_write=is_write, can_retry=False)
            cause = str(error.orig).partition("\n")[0]  # Later lines may quote a row.
            raise DatabaseError(f"PostgreSQL cannot be used ({cause})") from None

    def close(self) -> None:
        self._engine.dispose()


def _duplicate_socket(db: Db) -> socket.socket:
    """The duplicate can be shut down safely even after the driver has closed its own descriptor."""
    return socket.socket(fileno=os.dup(db.connection.fileno()))


def _shut_down_socket(connection_socket: socket.socket) -> None:
    """Used instead of a cancel request, which a paused server would not answer."""
    with suppress(OSError):
        connection_socket.shutdown(socket.SHUT_RDWR)


def _initialize_schema(db: Db) -> None:
    stored_version = meta.get_value(db, "format_version") if sa.inspect(db).has_table("meta") else "0"
    if stored_version == str(FORMAT_VERSION):
        return
    if stored_version not in map(str, range(FORMAT_VERSION)):
        raise DatabaseError(
            f"the database has format version {stored_version}, and this release reads version {FORMAT_VERSION};"
            " run the release that wrote it, or use an empty database"
        )
    migrate_schema(db, int(stored_version))
    meta.set_value(db, "format_version", str(FORMAT_VERSION))
    if stored_version == "0":
        log(INFO, "created a new, empty store for the console")
