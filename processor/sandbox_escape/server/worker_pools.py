"""Runs one scan at a time for each size class of request, and pauses a long one so that other senders get a turn."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from queue import PriorityQueue
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES
from sandbox_escape.otlp.status import RefusalReason, RefusedError

T = TypeVar("T")

MAX_SMALL_REQUEST_BYTES, MAX_ORDINARY_REQUEST_BYTES = 32 << 10, 2 << 20
_MIN_RESERVED_BYTES = 32 << 10  # A pending request uses memory even if its body is small.
_MAX_SCAN_SECONDS_PER_BYTE = 0.4e-6
# After an inline scan blocks the event loop longer than this maximum, scans use the thread during the cooldown.
_MAX_INLINE_SCAN_SECONDS, _INLINE_COOLDOWN_SECONDS = 0.002, 0.5
TIME_SLICE_SECONDS = 0.1


class _QueuedJob(NamedTuple):
    deadline: float
    sequence_number: int  # Breaks ties, so that the fields below are never compared.
    run: Callable[[], None] | threading.Event  # The event resumes a paused job, which has kept its thread.


class _ThreadState(threading.local):
    worker: "SizeClassWorker | None" = None
    job_start_time = slice_start_time = 0.0  # In the thread's CPU time.


_THREAD_STATE = _ThreadState()


def yield_to_other_jobs() -> None:
    """A job calls this where it holds no lock. It blocks while other jobs run, if this one has used its time slice."""
    state = _THREAD_STATE
    if state.worker and (now := time.thread_time()) - state.slice_start_time > TIME_SLICE_SECONDS:
        state.worker.pause_current_job(now - state.job_start_time)
        state.slice_start_time = time.thread_time()


class SizeClassWorker:
    """Limits the queued bytes, and the started jobs, which bounds the memory of decompressed requests."""

    def __init__(self, name: str, max_request_bytes: int, capacity_bytes: int, max_paused_jobs: int) -> None:
        self.max_request_bytes = max_request_bytes  # After decompression.
        self._name = name
        self._capacity_bytes = capacity_bytes
        self._reserved_bytes = 0
        self._sequence_numbers = count()
        self._jobs: PriorityQueue[_QueuedJob] = PriorityQueue()
        self._pause_slots = threading.Semaphore(max_paused_jobs)
        self._sender_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._has_thread = False
        self.pending_futures: set[asyncio.Future[Any]] = set()

    def check_capacity(self, request_bytes: int) -> None:
        if self._reserved_bytes + max(request_bytes, _MIN_RESERVED_BYTES) > self._capacity_bytes:
            raise RefusedError(
                RefusalReason.BUSY, f"too many {self._name} requests are waiting to be scanned; try again"
            )

    @contextmanager
    def reserve_capacity(self, request_bytes: int) -> Iterator[None]:
        reserved_bytes = max(request_bytes, _MIN_RESERVED_BYTES)
        self._reserved_bytes += reserved_bytes
        try:
            yield
        finally:
            self._reserved_bytes -= reserved_bytes

    async def run_job(self, job: Callable[[], T], request_bytes: int, sender: str) -> T:
        """A sender has one job in the queue at a time, so its backlog delays only itself."""
        if not self._has_thread:
            self._start_thread()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.pending_futures.add(future)
        try:
            async with self._sender_locks.setdefault(sender, asyncio.Lock()):
                self._enqueue(partial(_run_job, job, future), request_bytes * _MAX_SCAN_SECONDS_PER_BYTE)
                return await future
        finally:
            self.pending_futures.discard(future)
            del future  # Otherwise an exception's traceback would keep the request alive in a reference cycle.

    def pause_current_job(self, used_seconds: float) -> None:
        """Passes the queue to a new thread, and blocks until it is this job's turn again."""
        if self._jobs.empty() or not self._pause_slots.acquire(blocking=False):
            return
        self._enqueue(resumption := threading.Event(), used_seconds)
        self._start_thread()
        resumption.wait()
        self._pause_slots.release()

    def _enqueue(self, run: Callable[[], None] | threading.Event, expected_seconds: float) -> None:
        """Orders by expected completion time: a shorter job overtakes a longer one, but cannot starve it."""
        self._jobs.put(_QueuedJob(time.monotonic() + expected_seconds, next(self._sequence_numbers), run))

    def _start_thread(self) -> None:
        self._has_thread = True
        threading.Thread(target=self._process_jobs, name=f"scan-{self._name}", daemon=True).start()

    def _process_jobs(self) -> None:
        state = _THREAD_STATE
        state.worker = self
        while not isinstance(run := self._jobs.get().run, threading.Event):
            state.job_start_time = state.slice_start_time = time.thread_time()
            run()
            del run  # Frees the request while the thread waits for the next.
        run.set()  # The paused job's thread takes over the queue.


class WorkerPool:
    def __init__(self) -> None:
        self._small_worker = SizeClassWorker("small", MAX_SMALL_REQUEST_BYTES, 16 << 20, 8)
        self._workers = (
            self._small_worker,
            SizeClassWorker("ordinary", MAX_ORDINARY_REQUEST_BYTES, 64 << 20, 8),
            SizeClassWorker("large", MAX_REQUEST_BYTES, 2 * MAX_REQUEST_BYTES, 1),
        )
        self._inline_resume_time = 0.0
        self._is_closed = False

    def list_eligible_workers(self, request_bytes: int) -> list[SizeClassWorker]:
        """Sorted by size class, since a compressed body may exceed a worker's limit and need the next one."""
        return [worker for worker in self._workers if request_bytes <= worker.max_request_bytes]

    async def run_job(self, worker: SizeClassWorker, job: Callable[[], T], request_bytes: int, sender: str) -> T:
        """Raises RefusedError if `worker` is at capacity or the pool is closed."""
        if self._is_closed:
            raise _make_shutdown_error()
        worker.check_capacity(request_bytes)
        start_time = time.monotonic()
        # While another thread scans, a scan waits for the GIL after every match, which must not block the event loop.
        if worker is self._small_worker and start_time >= self._inline_resume_time and not self._has_pending_jobs():
            try:
                return job()
            finally:
                if time.monotonic() - start_time > _MAX_INLINE_SCAN_SECONDS:
                    self._inline_resume_time = time.monotonic() + _INLINE_COOLDOWN_SECONDS
        with worker.reserve_capacity(request_bytes):
            return await worker.run_job(job, request_bytes, sender)

    def close(self) -> None:
        """Fails every pending job. A running scan cannot be interrupted, so its daemon thread is abandoned."""
        self._is_closed = True
        for worker in self._workers:
            for future in worker.pending_futures:
                _complete_future(future, future.set_exception, _make_shutdown_error())

    def _has_pending_jobs(self) -> bool:
        return any(worker.pending_futures for worker in self._workers)


def _make_shutdown_error() -> RefusedError:
    return RefusedError(RefusalReason.BUSY, "stopping before the request was scanned; try again")


def _run_job(job: Callable[[], T], future: asyncio.Future[T]) -> None:
    if future.done():
        return
    with suppress(RuntimeError):  # The loop has closed.
        try:
            value = job()
        except Exception as error:
            future.get_loop().call_soon_threadsafe(_complete_future, future, future.set_exception, error)
            del future  # Breaks the same reference cycle as in a worker's `run_job`.
        else:
            future.get_loop().call_soon_threadsafe(_complete_future, future, future.set_result, value)


def _complete_future(future: asyncio.Future[Any], setter: Callable[[T], None], outcome: T) -> None:
    if not future.done():
        setter(outcome)
