"""Measures CPU differences below the machine's noise: the subjects run concurrently and get the load in alternation."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from benchmarks.subjects import Subject, start_subject
from benchmarks.traffic import Load, Sink, make_sender

_CHUNK_COUNT = 100
_FLUSH_DELAY_SECONDS = 1  # A console stores findings after the request has been acknowledged.

Contender = tuple[Subject, Load]  # The loads of one measurement have the same spans.


class Samples(NamedTuple):
    """One value for each round."""

    cpu_us: Sequence[float]
    peak_mb: Sequence[float]


def measure_interleaved(contenders: Sequence[Contender], warmup: Load, sink: Sink, round_count: int) -> list[Samples]:
    """The order of the contenders rotates every round."""
    rounds = []
    for round_index in range(round_count):
        offset = round_index % len(contenders)
        results = _measure_round([*contenders[offset:], *contenders[:offset]], warmup, sink)
        rounds.append(results[-offset:] + results[:-offset])
    return [Samples(*zip(*results, strict=True)) for results in zip(*rounds, strict=True)]


def compute_ratios(samples: Sequence[float], baseline_samples: Sequence[float]) -> list[float]:
    """Returns one ratio per round, since the two samples of a round were taken under the same machine load."""
    return [sample / baseline for sample, baseline in zip(samples, baseline_samples, strict=True)]


def _measure_round(contenders: Sequence[Contender], warmup: Load, sink: Sink) -> list[tuple[float, float]]:
    """Returns each contender's microseconds per span and peak megabytes."""
    with ExitStack() as exit_stack:
        processes = [exit_stack.enter_context(start_subject(subject, sink.address)) for subject, _ in contenders]

        def send_and_read_cpu(loads: Sequence[Load]) -> list[float]:
            senders = [make_sender(process.addresses, load) for process, load in zip(processes, loads, strict=True)]
            chunk_size = len(loads[0].requests) // _CHUNK_COUNT + 1
            for start in range(0, len(loads[0].requests), chunk_size):
                for send_request, load in zip(senders, loads, strict=True):
                    sink.send_load(send_request, replace(load, requests=load.requests[start : start + chunk_size]))
            time.sleep(_FLUSH_DELAY_SECONDS)
            return [process.read_cpu_seconds() for process in processes]

        cpu_before = send_and_read_cpu([warmup] * len(contenders))
        cpu_after = send_and_read_cpu([load for _, load in contenders])
        span_count = len(contenders[0][1].requests) * contenders[0][1].spans_per_request
        return [
            ((end_seconds - start_seconds) / span_count * 1e6, process.read_peak_megabytes())
            for process, start_seconds, end_seconds in zip(processes, cpu_before, cpu_after, strict=True)
        ]
