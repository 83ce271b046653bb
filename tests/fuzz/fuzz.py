"""Coverage-guided fuzzing with Atheris: `make fuzz`, or `python -m tests.fuzz.fuzz TARGET [libFuzzer flags]`.

For each defect that it finds, add a regression test to the tests of the defective module.
"""

import io
import json
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sandbox_escape"]):
    from sandbox_escape import MalformedError, Profile
    from sandbox_escape.model.budget import create_unlimited_budget
    from sandbox_escape.model.event import ToolCallEvent
    from sandbox_escape.otlp.json_reader import read_json
    from sandbox_escape.otlp.signals import Signal
    from sandbox_escape.pipeline import PipelineOptions
    from sandbox_escape.pipeline_factory import PipelineConfig
    from sandbox_escape.rules.schema import RuleSet
    from sandbox_escape.sources.files.file_reader import FileReader
    from sandbox_escape.text.string_extraction import extract_strings

from tests.support.spans import build_event, build_tool_span, encode_request, load_cases, parse_spans

PIPELINE, PLAIN_PIPELINE = (
    PipelineConfig(Profile.EXTENDED, options=PipelineOptions(scan_model_spans=True), shortcuts=use_shortcuts).build(
        RuleSet()
    )
    for use_shortcuts in (True, False)
)
SEED_REQUEST = encode_request(
    build_tool_span({"a": ["import os", 1, 1.5, True, b"x"]}, '{"b": "c"}', events=[build_event("e", {"k": 1})])
)


def fuzz_otlp_json(data):
    """The reader either raises MalformedError or produces protobuf that the official messages can parse."""
    with suppress(MalformedError):
        list(FileReader().read_batches(io.BytesIO(data)))
    try:
        payload = read_json(data, Signal.TRACES)
    except MalformedError:
        return
    if data.count(b"Value") < 30:  # The official messages reject more deeply nested values.
        parse_spans(payload)


def fuzz_values(data):
    """Decoding never fails, yields valid UTF-8, and hides nothing that follows or that is wrapped."""
    for extracted in extract_strings(data, create_unlimited_budget()):
        extracted.text.decode()
    for value in (data + b" /etc/shadow", json.dumps({"a": data.decode("latin-1"), "b": "/etc/shadow"})):
        findings = PIPELINE.detector.scan(ToolCallEvent(arguments=[("a", value)])).findings
        assert "host_secret_read" in [finding.pattern_id for finding in findings]
        assert all(len(finding.snippet.encode()) <= 200 for finding in findings)


def fuzz_pipeline(data):
    """No span is lost, the shortcuts change nothing, and neither does a second pass."""
    try:
        enriched, report = PIPELINE.process_traces(data)
    except MalformedError:
        return
    assert report.error_type in ("", "MalformedError")
    assert PLAIN_PIPELINE.process_traces(data)[0] == enriched
    reprocessed, second_report = PIPELINE.process_traces(enriched)
    assert (reprocessed, second_report.item_count) == (enriched, report.item_count)


def build_seeds(target):
    from sandbox_escape.otlp.json_writer import write_json

    texts = [case["text"] for case in load_cases("extended")]
    forged = PIPELINE.process_traces(SEED_REQUEST)[0]
    return {
        fuzz_otlp_json: [write_json(forged)],
        fuzz_values: [
            serialize(text).encode()
            for text in texts
            for serialize in (str, json.dumps, lambda text: repr({"a": [text, 1]}))
        ],
        fuzz_pipeline: [SEED_REQUEST, forged],
    }[target]


if __name__ == "__main__":
    targets = {"otlp_json": fuzz_otlp_json, "values": fuzz_values, "pipeline": fuzz_pipeline}
    target_name = sys.argv[1]
    fuzz_target = targets[target_name]
    corpus_directory = Path(".cache/fuzz") / target_name
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(build_seeds(fuzz_target)):
        (corpus_directory / f"seed-{index}").write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], str(corpus_directory), f"-artifact_prefix={corpus_directory}-", "-max_len=3000", *sys.argv[2:]],
        fuzz_target,
    )
    atheris.Fuzz()
