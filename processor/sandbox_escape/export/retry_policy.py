"""Decides what to do after each response. It does no I/O, and the caller passes the current time.

After a data error, the request is repaired, halved or truncated until the failing item is isolated, and only that item
is dropped. After any other error, the request stays intact and all requests are rate limited. A data error counts as
confirmed once the backend has accepted another request.

Two kinds of probe distinguish the cases. An empty probe has no items, and tests whether a backend that reports a data
error accepts anything. An item probe is one item of a request that keeps failing without a data error.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from sandbox_escape.export.export_request import ExportRequest
from sandbox_escape.export.rate_limiter import RateLimiter
from sandbox_escape.otlp.responses import ExportOutcome, ExportResult
from sandbox_escape.otlp.signals import Signal

MAX_IN_FLIGHT = 16
MAX_RETRIES_IN_FLIGHT = 12  # Reserves capacity for new data, even if retries hang until their timeout.
MAX_BUFFERED_BYTES = 32 << 20  # One request may exceed it.
MAX_RETRIES_BETWEEN_NEW_REQUESTS = 8  # While nothing succeeds, new data is still sent: the old data may be the cause.

# Thresholds for ExportRequest.failure_count. At any rate of random failure, a request is at least four times as likely
# to succeed as to increment that count. A request that has reached FAILURES_TO_SPLIT is a suspect.
FAILURES_TO_SPLIT, FAILURES_TO_DROP = 2, 12
SUSPECT_RETRY_SECONDS = 1  # Between attempts of a suspect with a single item.
SUSPECT_TIMEOUT_SECONDS = 900  # How long such an item is retried, if `hold_seconds` is None.
# With no other traffic there is no success to compare with, so an item probe is sent after this delay.
ITEM_PROBE_DELAY_SECONDS = 10
# Some backends report a large request as malformed, so a span above this size is truncated before it is dropped.
TRUNCATION_THRESHOLD_BYTES = 64 << 10

_NEVER = float("-inf")
_DATA_ERRORS = (ExportOutcome.REJECTED, ExportOutcome.TOO_LARGE)


class _ItemProbe(NamedTuple):
    """One item of `parent`, sent as its own `request`. If that fails too, `parent` is retried unchanged."""

    request: ExportRequest
    parent: ExportRequest
    item_index: int


class _ScheduledRetry(NamedTuple):
    due_time: float
    sequence_number: int  # Breaks ties in the heap.
    request: ExportRequest


class RetryPolicy:
    def __init__(
        self,
        signal: Signal,
        max_request_bytes: int,
        hold_seconds: float | None,  # None retains refused data until it is delivered, except after a data error.
        rng: Random | None = None,
        *,
        has_backlog: bool = False,
        is_signal_expected: bool = False,  # The backend was configured for this data, so a 404 may be transient.
    ) -> None:
        self.signal = signal
        self.max_request_bytes = max_request_bytes
        self._hold_seconds = math.inf if hold_seconds is None else hold_seconds
        self._suspect_timeout = SUSPECT_TIMEOUT_SECONDS if hold_seconds is None else hold_seconds
        self._rng = rng or Random()
        self._rate_limiter = RateLimiter(signal, self._rng)

        self._new_request: ExportRequest | None = None
        self._retry_heap: list[_ScheduledRetry] = []
        self._sequence_numbers: Iterator[int] = count()
        self._item_probe: _ItemProbe | None = None
        self._in_flight: dict[ExportRequest, int] = {}  # The values are sizes in bytes.
        self._cached_retry_bytes = 0
        self._retries_since_new_request = 0
        self._last_suspect_due_time = _NEVER

        self._empty_probe: ExportRequest | None = None
        self._awaiting_empty_probe: list[ExportRequest] = []

        # A backlog means that an earlier process retained this signal, so it is not treated as unsupported.
        self._may_be_unsupported = signal is not Signal.TRACES and not (has_backlog or is_signal_expected)
        self._last_success_time = _NEVER
        self._last_accepted_send_time = _NEVER
        self._last_recovery_time = _NEVER  # Of the last success of a request that had failed in the same form.
        self._was_last_result_success = False  # Only a success at the first attempt counts.
        self._is_new_data_accepted = True
        self._refusal_start_time: float | None = None

    @property
    def can_add_request(self) -> bool:
        if self._new_request is not None:
            return False
        return self._cached_retry_bytes + sum(self._in_flight.values()) < MAX_BUFFERED_BYTES

    def add_request(self, request: ExportRequest) -> None:
        self._new_request = request

    def get_next_send_time(self) -> float | None:
        """Returns the earliest time at which take_request succeeds, or None if that needs a response or new data."""
        if len(self._in_flight) >= MAX_IN_FLIGHT or sum(self._in_flight.values()) >= MAX_BUFFERED_BYTES:
            return None
        if self._get_unsent_item_probe():
            # After a longer delay, a success could also mean that the backend has recovered.
            return self._rate_limiter.get_next_send_time(is_urgent=True)
        if self._new_request or self._get_unsent_empty_probe():
            return self._rate_limiter.get_next_send_time()
        if self._can_retry():
            return max(self._rate_limiter.get_next_send_time(), self._retry_heap[0].due_time)
        return None

    def take_request(self, now: float) -> ExportRequest | None:
        """Returns the request to send now, if any. Pass it to handle_result, split_request or discard_request."""
        send_time = self.get_next_send_time()
        if send_time is None or now < send_time:
            return None
        request = self._get_unsent_item_probe() or self._get_unsent_empty_probe() or self._pop_next_request(now)
        request.send_time = now
        if request.first_data_error_time is not None and self._last_accepted_send_time >= request.first_data_error_time:
            request.is_data_error = True
        self._in_flight[request] = request.size
        self._rate_limiter.record_send(now)
        return request

    def handle_result(
        self, request: ExportRequest, result: ExportResult, now: float, *, has_queue_pressure: bool = False
    ) -> str | None:
        """Returns the drop reason if `request` must be dropped. `has_queue_pressure` means low queue capacity."""
        del self._in_flight[request]
        if request is self._empty_probe:
            self._handle_empty_probe_result(request, result, now)
            return None
        item_probe = self._pop_item_probe(request)
        if request.is_new:
            request.is_new = False
            self._is_new_data_accepted = result.outcome is ExportOutcome.ACCEPTED
        if result.outcome is ExportOutcome.ACCEPTED:
            self._record_success(request, now)
            if item_probe:
                self._schedule_retries(now, *item_probe.parent.split_around_item(item_probe.item_index))
            return None
        is_after_success = self._was_last_result_success
        self._was_last_result_success = False
        if item_probe:
            self._rate_limiter.record_failure(now, result.retry_delay)
            self._schedule_uncached_retry(now, item_probe.parent)
            return None
        if result.outcome is ExportOutcome.INVALID_UTF8 or (result.outcome in _DATA_ERRORS and request.is_data_error):
            return self._handle_data_error(request, result.outcome, now)
        if result.outcome in _DATA_ERRORS and not request.has_failed_empty_probe:
            self._start_empty_probe(request, now)
            return None
        request.has_failed_empty_probe = False
        if result.outcome is ExportOutcome.UNSUPPORTED and self._may_be_unsupported:
            self._rate_limiter.reset_backoff()
            return "backend_refused"  # The backend supports only traces.
        return self._handle_failure(
            request, result, now, is_after_success=is_after_success, has_queue_pressure=has_queue_pressure
        )

    def split_request(self, request: ExportRequest, now: float) -> None:
        """Called for a request that turned out too large to send."""
        del self._in_flight[request]
        self._schedule_retries(now, *request.split_in_half())

    def discard_request(self, request: ExportRequest, now: float) -> None:
        """Called for a request that could not be sent and has been dropped."""
        del self._in_flight[request]
        if item_probe := self._pop_item_probe(request):
            self._schedule_retries(now, *item_probe.parent.split_around_item(item_probe.item_index))

    def _record_success(self, request: ExportRequest, now: float) -> None:
        self._rate_limiter.record_success(now)
        self._last_success_time = now
        self._last_accepted_send_time = max(self._last_accepted_send_time, request.send_time)
        self._may_be_unsupported = False
        self._refusal_start_time = None
        self._was_last_result_success = not request.has_failed
        if request.has_failed:
            self._last_recovery_time = now

    def _start_empty_probe(self, request: ExportRequest, now: float) -> None:
        """Holds `request` until an empty probe completes. An outstanding probe is reused."""
        if request.first_data_error_time is None:
            request.first_data_error_time = now
        request.cached_payload = None
        self._awaiting_empty_probe.append(request)
        self._empty_probe = self._empty_probe or ExportRequest.create_empty()

    def _handle_empty_probe_result(self, probe: ExportRequest, result: ExportResult, now: float) -> None:
        is_healthy = result.outcome is ExportOutcome.ACCEPTED
        if is_healthy:
            self._last_accepted_send_time = max(self._last_accepted_send_time, probe.send_time)
        else:
            self._rate_limiter.record_failure(now, result.retry_delay)
        for request in self._awaiting_empty_probe:
            request.has_failed_empty_probe = not is_healthy
            if is_healthy and request.item_count > 1:
                self._schedule_retries(now, *request.split_in_half())
            else:
                self._schedule_retries(now, request)
        self._empty_probe = None
        self._awaiting_empty_probe = []

    def _handle_data_error(self, request: ExportRequest, outcome: ExportOutcome, now: float) -> str | None:
        """Applies the least destructive step that is possible: repair, split, truncate, or return a drop reason."""
        request.has_failed = False
        if outcome is ExportOutcome.INVALID_UTF8:
            request.should_repair = True
            self._schedule_retries(now, request)
        elif request.item_count > 1:
            self._schedule_retries(now, *request.split_in_half())
        elif self.signal is Signal.TRACES and (
            outcome is ExportOutcome.TOO_LARGE or request.size > TRUNCATION_THRESHOLD_BYTES
        ):
            is_over_limit = request.size > self.max_request_bytes
            request.truncation_limit = self.max_request_bytes if is_over_limit else request.size // 2
            self._schedule_retries(now, request)
        else:
            return "too_large" if outcome is ExportOutcome.TOO_LARGE else "rejected"
        return None

    def _handle_failure(
        self,
        request: ExportRequest,
        result: ExportResult,
        now: float,
        *,
        is_after_success: bool,
        has_queue_pressure: bool,
    ) -> str | None:
        """`result` is not a confirmed data error, but the sequence of results may indicate one."""
        is_throttled = result.retry_delay is not None
        self._record_failure(request, now, is_retryable=result.outcome is ExportOutcome.RETRY)
        # A rate limit refuses a request because the previous one succeeded, so it may cause a split but not a drop.
        if is_after_success and (request.item_count > 1 or not is_throttled):
            request.failure_count += 1
        is_suspect = request.failure_count >= FAILURES_TO_SPLIT
        if is_throttled or not is_suspect:
            self._rate_limiter.record_failure(now, result.retry_delay)

        if request.refusal_start_time is not None and now - request.refusal_start_time >= self._hold_seconds:
            # If other requests succeed, try splitting or truncating this one before dropping it.
            if self._hold_seconds and self._has_succeeded_since(request.first_failure_time):
                drop_reason = self._handle_data_error(request, result.outcome, now)
                if drop_reason is None:
                    return None
            self._rate_limiter.reset_backoff()
            return "rejected" if is_suspect else "backend_refused"
        has_timed_out = now - (request.first_failure_time or 0) >= self._suspect_timeout
        can_drop = request.failure_count >= FAILURES_TO_DROP and (has_queue_pressure or has_timed_out)
        if is_suspect and (request.item_count > 1 or can_drop):
            return self._handle_data_error(request, result.outcome, now)
        if is_suspect:
            request.should_repair = True
            self._last_suspect_due_time = max(
                now + SUSPECT_RETRY_SECONDS, self._last_suspect_due_time + self._rate_limiter.min_interval
            )
            self._schedule_uncached_retry(self._last_suspect_due_time, request)
        elif self._is_item_probe_due(request, result, now):
            self._start_item_probe(request)
        else:
            self._schedule_uncached_retry(now, request)
        return None

    def _record_failure(self, request: ExportRequest, now: float, *, is_retryable: bool) -> None:
        request.has_failed = True
        if request.first_failure_time is None:
            request.first_failure_time = now
        if is_retryable:
            request.refusal_start_time = self._refusal_start_time = None
            return
        if self._refusal_start_time is None:
            self._refusal_start_time = now
        if request.refusal_start_time is None:
            # Time spent in the queue behind refused requests counts towards `hold_seconds`.
            request.refusal_start_time = max(request.enqueue_time, self._refusal_start_time)

    def _is_item_probe_due(self, request: ExportRequest, result: ExportResult, now: float) -> bool:
        if self._item_probe or result.retry_delay or request.first_failure_time is None or request.truncation_limit:
            return False
        delay_seconds = min(ITEM_PROBE_DELAY_SECONDS, self._hold_seconds / 2 or ITEM_PROBE_DELAY_SECONDS)
        return now - max(request.first_failure_time, self._last_recovery_time) >= delay_seconds

    def _start_item_probe(self, request: ExportRequest) -> None:
        # The first probe uses the newest item, which may only have been merged with items that were already failing.
        index = self._rng.randrange(request.item_count) if request.has_had_item_probe else request.item_count - 1
        request.has_had_item_probe = True
        self._item_probe = _ItemProbe(request.slice_items(index, index + 1), request, index)
        self._item_probe.request.should_repair = True

    def _has_succeeded_since(self, start_time: float | None) -> bool:
        return start_time is not None and self._last_success_time >= start_time

    def _get_unsent_item_probe(self) -> ExportRequest | None:
        if self._item_probe and self._item_probe.request not in self._in_flight:
            return self._item_probe.request
        return None

    def _get_unsent_empty_probe(self) -> ExportRequest | None:
        return self._empty_probe if self._empty_probe not in self._in_flight else None

    def _pop_item_probe(self, request: ExportRequest) -> _ItemProbe | None:
        """Returns None if `request` is not the current item probe."""
        if not (self._item_probe and self._item_probe.request is request):
            return None
        item_probe, self._item_probe = self._item_probe, None
        return item_probe

    def _can_retry(self) -> bool:
        return bool(self._retry_heap) and len(self._in_flight) < MAX_RETRIES_IN_FLIGHT

    def _pop_next_request(self, now: float) -> ExportRequest:
        """Interleaves the new request with the retries that are due."""
        max_retries = 1 if self._is_new_data_accepted else min(len(self._retry_heap), MAX_RETRIES_BETWEEN_NEW_REQUESTS)
        is_retry_due = self._can_retry() and self._retry_heap[0].due_time <= now
        if self._new_request and not (is_retry_due and self._retries_since_new_request < max_retries):
            request, self._new_request = self._new_request, None
            self._retries_since_new_request = 0
            return request
        request = heapq.heappop(self._retry_heap).request
        self._retries_since_new_request += 1
        if request.cached_payload:
            self._cached_retry_bytes -= request.size
        return request

    def _schedule_uncached_retry(self, due_time: float, request: ExportRequest) -> None:
        """The delay may be long, so the cached payload is released. It is read from the queue again."""
        request.cached_payload = None
        self._schedule_retries(due_time, request)

    def _schedule_retries(self, due_time: float, *requests: ExportRequest) -> None:
        for request in requests:
            if request.cached_payload:
                self._cached_retry_bytes += request.size
            heapq.heappush(self._retry_heap, _ScheduledRetry(due_time, next(self._sequence_numbers), request))
