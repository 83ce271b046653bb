"""Collects the items of tool calls, and builds the inventory's messages."""

import io
import time

from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources.files.file_reader import FileReader
from tests.support.spans import build_tool_span, encode_request

PIPELINE = PipelineConfig(collects_items=True).build(RuleSet())


def list_file_uses(content, path=None):
    state, batches = CorrelationState(), FileReader(path).read_batches(io.BufferedReader(io.BytesIO(content)))
    return [use for batch in batches for use in PIPELINE.process_batch(batch, state)[1].item_uses]


def list_names(uses, kind):
    return [item.name for use in uses for item in use.items if item.kind == kind]


def encode_command(command, user="ann@example.com", run="run-1", **fields):
    attributes = {"user.email": user, "session.id": run}
    return encode_request(build_tool_span(command, extra=attributes, start_time_unix_nano=time.time_ns(), **fields))


def build_entry(name, user="ann", kind="host", project="shop", age_days=0, calls_by_run=None):
    seen, calls_by_run = time.time() - age_days * 86400, calls_by_run or {1: 1}
    names = {"kind": kind, "name": name, "project": project, "user": user}
    counts = {"call_count": sum(calls_by_run.values()), "calls_by_run": calls_by_run}
    return names | counts | {"first_seen": seen, "last_seen": seen}
