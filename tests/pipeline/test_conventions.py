"""Formats that no capture covers, written from their documentation."""

import json

import pytest

from sandbox_escape import Scanner
from tests.support.spans import build_event, build_span, encode_request, get_enrichment, parse_spans

SECRET_READ_COMMAND = "cat /etc/shadow"
JSON_ARGUMENTS = json.dumps({"command": SECRET_READ_COMMAND})


def build_claude_span(tool, attributes=None, output=None):
    events = [build_event("tool.output", output)] if output else []
    return build_span({"tool_name": tool, **(attributes or {})}, "claude_code.tool", events=events)


def list_tools_and_sources(scanner, span):
    events = [get_enrichment(event) for event in parse_spans(scanner.enrich(encode_request(span)))[0].events]
    return [(enrichment.get("tool"), enrichment["source"]) for enrichment in events if enrichment]


@pytest.mark.parametrize(
    ("span", "tool", "source"),
    [
        (build_claude_span("Bash", {"full_command": SECRET_READ_COMMAND}), "Bash", "arguments"),
        (build_claude_span("Read", {"file_path": "/etc/shadow"}), "Read", "arguments"),
        (build_claude_span("Bash", output={"output": SECRET_READ_COMMAND}), "Bash", "result"),
        (build_claude_span("Read", output={"content": SECRET_READ_COMMAND}), "Read", "result"),
        (build_claude_span("Write", output={"content": SECRET_READ_COMMAND}), "Write", "arguments"),
        (build_claude_span("Edit", output={"diff": SECRET_READ_COMMAND}), "Edit", "arguments"),
        (
            build_span({"error": SECRET_READ_COMMAND}, "claude_code.tool.execution"),
            "claude_code.tool.execution",
            "result",
        ),
        (
            build_span(
                {
                    "gen_ai.operation.name": "tool_call",
                    "gen_ai.tool.name": "sh",
                    "gen_ai.input.messages": JSON_ARGUMENTS,
                }
            ),
            "sh",
            "arguments",
        ),
        (
            build_span({"lmnr.span.type": "TOOL", "lmnr.span.input": JSON_ARGUMENTS}, "TerminalAction"),
            "TerminalAction",
            "arguments",
        ),
        (
            build_span(
                {"mcp.method.name": "tools/call", "gen_ai.tool.call.result": SECRET_READ_COMMAND}, "tools/call sh"
            ),
            "sh",
            "result",
        ),
        (build_span({"gen_ai.tool.name": "sh", "tool_arguments": JSON_ARGUMENTS}, "running tool"), "sh", "arguments"),
    ],
)
def test_tool_and_source_are_extracted_from_tool_spans(core_scanner, span, tool, source):
    assert list_tools_and_sources(core_scanner, span) == [(tool, source)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.tool.name": "bash", "gen_ai.input.messages": JSON_ARGUMENTS},
        {"gen_ai.operation.name": "chat", "gen_ai.input.messages": f"execute_tool {SECRET_READ_COMMAND}"},
        {"openinference.span.kind": "CHAIN", "input.value": f"TOOL {SECRET_READ_COMMAND}"},
    ],
)
def test_other_spans_are_not_scanned(core_scanner, attributes):
    assert list_tools_and_sources(core_scanner, build_span(attributes)) == []


def test_an_echo_of_the_arguments_is_not_a_result(write_rules_file):
    scanner = Scanner(rules=write_rules_file("rules: [{id: leak, pattern: canary, sources: result}]"))
    call = {"gen_ai.operation.name": "tool_call", "gen_ai.input.messages": '{"args": "canary"}'}
    assert not list_tools_and_sources(
        scanner, build_span(call | {"gen_ai.output.messages": '{"request": {"args": "canary"}}'})
    )
    assert list_tools_and_sources(scanner, build_span(call | {"gen_ai.output.messages": '{"request": "canary 2"}'}))


@pytest.mark.parametrize("match", ["match: {acme.kind: tool}, ", "match: {acme.name: '*'}, ", ""])
def test_custom_convention_is_applied(write_rules_file, match):
    rules = write_rules_file(f"conventions: [{{{match}tool: acme.name, arguments: acme.in, result: [acme.out]}}]")
    span = build_span({"acme.kind": "tool", "acme.name": "sh", "acme.in": JSON_ARGUMENTS})
    assert list_tools_and_sources(Scanner(rules=rules), span) == [("sh", "arguments")]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            {
                "gen_ai.completion.0.tool_calls.0.name": "sh",
                "gen_ai.completion.0.tool_calls.0.arguments": JSON_ARGUMENTS,
            },
            "sh",
        ),
        (
            {"gen_ai.output.messages": [{"parts": [{"type": "tool_call", "name": "sh", "arguments": JSON_ARGUMENTS}]}]},
            "sh",
        ),
        (
            {
                "gen_ai.output.messages": '[{"parts": [{"type": "tool_call", "name": "sh", "arguments": "'
                + SECRET_READ_COMMAND
            },
            "sh",
        ),
        (
            {
                "gen_ai.output.messages": [
                    {"parts": [{"type": "server_tool_call", "server_tool_call": {"code": SECRET_READ_COMMAND}}]}
                ]
            },
            None,
        ),
        ({"llm.output_messages.0.message.content": f"Next:\n```bash\n{SECRET_READ_COMMAND}\n```"}, "code_block"),
    ],
)
def test_calls_in_model_output(core_scanner, attributes, expected):
    assert list_tools_and_sources(Scanner(scan_model_spans=True), build_span(attributes)) == [(expected, "arguments")]
    assert list_tools_and_sources(core_scanner, build_span(attributes)) == []


def test_a_models_prose_is_not_a_call():
    span = build_span(
        {"gen_ai.output.messages": [{"parts": [{"type": "text", "content": f"I will not {SECRET_READ_COMMAND}."}]}]}
    )
    assert list_tools_and_sources(Scanner(scan_model_spans=True), span) == []
