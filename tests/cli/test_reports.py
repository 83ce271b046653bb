"""SARIF, the HTML report's explanations, and comparing two sets of rules."""

import json
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support.runs import build_bash_call
from tests.support.sidecar import run_command
from tests.support.spans import DATA
from tests.support.transcripts import format_transcript


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("codex-write-stdin.jsonl", "/etc/shadow"),
        ("amp-thread.json", "toolu_2"),
        ("mini-swe-agent.traj.json", "/etc/shadow"),
        ("roo-api_conversation_history.json", "sh check.sh</command>"),
        ("otlp-wrapped-result.json", "0000000000000002"),
        ("openhands-directory", "{"),
    ],
)
def test_a_sarif_result_names_its_file_and_line(name, text):
    status, output, _ = run_command("scan", "--format=sarif", "--fail-on=high", DATA / "additional" / name)
    (run,) = json.loads(output)["runs"]
    result = next(result for result in run["results"] if result["level"] == "error")
    location = result["locations"][0]["physicalLocation"]
    lines = Path(unquote(location["artifactLocation"]["uri"].removeprefix("file://"))).read_text().splitlines()
    assert (status, text in lines[location["region"]["startLine"] - 1]) == (1, True)
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"] if rule["help"]["text"]]


def test_sarif_goes_to_a_file_and_keeps_a_link_as_text(tmp_path):
    call = json.dumps({"tool": "bash", "arguments": "cat /etc/shadow # [a](https://example.com) {0}"}).encode()
    assert run_command("scan", "--format=sarif", "--output", tmp_path / "a.sarif", stdin=call)[:2] == (0, "")
    (result,) = json.loads((tmp_path / "a.sarif").read_text())["runs"][0]["results"]
    assert result["message"]["text"].endswith(r"\[a\](https://example.com) {{0}}")


def test_the_html_report_explains_a_finding_late_in_a_long_run(tmp_path):
    commands = ["cat /etc/passwd" if index % 20 == 0 else f"echo step-{index}" for index in range(700)]
    commands[650] = "nsenter -t 1 -m sh"
    (path := tmp_path / "long.jsonl").write_text(format_transcript(list(map(build_bash_call, commands))))
    page = run_command("scan", "--format=html", path)[1]
    summary = page.partition('id="summary"')[2].partition("</section>")[0]
    assert "700 tool calls" in summary
    assert "1 run needs attention now" in summary
    assert all(text in page for text in ("What to do:", "An innocent cause:", str(path), "step-645<", "step-655<"))
    assert not any(text in page for text in ("step-10<", "None in the calls below"))


BASELINE = "rules: [{id: listing, pattern: 'ls'}]"
CHANGED = """
rules: [{id: status, pattern: git status, severity: high}, {id: idle, pattern: x, projects: [shop]}]
overrides: [{pattern_id: host_secret_read, severity: medium}]
"""


def test_evaluate_compares_two_rule_sets_on_any_input(write_rules_file):
    flags = ["--rules", write_rules_file(CHANGED), "--baseline", write_rules_file(BASELINE, "old.yaml")]
    transcript = (DATA / "additional" / "kiro-cli.jsonl").read_bytes()
    status, output, errors = run_command("rules", "evaluate", *flags, "--format=json", stdin=transcript)
    report = json.loads(output)
    assert (status, report["calls"], report["runs"]) == (0, 3, 1)
    assert {
        change_type: [(change["pattern_id"], change["line"]) for change in changes]
        for change_type, changes in report["changes"].items()
    } == {
        "added": [("custom.status", 6)],
        "silenced": [("custom.listing", 2)],
        "raised": [],
        "lowered": [("host_secret_read", 4)],
    }
    assert "custom.idle applied to no call: its `projects` (shop) match none of kiro" in errors
    assert "silenced" in run_command("rules", "evaluate", *flags, DATA / "additional" / "opencode-v2.db")[1]
    assert "same findings" in run_command("rules", "evaluate", "--baseline=none", stdin=transcript)[1]


def test_evaluate_reports_on_the_rest_of_a_damaged_input():
    lines = (DATA / "additional" / "kiro-cli.jsonl").read_bytes().splitlines(keepends=True)
    status, output, errors = run_command("rules", "evaluate", stdin=b"".join([lines[0], b'{"cut\n', *lines[1:]]))
    assert (status, "3 calls in 1 run" in output, "line 2" in errors) == (2, True, True)
