"""One signal's queue, bounded in bytes. A batch counts against the capacity until all its items are acknowledged."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# Added to the size of each batch, so that the number of very small batches is bounded too.
BATCH_OVERHEAD_BYTES = 200
# Bounds the batches that wait for capacity. Each also keeps an RPC open, which the overhead accounts for.
MAX_WAITING_BYTES = 32 << 20
_WAITER_OVERHEAD_BYTES = 32 << 10


class StoreError(Exception):
    """The queue's storage failed. The message says what to do."""


class QueueFullError(Exception):
    pass


@dataclass(slots=True, eq=False)
class Batch:
    payload: bytes | None  # None while it is only in the store.
    item_count: int
    size: int
    id: int = 0
    enqueue_time: float = 0  # On the monotonic clock.
    acknowledged_count: int = 0  # Items that were delivered or dropped.
    is_quarantined: bool = False  # It was in progress at repeated crashes, and must not be read.


class Backlog(NamedTuple):
    batch_count: int = 0
    item_count: int = 0
    used_bytes: int = 0


class Store(Protocol):
    def get_backlog(self) -> Backlog:
        """Returns the totals of the batches that an earlier process left."""

    def estimate_cost(self, size: int) -> int:
        """Returns the bytes of capacity that a batch of `size` bytes uses."""

    async def append_batch(self, batch: Batch, *, is_only: bool) -> None:
        """May raise QueueFullError, unless `is_only` says that the queue has no other batch."""

    async def take_batches(self, max_bytes: int, max_count: int) -> list[Batch]:
        """Returns the oldest batches not yet taken: at least one, and up to `max_count` within `max_bytes`."""

    async def read_payloads(self, batches: Sequence[Batch]) -> list[bytes | None]:
        """Returns the payloads of `batches`, which must have been taken, with None for a corrupt one."""

    def mark_in_progress(self, batches: Sequence[Batch]) -> AbstractAsyncContextManager[None]:
        """A crash inside the context is counted against `batches`."""

    async def remove_batches(self, batches: Sequence[Batch]) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._batches: deque[Batch] = deque()

    def get_backlog(self) -> Backlog:
        return Backlog()

    def estimate_cost(self, size: int) -> int:
        return size + BATCH_OVERHEAD_BYTES

    async def append_batch(self, batch: Batch, *, is_only: bool) -> None:
        self._batches.append(batch)

    async def take_batches(self, max_bytes: int, max_count: int) -> list[Batch]:
        batches: list[Batch] = []
        while len(batches) < max_count and (not batches or self._batches[0].size <= max_bytes):
            batches.append(self._batches.popleft())
            max_bytes -= batches[-1].size
        return batches

    async def read_payloads(self, batches: Sequence[Batch]) -> list[bytes | None]:
        return [batch.payload for batch in batches]

    def mark_in_progress(self, batches: Sequence[Batch]) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def remove_batches(self, batches: Sequence[Batch]) -> None:
        """Does nothing, because take_batches has already removed them."""


class Queue:
    def __init__(self, store: Store, capacity: int) -> None:
        self._store = store
        self.capacity = capacity
        backlog = store.get_backlog()
        self.item_count = backlog.item_count
        self.used_bytes = backlog.used_bytes
        self._enqueue_times = deque([time.monotonic()] * backlog.batch_count)  # Of the batches not yet taken.
        self._waiting_bytes = 0
        self._can_wait = True
        self._batch_enqueued = asyncio.Event()
        self._capacity_released = asyncio.Event()

    @property
    def is_over_half_full(self) -> bool:
        return self.used_bytes > self.capacity / 2

    def estimate_cost(self, size: int) -> int:
        """Returns the bytes of capacity that a batch of `size` bytes would use."""
        return self._store.estimate_cost(size)

    async def enqueue_batch(self, payload: bytes, item_count: int, timeout_seconds: float = 0) -> None:
        """Raises QueueFullError if no capacity is available within `timeout_seconds`, or StoreError if the write fails.

        With a durable store it must not be cancelled, or the batch could be stored without waking take_batches.
        """
        batch = Batch(payload, item_count, len(payload))
        if not self._has_capacity(batch):
            await self._wait_for_capacity(batch, timeout_seconds)
        is_only = not self.used_bytes
        self.item_count += item_count
        self.used_bytes += self._store.estimate_cost(batch.size)
        try:
            await self._store.append_batch(batch, is_only=is_only)
        except (StoreError, QueueFullError):
            self.item_count -= item_count
            self._release_capacity([batch])
            raise
        self._enqueue_times.append(time.monotonic())
        self._batch_enqueued.set()

    async def take_batches(self, max_bytes: int) -> list[Batch]:
        while not self._enqueue_times:
            self._batch_enqueued.clear()
            await self._batch_enqueued.wait()
        batches = await self._store.take_batches(max_bytes, len(self._enqueue_times))
        for batch in batches:
            batch.enqueue_time = self._enqueue_times.popleft()
        return batches

    async def read_payloads(self, batches: Sequence[Batch]) -> list[bytes | None]:
        return await self._store.read_payloads(batches)

    def mark_in_progress(self, batches: Sequence[Batch]) -> AbstractAsyncContextManager[None]:
        return self._store.mark_in_progress(batches)

    def stop_waiting(self) -> None:
        """From now on, a batch that exceeds the remaining capacity is refused immediately."""
        self._can_wait = False
        self._capacity_released.set()

    async def acknowledge_items(self, item_counts: Sequence[tuple[Batch, int]]) -> None:
        """Records how many items of each batch were delivered or dropped, and removes the completed batches."""
        for batch, item_count in item_counts:
            batch.acknowledged_count += item_count
            self.item_count -= item_count
        completed_batches = [batch for batch, _ in item_counts if batch.acknowledged_count == batch.item_count]
        if completed_batches:
            try:
                await self._store.remove_batches(completed_batches)
            finally:
                self._release_capacity(completed_batches)

    async def wait_until_empty(self) -> None:
        while self.used_bytes:
            await self._wait_for_release()

    def _has_capacity(self, batch: Batch) -> bool:
        """An empty queue admits any batch. Otherwise a request larger than `capacity` could never be sent."""
        return not self.used_bytes or self.used_bytes + self._store.estimate_cost(batch.size) <= self.capacity

    async def _wait_for_capacity(self, batch: Batch, timeout_seconds: float) -> None:
        self._waiting_bytes += batch.size + _WAITER_OVERHEAD_BYTES
        try:
            async with asyncio.timeout(timeout_seconds if self._waiting_bytes <= MAX_WAITING_BYTES else 0):
                while not self._has_capacity(batch):
                    if not self._can_wait:
                        raise QueueFullError
                    await self._wait_for_release()
        except TimeoutError:
            raise QueueFullError from None
        finally:
            self._waiting_bytes -= batch.size + _WAITER_OVERHEAD_BYTES

    def _release_capacity(self, batches: Sequence[Batch]) -> None:
        self.used_bytes -= sum(self._store.estimate_cost(batch.size) for batch in batches)
        self._capacity_released.set()

    async def _wait_for_release(self) -> None:
        self._capacity_released.clear()
        await self._capacity_released.wait()
