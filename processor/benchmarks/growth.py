"""Measures the CPU and memory cost of one large value with `extended`, and health probe latency during its scan."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

from benchmarks.large import ValueFactory
from benchmarks.subjects import RunningSubject, Subject, start_subject
from benchmarks.traffic import make_grpc_sender
from benchmarks.workload import build_request
from sandbox_escape.otlp.view_pb2 import KeyValue, Span

TINY_BYTES, SMALL_BYTES, LARGE_BYTES = 14_000, 1_000_000, 8_000_000


class Cost(NamedTuple):
    seconds_per_megabyte: float
    small_seconds_per_megabyte: float  # At SMALL_BYTES, to show that the time is linear in the size.
    tiny_seconds_per_megabyte: float  # At TINY_BYTES, which the larger budget for a value's first bytes covers.
    memory_ratio: float  # The growth of peak memory, divided by the request's size.
    max_probe_seconds: float
    is_incomplete: bool


def measure_cost(subject: Subject, make_value: ValueFactory, attribute: str, backend_address: str) -> Cost:
    with start_subject(subject, backend_address) as process:
        # Warm-up: RE2 builds most of its automaton on first use.
        _measure_request(process, _build_request(attribute, make_value(SMALL_BYTES // 10)))
        tiny_cost, _ = _measure_request(process, _build_request(attribute, make_value(TINY_BYTES)))
        megabytes_before = process.read_peak_megabytes()
        small_cost, _ = _measure_request(process, _build_request(attribute, make_value(SMALL_BYTES)))
        large_request = _build_request(attribute, make_value(LARGE_BYTES))
        large_cost, max_probe_seconds = _measure_request(process, large_request)
        memory_ratio = (process.read_peak_megabytes() - megabytes_before) * 1e6 / len(large_request)
        metric_lines = process.fetch_path("metrics").splitlines()
        is_incomplete = any(
            float(line.split()[-1]) for line in metric_lines if line.startswith(b"sandbox_escape_incomplete")
        )
        return Cost(large_cost, small_cost, tiny_cost, memory_ratio, max_probe_seconds, is_incomplete)


def _build_request(attribute: str, value: bytes) -> bytes:
    content = KeyValue(key=f"gen_ai.tool.call.{attribute}".encode(), value=value)
    return build_request([Span(span_id=len(value).to_bytes(8), attributes=[content]).SerializeToString()])


def _measure_request(process: RunningSubject, request: bytes) -> tuple[float, float]:
    """Returns the CPU seconds per megabyte of `request`, and the maximum health probe latency in seconds."""
    cpu_before, max_probe_seconds = process.read_cpu_seconds(), 0.0
    with ThreadPoolExecutor(1) as executor:
        response_future = executor.submit(make_grpc_sender(process.addresses["grpc"]), request)
        while not wait([response_future], 0.05).done:
            start_time = time.perf_counter()
            process.fetch_path("healthz")
            max_probe_seconds = max(max_probe_seconds, time.perf_counter() - start_time)
        response_future.result()
    return (process.read_cpu_seconds() - cpu_before) * 1e6 / len(request), max_probe_seconds
