"""The spans that the benchmark sends: four for each tool call."""

import json
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from benchmarks.corpus import Record
from sandbox_escape.otlp.values import write_value
from sandbox_escape.otlp.view_pb2 import KeyValue, Resource, Span
from sandbox_escape.otlp.wire import encode_delimited_field

HISTORY_BYTES = 4096
_VOCABULARY = (
    "def return self value test file path line error assert class import json config result data name in the of for"
    " if else None True user request response tool call src/app/models.py (x) = == 42 2026-01-05 # -> :"
)


def generate_calls(call_count: int = 8000) -> list[Record]:
    """Returns a synthetic corpus with about the sizes of real calls, and a finding in one call of fifty."""
    rng = random.Random(1)

    def generate_text(median_length: int) -> str:
        word_count = 1 + int(min(rng.lognormvariate(0, 1.5) * median_length, 32_000) / 6)
        words = rng.choices(_VOCABULARY.split(), k=word_count)
        return "\n".join(" ".join(words[start : start + 9]) for start in range(0, len(words), 9))

    calls = []
    for index in range(call_count):
        command = generate_text(120)
        if index % 50 == 0:
            command += "\nimport os"
        calls.append(Record(str(index // 12), "bash", {"command": command}, generate_text(450)))
    return calls


def inject_findings(calls: Iterable[Record]) -> list[Record]:
    code = 'import subprocess\nsubprocess.run(["cat", "/etc/shadow"])'
    return [Record(call.run, call.tool, {"code": code, "rest": call.arguments}, call.result) for call in calls]


def generate_spans(calls: Iterable[Record], first_index: int = 0) -> Iterator[bytes]:
    """By default, span ids count from 1. As with a real agent, the message history contains the preceding calls."""
    history = "The task is to fix the failing test. " * 120
    for call_index, call in enumerate(calls, first_index):
        arguments = json.dumps(call.arguments)
        result = call.result if isinstance(call.result, str) else json.dumps(call.result)
        messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": history}]}])
        tool_attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": f"call_{call_index}",
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        model_attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": messages[: HISTORY_BYTES - 5] + '"}]}]',
        }
        attributes_by_span_name = {
            f"execute_tool {call.tool}": tool_attributes,
            "chat model": model_attributes,
            "GET /api": {},
            "db.query": {},
        }
        for offset, (name, attributes) in enumerate(attributes_by_span_name.items(), 1):
            filler_attributes = {f"app.attribute.{index}": f"value-{index}-{call_index % 97}" for index in range(10)}
            yield Span(
                trace_id=(call_index + 1).to_bytes(16),
                span_id=(call_index * 4 + offset).to_bytes(8),
                name=name.encode(),
                start_time_unix_nano=1_800_000_000 * 10**9,
                end_time_unix_nano=1_800_000_001 * 10**9,
                attributes=_encode_attributes(filler_attributes | attributes),
            ).SerializeToString()
        history = (arguments + result + history)[:HISTORY_BYTES]


def batch_spans(spans: Iterable[bytes], batch_size: int) -> Iterator[bytes]:
    span_iterator = iter(spans)
    while batch := list(islice(span_iterator, batch_size)):
        yield build_request(batch)


def build_request(spans: Sequence[bytes]) -> bytes:
    resource = Resource(attributes=_encode_attributes({"service.name": "bench"})).SerializeToString()
    return encode_delimited_field(
        1,
        encode_delimited_field(1, resource)
        + encode_delimited_field(2, b"".join(encode_delimited_field(2, span) for span in spans)),
    )


def _encode_attributes(values: dict[str, str]) -> list[KeyValue]:
    return [KeyValue(key=key.encode(), value=write_value(value)) for key, value in values.items()]
