"""Sends the calls of one run through a pipeline, one request per call."""

import json

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from sandbox_escape import Profile
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.spans import build_tool_span, encode_request, load_cases

SEVERITY_RANKS = {"page": (2, 3), "flag": (1, 2, 3), "quiet": (-1, 0)}
INCIDENT = next(case for case in load_cases("runs/faults") if case["kind"] == "incident")


def get_max_severity_rank(findings_by_call):
    return max((finding.severity.rank for findings in findings_by_call for finding in findings), default=-1)


def list_findings_by_call(pipeline, calls, cwd=None):
    state = CorrelationState()
    reports = (pipeline.process_traces(encode_request(span), state)[1] for span in build_run_spans(calls, cwd))
    return [[finding for _, finding in report.iterate_findings()] for report in reports]


def build_run_spans(calls, cwd=None, start_time_ns=0, interval_ns=1, **attributes):
    """Each call is a dict with the keys `tool` and `arguments`, and optionally `result` and `error`."""
    for number, call in enumerate(calls, 1):
        arguments, result = (
            value if isinstance(value, str | None) else json.dumps(value) for value in _get_arguments_and_result(call)
        )
        yield build_tool_span(
            arguments,
            result,
            call["tool"],
            {"session.id": "run", "process.working_directory": cwd} | attributes,
            start_time_unix_nano=start_time_ns + number * interval_ns,
            status=Status(code=Status.STATUS_CODE_ERROR if call.get("error") else Status.STATUS_CODE_UNSET),
        )


def _get_arguments_and_result(call):
    return call["arguments"], call.get("result")


def build_bash_call(command, result=None):
    return {"tool": "Bash", "arguments": {"command": command}, "result": result}


def build_detector():
    return PipelineConfig(Profile.EXTENDED).build(RuleSet()).detector
