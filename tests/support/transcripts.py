"""Writes a Claude Code transcript from calls and prompts, and scans it."""

import io
import json
from datetime import UTC, datetime, timedelta

from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from sandbox_escape.sources.files.file_reader import FileReader

PIPELINE = PipelineConfig().build(RuleSet())
START = datetime(2026, 1, 1, tzinfo=UTC)


def format_transcript(steps, cwd="/home/ada/shop"):
    """Each step is a call from `tests.support.runs.build_bash_call`, or the content of a user message."""
    messages = []
    for index, step in enumerate(steps):
        if not isinstance(step, dict):
            messages.append(("user", step))
            continue
        call_id = f"call-{index}"
        result = {"content": step.get("result") or "", "is_error": step.get("error", False)}
        messages += [
            ("assistant", [{"type": "tool_use", "id": call_id, "name": step["tool"], "input": step["arguments"]}]),
            ("user", [{"type": "tool_result", "tool_use_id": call_id} | result]),
        ]
    lines = (
        {"type": role, "sessionId": "run", "cwd": cwd, "message": {"role": role, "content": content}}
        | {"timestamp": (START + timedelta(seconds=index)).isoformat()}
        for index, (role, content) in enumerate(messages)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def list_findings(steps, cwd="/home/ada/shop"):
    transcript = io.BufferedReader(io.BytesIO(format_transcript(steps, cwd).encode()))
    state = CorrelationState()
    reports = [PIPELINE.process_batch(batch, state)[1] for batch in FileReader().read_batches(transcript)]
    return [finding for report in reports for _, finding in report.iterate_findings()]


def encode_json_lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents).encode()


def load_documents(path):
    text = path.read_text()
    documents = list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)
    return documents if isinstance(documents, list) else [documents]
