"""Bounds the memory used by gRPC requests, without letting slow senders starve the others.

A gRPC message's size is unknown until it has been read, so the limit is on the number of concurrent reads.
Flow control limits a waiting request to a small window.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.receive.request import READ_TIMEOUT_SECONDS

T = TypeVar("T")

MAX_CONCURRENT_READS = 4
MAX_WAITERS = 256
CONTENDED_READ_TIMEOUT_SECONDS = 3


class ReadSlots:
    def __init__(self) -> None:
        self._free_slot_count = MAX_CONCURRENT_READS
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._start_times: dict[asyncio.Timeout, float] = {}  # Of the reads in progress.

    async def __aenter__(self) -> None:
        if self._free_slot_count:
            self._free_slot_count -= 1
            return
        if len(self._waiters) >= MAX_WAITERS:
            oldest_waiter = self._waiters.popleft()
            if not oldest_waiter.done():
                oldest_waiter.set_exception(RefusedError(RefusalReason.BUSY, "too many requests at once"))
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        for deadline, start_time in self._start_times.items():
            if not deadline.expired():
                deadline.reschedule(start_time + CONTENDED_READ_TIMEOUT_SECONDS)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and not waiter.exception():
                self._release_slot()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release_slot()

    async def read_with_timeout(self, read_message: Callable[[], Awaitable[T]]) -> T:
        timeout_seconds = CONTENDED_READ_TIMEOUT_SECONDS if self._waiters else READ_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds) as deadline:
                self._start_times[deadline] = asyncio.get_running_loop().time()
                try:
                    return await read_message()
                finally:
                    del self._start_times[deadline]
        except TimeoutError:
            raise RefusedError(RefusalReason.BUSY, "the request took too long to arrive") from None

    def _release_slot(self) -> None:
        while self._waiters:
            # Newest first, so that a request never waits behind stalled requests.
            waiter = self._waiters.pop()
            if not waiter.done():
                waiter.set_result(None)
                return
        self._free_slot_count += 1
