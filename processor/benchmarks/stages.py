"""Measures CPU time per pipeline stage. Each pipeline adds one stage to the previous, so no profiler is needed."""

import time
from collections.abc import Sequence

from sandbox_escape import Profile
from sandbox_escape.detector import Detector
from sandbox_escape.model.scan import CallScan
from sandbox_escape.pipeline import Pipeline
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet

_EMPTY_SCAN = CallScan()


class _NoOpDetector(Detector):
    def scan(self, *_: object, **__: object) -> CallScan:
        return _EMPTY_SCAN


def measure_stage_times(requests: Sequence[bytes], span_count: int) -> dict[str, float]:
    """Returns the microseconds per span that each stage adds, using the fastest of seven iterations."""
    pipelines = {
        "Read the tool calls and correlate them": Pipeline(_NoOpDetector([])),
        "Look for triggers, and judge what they find": PipelineConfig(Profile.CORE).build(RuleSet()),
        "With extended: read every call, more patterns, and de-obfuscation": PipelineConfig(Profile.EXTENDED).build(
            RuleSet()
        ),
    }
    iterations = [[measure_cpu_seconds(pipeline, requests) for pipeline in pipelines.values()] for _ in range(7)]
    totals = [min(times) / span_count * 1e6 for times in zip(*iterations, strict=True)]
    return {
        name: total - previous_total
        for name, total, previous_total in zip(pipelines, totals, [0, *totals], strict=False)
    }


def measure_cpu_seconds(pipeline: Pipeline, requests: Sequence[bytes]) -> float:
    start_time = time.process_time()
    for request in requests:
        pipeline.process_traces(request)
    return time.process_time() - start_time
