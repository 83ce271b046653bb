"""Exports one queue to one backend as the retry policy directs, and counts every item as forwarded or dropped."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from sandbox_escape.enrichment.truncation import truncate_span
from sandbox_escape.export.crashes import FILE_NAME
from sandbox_escape.export.export_request import CachedPayload, ExportRequest
from sandbox_escape.export.queue import Queue, StoreError
from sandbox_escape.export.retry_policy import RetryPolicy
from sandbox_escape.export.target import Transport
from sandbox_escape.otlp.envelope import slice_request
from sandbox_escape.otlp.repair import repair_utf8
from sandbox_escape.otlp.responses import ExportOutcome, ExportResult

T = TypeVar("T")

# Small queued batches are merged into one request of up to this size, unless the queue is over half full.
MAX_MERGE_BYTES = 512 << 10
_STORE_RETRY_SECONDS = 2
# Sending copies the payload, which can exhaust memory, so a large request is marked as in progress while it is sent.
# The mark has a time limit, so that a crash during the wait for an unresponsive backend is not counted against it.
_MAX_UNMARKED_SEND_BYTES = 1 << 20
_SEND_MARK_SECONDS = 2
_QUARANTINE_MESSAGE = (
    f"a batch was in progress at repeated crashes; it stays in queue.sqlite, and deleting {FILE_NAME} retries it"
)


class ExportObserver(Protocol):
    def record_forwarded(self, item_count: int, /) -> None: ...
    def record_dropped(self, item_count: int, reason: str, detail: str, /) -> None: ...
    def record_retry(self, detail: str) -> None: ...
    def record_truncation(self) -> None: ...
    def record_repair(self) -> None: ...
    def record_backend_warning(self, detail: str) -> None: ...
    def record_store_failure(self, detail: str) -> None: ...


class _PreparedRequest(NamedTuple):
    payload: bytes
    original_payload: bytes  # Before repair and truncation.
    was_repaired: bool


class Forwarder:
    def __init__(self, queue: Queue, transport: Transport, policy: RetryPolicy, observer: ExportObserver) -> None:
        self._queue = queue
        self._transport = transport
        self._policy = policy
        self._observer = observer
        self._state_changed = asyncio.Event()
        self._data_requested = asyncio.Event()
        # A single thread bounds the memory for the copies that slicing, repair and truncation make.
        self._executor = ThreadPoolExecutor(1, "export")

    async def run(self) -> None:
        """Runs until cancelled. Requests that are then in flight stay in the queue's counts and in its store."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._consume_queue())
            while True:
                while request := self._policy.take_request(time.monotonic()):
                    task = tasks.create_task(self._deliver_request(request))
                    task.add_done_callback(lambda _: self._state_changed.set())
                if self._policy.can_add_request:
                    self._data_requested.set()
                await self._wait_for_change(self._policy.get_next_send_time())

    async def _wait_for_change(self, deadline: float | None) -> None:
        self._state_changed.clear()
        if deadline is None:
            await self._state_changed.wait()
            return
        timer = asyncio.get_running_loop().call_later(deadline - time.monotonic(), self._state_changed.set)
        await self._state_changed.wait()
        timer.cancel()

    async def _consume_queue(self) -> None:
        while True:
            await self._data_requested.wait()
            max_bytes = self._policy.max_request_bytes
            if not self._queue.is_over_half_full:
                max_bytes = min(MAX_MERGE_BYTES, max_bytes)
            try:
                batches = await self._queue.take_batches(max_bytes)
            except StoreError as error:
                await self._wait_after_store_error(error)
                continue
            self._policy.add_request(ExportRequest.from_batches(batches))
            self._data_requested.clear()
            self._state_changed.set()

    async def _deliver_request(self, request: ExportRequest) -> None:
        if any(batch.is_quarantined for batch in request.batches):
            await self._drop_unsent_request(request, "set_aside", _QUARANTINE_MESSAGE)
            return
        async with self._queue.mark_in_progress(request.batches):
            prepared_request = await self._prepare_request(request)
        if prepared_request:
            await self._send_request(request, prepared_request)

    async def _prepare_request(self, request: ExportRequest) -> _PreparedRequest | None:
        """Returns None if `request` has been split or dropped instead."""
        original_payload = await self._load_payload(request)
        if original_payload is None and len(request.slices) == 1:
            detail = "a batch in queue.sqlite is damaged; it stays in the file"
            await self._drop_unsent_request(request, "damaged", detail)
            return None
        if original_payload is None or (
            len(original_payload) > self._policy.max_request_bytes and request.item_count > 1
        ):
            self._policy.split_request(request, time.monotonic())
            return None
        repaired_payload = original_payload
        if request.should_repair:
            repaired_payload = await self._run_in_thread(repair_utf8, original_payload, self._policy.signal)
        payload: bytes | None = repaired_payload
        if request.truncation_limit:
            payload = await self._run_in_thread(truncate_span, repaired_payload, request.truncation_limit)
        if payload is None:
            detail = "the span's ids and findings alone exceed the backend's size limit"
            await self._drop_unsent_request(request, "too_large", detail)
            return None
        request.size = len(payload)
        return _PreparedRequest(payload, original_payload, was_repaired=repaired_payload != original_payload)

    async def _send_payload(self, request: ExportRequest, payload: bytes) -> ExportResult:
        if len(payload) <= _MAX_UNMARKED_SEND_BYTES:
            return await self._transport.send_payload(payload)
        async with asyncio.TaskGroup() as tasks, self._queue.mark_in_progress(request.batches):
            send_task = tasks.create_task(self._transport.send_payload(payload))
            await asyncio.wait([send_task], timeout=_SEND_MARK_SECONDS)
        return send_task.result()

    async def _send_request(self, request: ExportRequest, prepared_request: _PreparedRequest) -> None:
        result = await self._send_payload(request, prepared_request.payload)
        if not request.item_count:
            self._policy.handle_result(request, result, time.monotonic())
            return
        if result.outcome is ExportOutcome.REJECTED and not request.should_repair:
            original_payload = prepared_request.original_payload
            async with self._queue.mark_in_progress(request.batches):
                if await self._run_in_thread(repair_utf8, original_payload, self._policy.signal) != original_payload:
                    result = replace(result, outcome=ExportOutcome.INVALID_UTF8)

        drop_reason = self._policy.handle_result(
            request, result, time.monotonic(), has_queue_pressure=self._queue.is_over_half_full
        )
        if result.outcome is ExportOutcome.ACCEPTED:
            self._count_accepted_items(request, result, was_repaired=prepared_request.was_repaired)
        elif drop_reason:
            self._observer.record_dropped(request.item_count, drop_reason, result.message)
        else:
            self._observer.record_retry(result.message)
            return
        await self._acknowledge_request(request)

    async def _load_payload(self, request: ExportRequest) -> bytes | None:
        """Returns None if a batch of `request` is corrupt."""
        if request.cached_payload:
            payload, start_index, item_count = request.cached_payload
        else:
            batch_payloads = await self._read_payloads(request)
            if None in batch_payloads:
                return None
            # Concatenated protobuf requests parse as one request.
            payload = b"".join(filter(None, batch_payloads))
            start_index = request.slices[0].start
            item_count = sum(batch.item_count for batch in request.batches)
        if item_count > request.item_count:
            payload = await self._run_in_thread(slice_request, payload, start_index, start_index + request.item_count)
        request.cached_payload = CachedPayload(payload, 0, request.item_count)
        request.size = len(payload)
        return payload

    async def _read_payloads(self, request: ExportRequest) -> list[bytes | None]:
        while True:
            try:
                return await self._queue.read_payloads(request.batches)
            except StoreError as error:
                await self._wait_after_store_error(error)

    def _count_accepted_items(self, request: ExportRequest, result: ExportResult, *, was_repaired: bool) -> None:
        # A backend counts metrics in data points, so its rejected count can exceed `item_count`.
        rejected_count = min(result.rejected_count, request.item_count)
        if rejected_count:
            self._observer.record_dropped(rejected_count, "partial_success", result.message)
        elif result.message:
            self._observer.record_backend_warning(result.message)
        if request.truncation_limit and not rejected_count:
            self._observer.record_truncation()
        if was_repaired:
            self._observer.record_repair()
        self._observer.record_forwarded(request.item_count - rejected_count)

    async def _drop_unsent_request(self, request: ExportRequest, reason: str, detail: str) -> None:
        self._policy.discard_request(request, time.monotonic())
        self._observer.record_dropped(request.item_count, reason, detail)
        await self._acknowledge_request(request)

    async def _acknowledge_request(self, request: ExportRequest) -> None:
        item_counts = [(batch_slice.batch, batch_slice.item_count) for batch_slice in request.slices]
        try:
            await self._queue.acknowledge_items(item_counts)
        except StoreError as error:
            self._observer.record_store_failure(str(error))

    async def _wait_after_store_error(self, error: StoreError) -> None:
        self._observer.record_store_failure(str(error))
        await asyncio.sleep(_STORE_RETRY_SECONDS)

    async def _run_in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
