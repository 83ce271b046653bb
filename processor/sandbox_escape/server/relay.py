"""The path of one request: decode, scan, report, queue, and only then acknowledge."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple

from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.export.queue import Queue, QueueFullError, StoreError
from sandbox_escape.model.report import Report
from sandbox_escape.otlp.compression import DecompressionLimitError, create_too_large_error
from sandbox_escape.otlp.envelope import MAX_REQUEST_BYTES, count_items, parse_envelope
from sandbox_escape.otlp.limits import check_limits
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.otlp.status import RefusalReason, RefusedError
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.receive.request import IncomingRequest
from sandbox_escape.server.finding_buffers import FindingBuffers
from sandbox_escape.server.live_rules import LiveRules
from sandbox_escape.server.run_store import RunStore
from sandbox_escape.server.worker_pools import SizeClassWorker, WorkerPool, yield_to_other_jobs
from sandbox_escape.sources.transcripts.calls import TranscriptCall
from sandbox_escape.telemetry.monitor import Monitor
from sandbox_escape.telemetry.signal_counters import SignalCounters

# How long an acknowledgement waits for findings to be saved. If spans are exported, they carry the findings too.
_SAVE_TIMEOUT_SECONDS, _SAVE_TIMEOUT_WITH_EXPORT_SECONDS = 5, 1
_RUN_SAVE_TIMEOUT_SECONDS = 1


class _Scanned(NamedTuple):
    payload: bytes
    item_count: int  # Of those to forward.
    report: Report | None = None
    own_spans: bytes = b""  # For findings in log records.


class _Job(NamedTuple):
    signal: Signal
    size: int
    scan: Callable[[int], _Scanned]  # Takes the maximum size after decompression.
    sender: str = ""
    timeout_seconds: float = 0  # To wait for queue capacity.


class Relay:
    def __init__(
        self,
        rules: LiveRules,
        queues: Mapping[Signal, Queue],
        counters: Mapping[Signal, SignalCounters],
        buffers: FindingBuffers,
        monitor: Monitor,
    ) -> None:
        self.state = CorrelationState(before_call=yield_to_other_jobs)
        self.run_store: RunStore | None = None
        self._rules = rules
        self._queues = queues
        self._counters = counters
        self._buffers = buffers
        self._monitor = monitor
        self._workers = WorkerPool()
        self._tasks: set[asyncio.Task[RefusedError | None]] = set()
        monitor.register_eviction_counters(self.state.count_early_evictions)

    async def accept_request(self, request: IncomingRequest) -> None:
        await self._run_job(
            _Job(
                request.signal,
                len(request.body),
                partial(self._scan_request, request),
                request.sender,
                request.queue_timeout_seconds,
            )
        )

    async def accept_transcript(
        self, calls: Sequence[TranscriptCall], resource_attributes: Mapping[str, str], *, should_forward: bool
    ) -> None:
        def scan_calls(_: int) -> _Scanned:
            builds_spans = should_forward and Signal.TRACES in self._queues
            payload, report = self._rules.pipeline.process_transcript(
                calls, self.state, resource_attributes=resource_attributes, builds_spans=builds_spans
            )
            return _Scanned(payload, report.item_count + report.added_span_count if should_forward else 0, report)

        await self._run_job(_Job(Signal.TRACES, min(sum(call.size for call in calls), MAX_REQUEST_BYTES), scan_calls))

    def record_refusal(self, error: RefusedError) -> None:
        self._monitor.record_refused_request(error.reason.name.lower(), str(error))

    async def wait_until_idle(self) -> None:
        """Waits for the requests that have been read."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    def refuse_pending(self) -> None:
        """Refuses the requests that still wait for their scan, or for queue capacity."""
        self._workers.close()
        for queue in self._queues.values():
            queue.stop_waiting()

    async def _run_job(self, job: _Job) -> None:
        # A sender that disconnects cancels us, but its request is still scanned, reported and accounted for.
        task = asyncio.create_task(self._process_job(job))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            refusal = await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(self._count_unsent_refusal)
            raise
        if refusal:
            raise RefusedError(refusal.reason, str(refusal))  # A new one, so that no cycle keeps the body alive.

    def _count_unsent_refusal(self, task: asyncio.Task[RefusedError | None]) -> None:
        if not task.cancelled() and (refusal := task.result()):
            self.record_refusal(refusal)

    async def _process_job(self, job: _Job) -> RefusedError | None:
        try:
            worker, (payload, item_count, report, own_spans), scan_seconds = await self._scan_in_worker(job)
        except MalformedError as error:
            return RefusedError(RefusalReason.MALFORMED, str(error))
        except RefusedError as error:
            return RefusedError(error.reason, str(error))
        if report:
            self._monitor.record_scan(report, scan_seconds)
        # A slow disk must push back too. The queue has its own bound for requests that wait for capacity.
        with nullcontext() if job.timeout_seconds else worker.reserve_capacity(len(payload)):
            if self.run_store and self.run_store.has_urgent_changes:
                await asyncio.wait([asyncio.create_task(self.run_store.save())], timeout=_RUN_SAVE_TIMEOUT_SECONDS)
            if report and not await self._save_findings(report):
                self._counters[job.signal].record_refused(item_count, "store_failed")
                return RefusedError(RefusalReason.BUSY, "findings cannot be written to the data directory; try again")
            has_own_spans = own_spans and Signal.TRACES in self._queues
            if (
                report
                and has_own_spans
                and (refusal := await self._enqueue_payload(Signal.TRACES, own_spans, report.added_span_count, job))
            ):
                return refusal
            return await self._enqueue_payload(job.signal, payload, item_count, job) if item_count else None

    async def _scan_in_worker(self, job: _Job) -> tuple[SizeClassWorker, _Scanned, float]:
        def run_scan(max_bytes: int) -> tuple[_Scanned, float]:
            start_time = time.perf_counter()
            return job.scan(max_bytes), time.perf_counter() - start_time

        for worker in self._workers.list_eligible_workers(job.size):
            with suppress(DecompressionLimitError):
                return worker, *await self._workers.run_job(
                    worker, partial(run_scan, worker.max_request_bytes), job.size, job.sender
                )
        raise create_too_large_error()

    def _scan_request(self, request: IncomingRequest, max_bytes: int) -> _Scanned:
        payload = request.decode_body(max_bytes)
        check_limits(payload, request.signal)
        if request.signal is Signal.METRICS:
            return _Scanned(payload, count_items(parse_envelope(payload)))
        if request.signal is Signal.LOGS:
            payload, own_spans, report = self._rules.pipeline.process_logs(payload, self.state)
            item_count = count_items(parse_envelope(payload)) if report.forged_count else report.item_count
            return _Scanned(payload, item_count, report, own_spans)
        payload, report = self._rules.pipeline.process_traces(payload, self.state)
        return _Scanned(payload, report.item_count + report.added_span_count, report)

    async def _save_findings(self, report: Report) -> bool:
        """Returns False if an acknowledgement would leave the only copy of a finding in memory."""
        if Signal.TRACES not in self._queues:
            # A resent request reports no new findings, so this must not depend on `report`.
            return await self._buffers.save(_SAVE_TIMEOUT_SECONDS)
        if report.flagged or report.revised:
            await self._buffers.save(_SAVE_TIMEOUT_WITH_EXPORT_SECONDS)
        return True

    async def _enqueue_payload(self, signal: Signal, payload: bytes, item_count: int, job: _Job) -> RefusedError | None:
        counters, queue = self._counters[signal], self._queues.get(signal)
        try:
            if queue:
                await queue.enqueue_batch(payload, item_count, job.timeout_seconds)
            else:
                counters.record_dropped(item_count, "no_backend", f"no endpoint is set for {signal}")
        except QueueFullError:
            counters.record_refused(item_count, "queue_full")
            return RefusedError(RefusalReason.BUSY, f"the {signal} queue is full; try again")
        except StoreError as error:
            counters.record_refused(item_count, "store_failed")
            counters.record_store_failure(str(error))
            return RefusedError(RefusalReason.BUSY, f"the {signal} queue cannot be written; try again")
        counters.record_received(item_count)
        return None
