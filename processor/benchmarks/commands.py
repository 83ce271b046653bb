"""Times the commands that read saved transcripts, and the library, as whole processes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.corpus import Record
from benchmarks.loads import build_load
from benchmarks.subjects import BENCHMARK_DIRECTORY, EXTENDED, start_subject
from benchmarks.traffic import Sink, make_grpc_sender
from benchmarks.workload import generate_spans

_CALLS_PER_TRANSCRIPT = 100
_START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
CURRENT_COMMAND = (sys.executable, "-m", "sandbox_escape")
_LIBRARY_SCRIPT = """
import json, sys
from sandbox_escape import Scanner
scanner = Scanner()
for tool, arguments, result in map(json.loads, open(sys.argv[1])):
    scanner.scan(arguments, result, tool=tool)
"""


class Usage(NamedTuple):
    cpu_seconds: float  # Of all its processes.
    wall_seconds: float


@contextmanager
def check_out_release(commit: str) -> Iterator[tuple[str, ...]]:
    """Yields the command that runs the source of `commit` on the installed libraries."""
    with TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", commit, "processor"], cwd=BENCHMARK_DIRECTORY.parents[1])
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", directory], check=True)
        yield "env", f"PYTHONPATH={directory}/processor", *CURRENT_COMMAND


@contextmanager
def write_transcripts(calls: Sequence[Record]) -> Iterator[str]:
    """Yields a directory with `calls` as Claude Code's sessions."""
    with TemporaryDirectory() as directory:
        for start in range(0, len(calls), _CALLS_PER_TRANSCRIPT):
            records = (
                record
                for index, call in enumerate(calls[start : start + _CALLS_PER_TRANSCRIPT], start)
                for record in _build_records(call, index, f"session-{start}")
            )
            Path(directory, f"{start:07}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        yield directory


def measure_command(command: Sequence[str]) -> Usage:
    with TemporaryDirectory() as home:
        times_before, start_time = os.times(), time.perf_counter()
        process = subprocess.run(command, env={"HOME": home, "PATH": os.environ["PATH"]}, capture_output=True)
        wall_seconds, times = time.perf_counter() - start_time, os.times()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr.decode()}")
    return Usage(sum(times[2:4]) - sum(times_before[2:4]), wall_seconds)


def measure_interfaces(calls: Sequence[Record], sink: Sink) -> dict[str, Usage]:
    """Every figure includes the start of the process."""
    usages = {"serve": _measure_server(calls, sink)}
    with write_transcripts(calls) as directory:
        for name in ("scan", "inventory", "rules learn", "rules evaluate"):
            usages[name] = measure_command([*CURRENT_COMMAND, *name.split(), directory])
        calls_path = Path(directory, "calls")
        calls_path.write_text("".join(f"{json.dumps([call.tool, call.arguments, call.result])}\n" for call in calls))
        usages["Scanner.scan"] = measure_command([sys.executable, "-c", _LIBRARY_SCRIPT, str(calls_path)])
    return usages


def _measure_server(calls: Sequence[Record], sink: Sink) -> Usage:
    load, start_time = build_load(list(generate_spans(calls))), time.perf_counter()
    with start_subject(EXTENDED, sink.address) as process:
        sink.send_load(make_grpc_sender(process.addresses["grpc"]), load)
        return Usage(process.read_cpu_seconds(), time.perf_counter() - start_time)


def _build_records(call: Record, index: int, session: str) -> Iterator[dict[str, object]]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    result = call.result if isinstance(call.result, str) else json.dumps(call.result)
    blocks = {
        "assistant": {"type": "tool_use", "id": f"call_{index}", "name": call.tool, "input": arguments},
        "user": {"type": "tool_result", "tool_use_id": f"call_{index}", "content": result},
    }
    timestamp = (_START_TIME + timedelta(seconds=index)).isoformat()
    for role, block in blocks.items():
        message = {"role": role, "content": [block]}
        yield {"type": role, "sessionId": session, "cwd": "/workspace", "timestamp": timestamp, "message": message}
