"""The retry policy against simulated backends, on a fake clock."""

import heapq
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import NamedTuple

import pytest

from sandbox_escape.cli.serve import serve
from sandbox_escape.export.export_request import ExportRequest
from sandbox_escape.export.queue import Batch
from sandbox_escape.export.retry_policy import RetryPolicy
from sandbox_escape.otlp.responses import ExportOutcome, ExportResult, parse_grpc_failure, parse_http_failure
from sandbox_escape.otlp.signals import Signal

ITEM_BYTES, HOLD_SECONDS = 1000, 900
OK = ExportResult(ExportOutcome.ACCEPTED)
RATE_LIMITED = parse_grpc_failure("RESOURCE_EXHAUSTED", "RATE_LIMITED: ingestion rate limit exceeded", {})
UNAVAILABLE, BAD_REQUEST, SERVER_ERROR, UNAUTHORIZED, NOT_FOUND = (
    parse_http_failure(status, b"", None) for status in (503, 400, 500, 401, 404)
)
NON_RETRYABLE_RESULTS = [
    RATE_LIMITED,
    SERVER_ERROR,
    UNAUTHORIZED,
    NOT_FOUND,
    parse_http_failure(408, b"", None),
    parse_grpc_failure("UNKNOWN", "", {}),
]


class SentRequest(NamedTuple):
    send_time: float
    item_ids: list


class Drop(NamedTuple):
    time: float
    reason: str


class PendingResponse(NamedTuple):
    due_time: float
    sequence_number: int
    request: ExportRequest
    item_ids: list
    result: ExportResult


@dataclass
class Simulation:
    requests: list[SentRequest] = field(default_factory=list)
    delivered: dict[int, float] = field(default_factory=dict)  # The delivery time by item id.
    dropped: dict[int, Drop] = field(default_factory=dict)  # By item id.
    truncated: set[int] = field(default_factory=set)

    def get_peak_request_rate(self):
        """Returns the largest number of requests in any one-second window."""
        send_times = [request.send_time for request in self.requests]
        return max(
            sum(window_start <= send_time < window_start + 1 for send_time in send_times[index : index + 200])
            for index, window_start in enumerate(send_times)
        )

    def count_drop_reasons(self):
        return Counter(drop.reason for drop in self.dropped.values())


def simulate_export(
    choose_response,
    batches,
    *,
    hold_seconds=HOLD_SECONDS,
    end_time=3000,
    signal=Signal.TRACES,
    has_queue_pressure=False,
    get_latency=None,
    seed=1,
    **policy_options,
):
    """`batches` are pairs of arrival time and item count. Item ids count from 0.

    `respond` receives the time, the item ids and the request, and returns an ExportResult.
    """
    policy = RetryPolicy(signal, 4 << 20, hold_seconds, Random(seed), **policy_options)
    simulation = Simulation()
    sequence_numbers = count()
    queue = deque()
    response_heap = []
    now = 0.0
    next_item_id = 0
    for arrival_time, item_count in batches:
        queue.append(Batch(None, item_count, item_count * ITEM_BYTES, id=next_item_id, enqueue_time=arrival_time))
        next_item_id += item_count
    while now <= end_time:
        if policy.can_add_request and queue and queue[0].enqueue_time <= now:
            merged_batches = [queue.popleft()]
            while queue and queue[0].enqueue_time <= now and sum(batch.item_count for batch in merged_batches) < 512:
                merged_batches.append(queue.popleft())
            policy.add_request(ExportRequest.from_batches(merged_batches))
        if request := policy.take_request(now):
            item_ids = [batch.id + index for batch, start, stop in request.slices for index in range(start, stop)]
            request.size = request.truncation_limit or request.size
            simulation.requests.append(SentRequest(now, item_ids))
            latency = get_latency(item_ids) if get_latency else 0.004
            result = choose_response(now, item_ids, request)
            response = PendingResponse(now + latency, next(sequence_numbers), request, item_ids, result)
            heapq.heappush(response_heap, response)
            continue
        next_arrival_time = queue[0].enqueue_time if queue and policy.can_add_request else None
        next_response_time = response_heap[0].due_time if response_heap else None
        event_times = [
            event_time
            for event_time in (policy.get_next_send_time(), next_arrival_time, next_response_time)
            if event_time is not None
        ]
        if not event_times:
            break
        now = max(now, min(event_times))
        if response_heap and response_heap[0].due_time <= now:
            _, _, request, item_ids, result = heapq.heappop(response_heap)
            assert not set(item_ids) & (simulation.delivered.keys() | simulation.dropped.keys())
            drop_reason = policy.handle_result(request, result, now, has_queue_pressure=has_queue_pressure)
            if drop_reason:
                simulation.dropped |= dict.fromkeys(item_ids, Drop(now, drop_reason))
            elif result is OK:
                simulation.delivered |= dict.fromkeys(item_ids, now)
                if request.truncation_limit:
                    simulation.truncated.update(item_ids)
    return simulation


def generate_arrivals(batches_per_second, duration_seconds, item_count=1, start_time=0):
    batch_count = int(batches_per_second * duration_seconds)
    return [(start_time + index / batches_per_second, item_count) for index in range(batch_count)]


def fail_between(start_time, end_time, result):
    return lambda now, *_: result if start_time <= now < end_time else OK


def fail_on_items(failing_ids, result):
    return lambda _, item_ids, __: result if set(failing_ids) & set(item_ids) else OK


@pytest.mark.parametrize("result", [*NON_RETRYABLE_RESULTS, UNAVAILABLE], ids=lambda result: result.message[:20])
@pytest.mark.parametrize("duration_seconds", [5, 600])
def test_a_transient_fault_loses_no_data_and_limits_the_request_rate(result, duration_seconds):
    simulation = simulate_export(fail_between(1, 1 + duration_seconds, result), generate_arrivals(10, 8, item_count=20))
    assert (len(simulation.delivered), simulation.truncated) == (1600, set())
    assert max(simulation.delivered.values()) < max(1 + duration_seconds, 8) + 4
    during_fault = Simulation(
        [request for request in simulation.requests if 1 <= request.send_time < 1 + duration_seconds]
    )
    assert during_fault.get_peak_request_rate() <= 12
    assert len(during_fault.requests) <= 20 + 2.5 * duration_seconds


@pytest.mark.parametrize("result", [*NON_RETRYABLE_RESULTS, UNAVAILABLE], ids=lambda result: result.message[:20])
def test_a_batch_is_not_split_during_a_short_fault(result):
    simulation = simulate_export(fail_between(0, 9, result), [(0, 200)])
    assert {len(item_ids) for _, item_ids in simulation.requests} == {200}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("result", "failure_rate"), [(UNAVAILABLE, 0.9), (UNAVAILABLE, 0.5), (SERVER_ERROR, 0.9), (SERVER_ERROR, 0.3)]
)
def test_random_failures_lose_no_data_under_queue_pressure(result, failure_rate, seed):
    generator = Random(seed)
    simulation = simulate_export(
        lambda *_: result if generator.random() < failure_rate else OK,
        generate_arrivals(2, 150),
        has_queue_pressure=True,
        seed=seed,
    )
    assert (len(simulation.delivered), simulation.truncated) == (300, set())
    assert simulation.get_peak_request_rate() <= 20


@pytest.mark.parametrize("burst_bytes", [30_000, 2_000_000])
def test_a_byte_rate_limit_causes_no_truncation(burst_bytes):
    bucket = {"tokens": 0, "time": 0}

    def choose_response(now, _, request):
        bucket.update(tokens=min(bucket["tokens"] + (now - bucket["time"]) * 30_000, burst_bytes), time=now)
        if request.size > bucket["tokens"]:
            return RATE_LIMITED
        bucket["tokens"] -= request.size
        return OK

    simulation = simulate_export(choose_response, generate_arrivals(10, 5, item_count=20), has_queue_pressure=True)
    assert (len(simulation.delivered), simulation.truncated) == (1000, set())
    assert simulation.get_peak_request_rate() <= 20


def test_retry_after_delays_every_request():
    simulation = simulate_export(fail_between(0, 1, parse_http_failure(429, b"", 30)), generate_arrivals(1, 10))
    assert [send_time for send_time, _ in simulation.requests if 0 < send_time < 30] == []
    assert len(simulation.delivered) == 10


def test_retryable_failures_are_retried_without_a_time_limit():
    assert len(simulate_export(fail_between(0, 2000, UNAVAILABLE), [(0, 5)], hold_seconds=0).delivered) == 5


@pytest.mark.parametrize("result", NON_RETRYABLE_RESULTS, ids=lambda result: result.message[:20])
def test_refused_data_is_retained_for_hold_seconds_after_it_is_queued(result):
    arrival_times = [0, 0.5, 20, 100]
    simulation = simulate_export(lambda *_: result, [(time, 600) for time in arrival_times], hold_seconds=60)
    assert simulation.count_drop_reasons() == {"backend_refused": 2400}
    assert all(60 <= simulation.dropped[600 * index].time - time < 66 for index, time in enumerate(arrival_times))


def test_time_queued_behind_a_refused_request_counts_towards_hold_seconds():
    simulation = simulate_export(lambda *_: UNAUTHORIZED, [(0, 600)] * 300, hold_seconds=60)
    assert max(time for time, _ in simulation.dropped.values()) < 120


@pytest.mark.parametrize("result", NON_RETRYABLE_RESULTS)
def test_refused_data_is_retained_without_a_time_limit_by_default(result):
    default_hold_seconds = serve.make_context("serve", []).params["hold_for"]
    simulation = simulate_export(
        fail_between(0, 7200, result),
        [(0, 600), (3000, 5)],
        hold_seconds=default_hold_seconds,
        end_time=7300,
        has_queue_pressure=True,
    )
    assert (len(simulation.delivered), simulation.dropped) == (605, {})


def test_a_failing_item_is_not_retried_forever_by_default():
    simulation = simulate_export(
        fail_on_items([3], SERVER_ERROR), [(0, 8), *generate_arrivals(5, 1000)], hold_seconds=None
    )
    assert (list(simulation.dropped), simulation.count_drop_reasons()) == ([3], {"rejected": 1})


def test_time_queued_during_an_outage_does_not_count_towards_hold_seconds():
    simulation = simulate_export(
        lambda now, *_: UNAVAILABLE if now < 500 else UNAUTHORIZED if now < 550 else OK, [(0, 600)] * 9, hold_seconds=60
    )
    assert len(simulation.delivered) == 5400


@pytest.mark.parametrize("result", NON_RETRYABLE_RESULTS, ids=lambda result: result.message[:20])
def test_with_zero_hold_seconds_a_non_retryable_error_drops_the_batch_as_otlp_specifies(result):
    simulation = simulate_export(lambda *_: result, [(0, 200)], hold_seconds=0)
    assert (len(simulation.requests), simulation.count_drop_reasons()) == (1, {"backend_refused": 200})


@pytest.mark.parametrize("signal", [Signal.LOGS, Signal.METRICS])
def test_an_unsupported_signal_is_dropped_immediately(signal):
    assert simulate_export(lambda *_: NOT_FOUND, [(0, 5)], signal=signal).dropped[0] == (0.004, "backend_refused")
    assert len(simulate_export(fail_between(1, 60, NOT_FOUND), [(0, 5), (2, 5)], signal=signal).delivered) == 10
    assert len(simulate_export(fail_between(0, 60, UNAUTHORIZED), [(0, 5)], signal=signal).delivered) == 5
    assert (
        len(simulate_export(fail_between(0, 60, NOT_FOUND), [(0, 5)], signal=signal, has_backlog=True).delivered) == 5
    )
    assert simulate_export(lambda *_: NOT_FOUND, generate_arrivals(80, 5), signal=signal).get_peak_request_rate() <= 5


FAILING_ITEM_SETS = {
    "one": [100],
    "ends": [0, 255],
    "many": range(0, 256, 5),
    "most": range(200),
    "all but one": range(1, 256),
}


@pytest.mark.parametrize("failing_ids", FAILING_ITEM_SETS.values(), ids=FAILING_ITEM_SETS)
@pytest.mark.parametrize(
    "result", [BAD_REQUEST, SERVER_ERROR, UNAUTHORIZED, UNAVAILABLE], ids=lambda result: result.message
)
@pytest.mark.parametrize(
    "other_batches", [[], generate_arrivals(5, 400, start_time=0.5)], ids=["alone", "with traffic"]
)
def test_an_item_that_always_fails_neither_drops_nor_delays_other_items(failing_ids, result, other_batches):
    simulation = simulate_export(fail_on_items(failing_ids, result), [(0, 256), *other_batches], end_time=1500)
    assert simulation.delivered.keys() == set(range(256 + len(other_batches))) - set(failing_ids)
    assert all(simulation.delivered[256 + index] - time < 3 for index, (time, _) in enumerate(other_batches))
    if result is not UNAVAILABLE and (other_batches or len(failing_ids) < 255):
        assert simulation.dropped.keys() == set(failing_ids)


@pytest.mark.parametrize(("has_queue_pressure", "min_drop_time", "max_drop_time"), [(False, 100, 110), (True, 10, 40)])
def test_a_failing_item_is_dropped_early_only_under_queue_pressure(has_queue_pressure, min_drop_time, max_drop_time):
    simulation = simulate_export(
        fail_on_items([3], UNAVAILABLE),
        [(0, 8), *generate_arrivals(5, 200)],
        hold_seconds=100,
        has_queue_pressure=has_queue_pressure,
    )
    ((time, reason),) = simulation.dropped.values()
    assert (min_drop_time <= time < max_drop_time, reason) == (True, "rejected")


def test_hanging_requests_do_not_block_new_data():
    hanging_batches, other_batches = [(index / 10, 1) for index in range(40)], generate_arrivals(5, 60, start_time=30)
    simulation = simulate_export(
        fail_on_items(range(40), UNAVAILABLE),
        hanging_batches + other_batches,
        get_latency=lambda item_ids: 10 if min(item_ids) < 40 else 0,
    )
    assert all(simulation.delivered[40 + index] - time < 12 for index, (time, _) in enumerate(other_batches))


@pytest.mark.parametrize("result", [BAD_REQUEST, parse_http_failure(413, b"", None)], ids=["400", "413"])
@pytest.mark.parametrize(
    "batches", [[(1, 1024)], [(1, 1)], generate_arrivals(3, 5, item_count=3), [(0.9, 1), (1, 500)]], ids=repr
)
def test_data_errors_for_every_request_are_treated_as_a_backend_fault(result, batches):
    simulation = simulate_export(
        fail_between(1, 9, result), batches, get_latency=lambda item_ids: 0.5 if item_ids == [0] else 0.004
    )
    assert (len(simulation.delivered), simulation.truncated) == (sum(item_count for _, item_count in batches), set())
    assert simulation.get_peak_request_rate() <= 20


@pytest.mark.parametrize("hold_seconds", [0, HOLD_SECONDS])
@pytest.mark.parametrize("failing_ids", [range(0, 200, 3), range(200)], ids=["every third", "all"])
def test_many_rejected_items_are_isolated_quickly(failing_ids, hold_seconds):
    simulation = simulate_export(
        fail_on_items(failing_ids, BAD_REQUEST), [(0, 200)], hold_seconds=hold_seconds, end_time=5
    )
    assert (simulation.dropped.keys(), len(simulation.delivered)) == (set(failing_ids), 200 - len(failing_ids))


def test_accepted_data_confirms_a_data_error_if_empty_probes_are_refused():
    simulation = simulate_export(
        lambda _, item_ids, __: BAD_REQUEST if not item_ids or 3 in item_ids else OK, [(0, 8)], end_time=30
    )
    assert (simulation.dropped.keys(), len(simulation.delivered)) == ({3}, 7)


@pytest.mark.parametrize("result", [parse_http_failure(413, b"", None), BAD_REQUEST], ids=["413", "a parse error"])
def test_only_the_span_that_is_too_large_is_truncated(monkeypatch, result):
    monkeypatch.setitem(globals(), "ITEM_BYTES", 500_000)
    simulation = simulate_export(
        lambda _, item_ids, request: result if 2 in item_ids and request.size > 100_000 else OK, [(0, 4)]
    )
    assert (len(simulation.delivered), simulation.truncated) == (4, {2})


def test_invalid_utf8_is_repaired_before_the_request_is_split():
    simulation = simulate_export(
        lambda _, __, request: OK if request.should_repair else ExportResult(ExportOutcome.INVALID_UTF8), [(0, 50)]
    )
    assert [len(item_ids) for _, item_ids in simulation.requests] == [50, 50]


def test_repair_is_tried_even_if_the_backend_gives_no_hint():
    assert (
        simulate_export(lambda _, __, request: OK if request.should_repair else SERVER_ERROR, [(0, 1)]).delivered[0]
        < 15
    )


@pytest.mark.parametrize(
    ("result", "duration_seconds"), [(BAD_REQUEST, 1), (SERVER_ERROR, 15), (UNAVAILABLE, 15)], ids=["400", "500", "503"]
)
def test_a_valid_batch_merged_with_failing_batches_is_delivered(result, duration_seconds):
    simulation = simulate_export(fail_on_items(range(500), result), [(0, 300), (0, 200), (0, 1)], end_time=60)
    assert simulation.delivered[500] < duration_seconds
