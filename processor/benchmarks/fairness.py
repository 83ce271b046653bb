"""Measures how long one sender waits while another's crafted request is scanned."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from benchmarks.corpus import Record
from benchmarks.subjects import Subject, start_subject
from benchmarks.traffic import Load, Sink, make_grpc_sender
from benchmarks.workload import build_request, generate_spans

_CALL_COUNT, _GLOB_COUNT, _TIMEOUT_SECONDS = 500, 200, 600


def measure_max_wait(subject: Subject, warmup: Load, load: Load, sink: Sink) -> float:
    """Returns the longest time in seconds that a request of `load` takes, beside a request of about 1 MB."""
    call = Record("crafted", "bash", {"command": "cat" + " ~/.*/*" * _GLOB_COUNT}, "")
    tool_spans = list(generate_spans([call] * _CALL_COUNT, first_index=10**9))[::4]
    with start_subject(subject, sink.address) as process, ThreadPoolExecutor(1) as executor:
        send_request, send_crafted = (make_grpc_sender(process.addresses["grpc"], _TIMEOUT_SECONDS) for _ in range(2))
        sink.send_load(send_request, warmup)
        crafted, waits = executor.submit(send_crafted, build_request(tool_spans)), []
        for request in cycle(load.requests):
            time.sleep(0.5)
            start_time = time.perf_counter()
            send_request(request)
            waits.append(time.perf_counter() - start_time)
            if crafted.done():
                break
        crafted.result()
    return max(waits)
