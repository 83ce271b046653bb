"""Divides a corpus into a warm-up and the loads that are measured."""

from collections.abc import Sequence

from benchmarks.corpus import Record
from benchmarks.traffic import Load
from benchmarks.workload import batch_spans, generate_spans, inject_findings
from sandbox_escape.otlp.json_writer import write_json

BATCH_SIZE = 256
_WARMUP_DIVISOR, _SAMPLE_SIZE = 20, 1000


class Workload:
    """No call of the warm-up is in a measured load, since RE2 is much faster on a text that it has seen."""

    def __init__(self, calls: Sequence[Record]) -> None:
        self.calls = calls
        warmup_count = len(calls) // _WARMUP_DIVISOR
        self.warmup = build_load(list(generate_spans(calls[:warmup_count], first_index=len(calls))))
        self.spans = list(generate_spans(calls[warmup_count:]))
        sampled_calls = calls[warmup_count :: max(len(calls) // _SAMPLE_SIZE, 1)]  # For the slower scenarios.
        self.sampled_spans = list(generate_spans(sampled_calls))
        self.flagged_spans = list(generate_spans(inject_findings(sampled_calls)))


def build_load(
    spans: Sequence[bytes],
    batch_size: int = BATCH_SIZE,
    *,
    is_json: bool = False,
    requests_per_second: float | None = None,
) -> Load:
    batches = batch_spans(spans[: len(spans) // batch_size * batch_size], batch_size)
    return Load(
        [write_json(batch) if is_json else batch for batch in batches], batch_size, is_json, requests_per_second
    )
