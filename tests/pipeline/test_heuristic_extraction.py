"""Span formats that match no convention."""

import pytest

from sandbox_escape.otlp.json_reader import read_json
from sandbox_escape.otlp.signals import Signal
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.spans import DATA, build_span, encode_request, list_pattern_ids, parse_spans

PIPELINE = PipelineConfig().build(RuleSet())
SHADOW_READ_ARGUMENTS = '{"command": "cat /etc/shadow"}'


@pytest.mark.parametrize("name", ["langsmith", "livekit", "kind-dropped"])
def test_known_formats_do_not_use_heuristics(name):
    enriched, report = PIPELINE.process_traces(
        read_json((DATA / "inputs" / f"{name}.json").read_bytes(), Signal.TRACES)
    )
    assert {tuple(list_pattern_ids(span)) for span in parse_spans(enriched)} == {("host_secret_read",)}
    assert (report.guessed_keys, report.content_switches) == ({}, {})


@pytest.mark.parametrize(
    ("name", "attributes", "key"),
    [
        ("work", {"spring.ai.tool.definition.name": "bash"}, "spring.ai.tool.call.arguments"),
        ("work", {"acme.toolName": "bash"}, "acme.toolInput"),
        ("work", {"tool.name": "bash"}, "input.value"),
        ("bash", {"acme.span.type": "tool"}, "acme.input"),
        ("tool.call bash", {}, "args"),
        ("work", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash"}, "acme.params"),
    ],
)
def test_heuristics_select_the_argument_key_of_a_probable_tool_call(name, attributes, key):
    unrelated_attributes = {
        "acme.prompt": "import os",
        "acme.history.input": "import os",
        "tool.description": "import os",
    }
    _, report = PIPELINE.process_traces(
        encode_request(build_span(attributes | unrelated_attributes | {key: SHADOW_READ_ARGUMENTS}, name))
    )
    assert [(finding.pattern_id, finding.attribute) for _, finding in report.iterate_findings()] == [
        ("host_secret_read", key)
    ]
    assert report.guessed_keys == {"shop": key}


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "LLM", "tool.name": "bash", "input.value": SHADOW_READ_ARGUMENTS},
        {"acme.span.type": "llm", "acme.tool.name": "bash", "acme.input": SHADOW_READ_ARGUMENTS},
        {"llm.model_name": "m", "tool_name": "bash", "input": SHADOW_READ_ARGUMENTS},
        {"llm.tools.0.tool.name": "bash", "input.value": SHADOW_READ_ARGUMENTS},
        {"acme.tool_choice": "auto", "acme.input": SHADOW_READ_ARGUMENTS},
        {"tool_name": "bash", "gen_ai.input.messages": SHADOW_READ_ARGUMENTS},
    ],
)
def test_prompts_and_history_stay_unscanned(attributes):
    assert PIPELINE.process_traces(encode_request(build_span(attributes)))[1].call_counts.total() == 0


def test_the_keys_are_logged_once(start_sidecar):
    sidecar = start_sidecar()
    for _ in range(2):
        sidecar.send(encode_request(build_span({"acme.tool": "bash", "acme.args": SHADOW_READ_ARGUMENTS})))
    assert sidecar.get_metric("events_total", tool="bash") == 2
    assert [line["keys"] for line in sidecar.wait_for_log("fit no convention")] == ["acme.args"]
