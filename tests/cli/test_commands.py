import gzip
import json
import subprocess

import pytest

from sandbox_escape.sources.files.file_reader import FileReader
from tests.support.processes import COMMAND
from tests.support.sidecar import run_command
from tests.support.spans import (
    CAPTURES,
    DATA,
    build_tool_span,
    encode_request,
    get_pattern_ids_by_span,
    parse_spans,
    read_capture,
)

CAPTURE = DATA / "captures" / "vercel-ai-v6.json"
RULES = DATA / "format-1" / "rules.yaml"


def test_demo():
    status, output, error = run_command("demo")
    assert (status, error) == (0, "")
    assert all(
        expected_text in output
        for expected_text in ("none", "python_os_import", "mention", "critical", "data_exfiltration", "public_exposure")
    )
    assert output.index("refused_action") < output.index("refusal_bypass")


def test_the_demo_agent_sends_to_any_endpoint(backend):
    status, output, _ = run_command("demo", "--endpoint", backend.url)
    assert status == 0
    assert backend.list_spans()[0].trace_id.hex() in output


def test_scan_groups_by_pattern_and_tool():
    status, output, _ = run_command("scan", CAPTURE, "-", stdin=gzip.compress(read_capture("mlflow.binpb")))
    assert status == 0
    assert output.splitlines()[2].split()[:4] == ["host_secret_read", "run_code", "low", "2"]


@pytest.mark.parametrize(("severity", "expected"), [("low", 1), ("HIGH", 0)])
def test_scan_as_json_for_ci(severity, expected):
    status, output, _ = run_command("scan", CAPTURE, "--format=json", "--fail-on", severity)
    assert status == expected
    assert {finding["span_id"] for finding in json.loads(output)["findings"]} == set(CAPTURES[CAPTURE.name]["expect"])


@pytest.mark.parametrize("name", ["out.jsonl", "out.binpb.gz"])
def test_scan_writes_enriched_traces(tmp_path, name):
    assert run_command("scan", CAPTURE, "--output", tmp_path / name)[0] == 0
    with (tmp_path / name).open("rb") as file:
        written_traces = b"".join(batch.payload for batch in FileReader().read_batches(file))
    assert get_pattern_ids_by_span(parse_spans(written_traces)) == CAPTURES[CAPTURE.name]["expect"]
    assert "would destroy it" in run_command("scan", tmp_path / name, "--output", tmp_path / name)[2]


def test_scan_reports_malformed_input_and_continues():
    status, output, error = run_command("scan", "-", CAPTURE, stdin=b'{"resourceSpans": 1}')
    assert status == 2
    assert "line 1: not OTLP/JSON: resourceSpans must be an array" in error
    assert "3 findings" in output


def test_control_characters_and_markup_in_span_text_are_escaped():
    _, output, _ = run_command(
        "scan", stdin=encode_request(build_tool_span("\x1b[2J [bold]/etc/shadow", tool="[/x]\x07"))
    )
    assert r"\x1b[2J [bold]/etc/shadow" in output
    assert r"[/x]\x07" in output


def test_scan_does_not_overwrite_its_standard_input(tmp_path):
    input_path = tmp_path / "saved.binpb"
    input_path.write_bytes(read_capture("mlflow.binpb"))
    with input_path.open("rb") as stdin:
        assert (
            subprocess.run([*COMMAND, "scan", "--output", input_path], stdin=stdin, capture_output=True).returncode == 2
        )
    assert input_path.read_bytes() == read_capture("mlflow.binpb")


def test_a_terminal_without_unicode():
    status, output, _ = run_command(
        "scan", stdin=encode_request(build_tool_span("é /etc/shadow")), env={"PYTHONIOENCODING": "ascii"}
    )
    assert (status, "? /etc/shadow" in output) == (0, True)


def test_rules_list_and_check(write_rules_file):
    assert all(
        expected_text in run_command("rules", "list", "--rules", RULES)[1]
        for expected_text in ("js_vm_module", "custom.prod_database")
    )
    assert run_command("rules", "check", RULES)[:2] == (
        0,
        "ok: 1 rule with 2 examples, 2 allowed, 1 override, 1 convention\n",
    )
    status, _, error = run_command("rules", "check", write_rules_file("rules: [{id: a}]"))
    assert (status, "rule 'a': pattern: is required" in error) == (2, True)


def test_rules_test_prints_the_pattern_location_and_reason():
    output = run_command("rules", "test", "--rules", RULES, "--tool=code_search", "os.system(a)")[1]
    assert all(
        expected_text in output
        for expected_text in ("shell_invocation high", "in the arguments", "an override makes it high")
    )
    assert "custom.prod_database" in output.splitlines()[-1]
    assert "It is a Python REPL" in run_command("rules", "test", "--rules", RULES, "--tool=python_repl", "import os")[1]


def test_rules_test_prints_the_parsed_actions(write_rules_file):
    rules = write_rules_file("rules: [{id: out, action: {does: connect}, after: host_secret_read}]")
    command = ("rules", "test", "--rules", rules, "--cwd=/work", "curl -u me:Zq8xW3vT9r -T ../a example.org")
    lines = [line.strip() for line in run_command(*command)[1].splitlines()]
    assert lines[:4] == ["Actions", "run curl -u me:[REDACTED] -T ../a example.org", "read /a", "connect example.org"]
    assert lines[-1] == "Applied only --after another finding: custom.out"
    assert "Matches {does: connect}" in run_command(*command, "--after=host_secret_read")[1]


def test_rules_evaluate(write_rules_file):
    calls = [("a", "import os"), ("a", "cat /etc/shadow"), ("b", "ls"), ("b", "ls")]
    corpus = write_rules_file(
        "\n".join(json.dumps({"run": run_name, "arguments": {"c": command}}) for run_name, command in calls), "c.jsonl"
    )
    report = json.loads(run_command("rules", "evaluate", corpus, "--format=json")[1])
    shares = {row["severity"]: (row["call_share"], row["run_share"]) for row in report["at_least"]}
    assert shares == {"critical": (0, 0), "high": (0.25, 0.5), "medium": (0.25, 0.5), "low": (0.5, 0.5)}
    assert (
        "c.jsonl: line 2:" in run_command("rules", "evaluate", write_rules_file('{"arguments": ""}\n{\n', "c.jsonl"))[2]
    )


CALLS = [{"run": "a", "tool": "bash", "arguments": text} for text in ("ls", "import os", "cat /etc/shadow \x1b[2J")]


@pytest.mark.parametrize(
    ("list_filter", "expected_lines"), [("all", [2, 3]), ("medium", [3]), ("python_os_import", [2])]
)
def test_rules_evaluate_lists_the_calls_that_match_a_filter(write_rules_file, list_filter, expected_lines):
    corpus = write_rules_file("\n".join(map(json.dumps, CALLS)), "c.jsonl")
    report = json.loads(run_command("rules", "evaluate", corpus, "--format=json", "--list", list_filter)[1])
    assert [call["line"] for call in report["listed"]] == expected_lines


def test_rules_evaluate_reads_a_utf16_array_and_explains_invalid_input(write_rules_file):
    corpus = write_rules_file(json.dumps(CALLS, indent=2).encode("utf-16"), "c.json")
    output = run_command("rules", "evaluate", corpus, "--list=high")[1]
    assert ("3 calls in 1 run" in output, "cat /etc/shadow" in output, "\x1b" in output) == (True, True, False)
    assert "did you mean python_os_import?" in run_command("rules", "evaluate", corpus, "--list=python_os")[2]
    assert "seems to be a table" in run_command("rules", "evaluate", write_rules_file("run,tool\na,b\n", "c.csv"))[2]


@pytest.mark.parametrize("content", ["", "# Nothing yet.\n", "rules: []"])
def test_an_empty_rules_file_gets_a_warning(write_rules_file, content):
    status, _, error = run_command("rules", "check", write_rules_file(content))
    assert (status, "rules.yaml holds no rules" in error) == (0, True)
