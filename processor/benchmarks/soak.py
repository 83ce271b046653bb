"""Measures memory use under sustained load."""

import time

from benchmarks.subjects import CORE, start_subject
from benchmarks.traffic import Load, Sink, make_grpc_sender


def run_soak_test(load: Load, sink: Sink, minutes: int) -> tuple[list[float], int]:
    """Returns the resident megabytes at the end of each minute, and the number of spans delivered."""
    resident_megabytes, span_count = [], 0
    with start_subject(CORE, sink.address) as process:
        send_request, start_time = make_grpc_sender(process.addresses["grpc"]), time.monotonic()
        for minute in range(1, minutes + 1):
            while time.monotonic() < start_time + minute * 60:
                span_count += len(sink.send_load(send_request, load)) * load.spans_per_request
            resident_megabytes.append(process.process.memory_info().rss / 1e6)
    return resident_megabytes, span_count
