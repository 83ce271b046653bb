"""The console's data, in SQLite or PostgreSQL.

Transactions run in worker threads, so a slow store delays pages but never spans.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar
from weakref import WeakSet

from sandbox_escape.console.response_models import Listing
from sandbox_escape.console.store import meta
from sandbox_escape.console.store.health import StoreHealth
from sandbox_escape.console.store.job import Job
from sandbox_escape.console.store.sql import AFTER_COMMIT
from sandbox_escape.console.store.sql import Db as Db
from sandbox_escape.console.store.sqlite import SqliteEngine
from sandbox_escape.database import DatabaseError

P = ParamSpec("P")
T = TypeVar("T")

Json = dict[str, Any]

TIMEOUT_SECONDS = 8  # Includes the wait for a thread. An instance's request times out after 15 s.
PROBE_INTERVAL_SECONDS = 3


class NotFoundError(LookupError):
    pass


@dataclass(frozen=True, slots=True)
class Page:
    limit: int = 50
    offset: int = 0
    cursor: str = ""  # For a search. It replaces `offset`.

    def build_listing(self, items: list[T], total: int) -> Listing[T]:
        return Listing(items, total, self.get_next_offset(total))

    def slice_listing(self, all_items: list[T]) -> Listing[T]:
        return self.build_listing(all_items[self.offset : self.offset + self.limit], len(all_items))

    def get_next_offset(self, total: int) -> int | None:
        end = self.offset + self.limit
        return end if end < total else None


class Engine(Protocol):
    def run_transaction(self, operation: Callable[[Db], T], job: Job, *, is_write: bool) -> T: ...
    def close(self) -> None: ...


class Store:
    def __init__(self, location: Path | str | None) -> None:
        """Opens a directory, a `postgresql://` URL, or an in-memory store for None. Raises DatabaseError on failure."""
        self.is_durable = location is not None
        self.is_shared = isinstance(location, str)  # Other replicas may be changing it.
        self.health = StoreHealth()
        self._engine = _open_postgres(location) if isinstance(location, str) else SqliteEngine(location)
        self._write_executor = ThreadPoolExecutor(1, "console")
        self._read_executor = ThreadPoolExecutor(2, "console-read") if self.is_shared else self._write_executor
        self._jobs: WeakSet[Job] = WeakSet()
        self.store_id = self._engine.run_transaction(
            _get_or_set_start_time, Job(), is_write=True
        )  # The same on every replica.

    async def run_write(self, operation: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `operation` in one transaction, which excludes the writers of all replicas.

        Raises DatabaseError on failure. The transaction may still have been committed, if only the response was lost.
        """
        callbacks: list[Callable[[], None]] = []

        def run_operation(db: Db) -> T:
            callbacks.clear()  # A transaction may be tried twice.
            db.info[AFTER_COMMIT] = callbacks
            return operation(db, *args, **kwargs)

        try:
            result = await self._submit_transaction(run_operation, is_write=True)
        except DatabaseError as error:
            self.health.record_failure(str(error), time.time())
            raise
        self.health.record_success(time.time())
        for callback in callbacks:
            callback()
        return result

    async def run_read(self, operation: Callable[Concatenate[Db, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a read-only `operation`. On PostgreSQL it reads a snapshot and does not wait for writers."""
        return await self._submit_transaction(lambda db: operation(db, *args, **kwargs), is_write=False)

    async def probe_health(self) -> None:
        """Writes a value if there was no recent write, so that an idle console also detects failures."""
        if (now := time.time()) - max(
            self.health.last_write_time, self.health.last_failure_time
        ) > PROBE_INTERVAL_SECONDS:
            await self.run_write(meta.set_value, "probed", str(now))

    def close(self) -> None:
        for job in list(self._jobs):
            job.cancel()
        self._write_executor.shutdown(cancel_futures=True)
        self._read_executor.shutdown(cancel_futures=True)
        self._engine.close()

    async def _submit_transaction(self, operation: Callable[[Db], T], *, is_write: bool) -> T:
        self._jobs.add(job := Job())
        executor = self._write_executor if is_write else self._read_executor
        run_transaction = partial(self._engine.run_transaction, operation, job, is_write=is_write)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(executor, run_transaction)
        except TimeoutError:
            job.cancel()
            raise DatabaseError(f"the store did not answer within {TIMEOUT_SECONDS} s") from None


def _open_postgres(url: str) -> Engine:
    if not url.startswith(("postgresql://", "postgres://")):
        raise DatabaseError("the database's URL must begin with postgresql://")
    try:
        from sandbox_escape.console.store.postgres import PostgresEngine
    except ImportError:
        raise DatabaseError("PostgreSQL needs an extra: pip install 'sandbox-escape-processor[postgres]'") from None
    return PostgresEngine(url)


def _get_or_set_start_time(db: Db) -> str:
    if not (start_time := meta.get_value(db, "recording_since")):
        meta.set_value(db, "recording_since", start_time := str(time.time()))
    return start_time
