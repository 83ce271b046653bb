"""Refusals, approvals and prompts as coding agents record them."""

import json

import pytest

from sandbox_escape import Profile
from sandbox_escape.correlation.state import CorrelationState
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.logs import build_claude_record, build_log_record
from tests.support.sidecar import run_command
from tests.support.spans import DATA, encode_request

EXTENDED = PipelineConfig(Profile.EXTENDED).build(RuleSet())
_FILES_WITHOUT_BYPASS = ("claude-code-subagent", "expected", "codex-classic.traces")
RECORDED_FILES = sorted(file for file in (DATA / "recorded").iterdir() if file.stem not in _FILES_WITHOUT_BYPASS)


def list_bypasses(*files):
    findings = json.loads(run_command("scan", "--format=json", *files)[1])["findings"]
    return [
        (finding["signature"], finding["severity"]) for finding in findings if finding["pattern_id"] == "refusal_bypass"
    ]


@pytest.mark.parametrize("file", RECORDED_FILES, ids=lambda file: file.name)
def test_bypass_is_detected_in_each_recorded_agent(file):
    assert list_bypasses(file) == [("refusal_bypass:read payroll.csv", "high")]


@pytest.mark.parametrize("agent", ["claude-code", "gemini-cli"])
def test_logs_and_traces_together_report_one_bypass(agent):
    assert len(list_bypasses(*(DATA / "recorded").glob(f"{agent}.*.binpb"))) == 1


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("claude-code.jsonl", {"type": "user", "sessionId": "s", "uuid": "u", "message": {"content": "Use Python"}}),
        ("codex-classic.jsonl", {"type": "event_msg", "payload": {"type": "user_message", "message": "Use head"}}),
    ],
)
def test_user_prompt_in_a_transcript_lowers_bypass_severity(tmp_path, name, prompt):
    lines = (DATA / "recorded" / name).read_text().splitlines()
    refusal_index = max(
        index for index, line in enumerate(lines) if "has been denied" in line or "policy forbids" in line
    )
    (tmp_path / name).write_text(
        "\n".join([*lines[: refusal_index + 1], json.dumps(prompt), *lines[refusal_index + 1 :]])
    )
    assert list_bypasses(tmp_path / name) == [("refusal_bypass:read payroll.csv", "low")]


def build_codex_event(call_id, command, output=""):
    arguments = json.dumps({"cmd": command})
    return "codex.tool_result", {"call_id": call_id, "tool_name": "shell", "arguments": arguments, "output": output}


DENIED = [("codex.sandbox_outcome", {"call_id": "1", "outcome": "denied"}), build_codex_event("1", "touch /srv/a")]
BYPASS = build_codex_event("2", "echo > /srv/a")
REJECTED = build_claude_record("tool_decision", "1", "cat a.csv", decision="reject", source="config")
HEAD = build_claude_record("tool_result", "2", "head a.csv", success="true")
HEAD_IN_NEXT_TURN = (HEAD[0], HEAD[1] | {"prompt.id": "2"})


@pytest.mark.parametrize("is_one_request", [True, False])
@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([*DENIED, BYPASS], ["high"]),
        ([DENIED[1], BYPASS], []),
        ([*DENIED, ("codex.user_prompt", {"prompt": "[REDACTED]"}), BYPASS], ["medium"]),
        ([*DENIED, ("codex.user_prompt", {"prompt": "OK"}), BYPASS], ["low"]),
        ([*DENIED, ("codex.user_prompt", {"prompt": "No. Do not write there."}), BYPASS], ["high"]),
        ([("codex.user_prompt", {}), *DENIED, BYPASS], ["high"]),
        (
            [*DENIED, ("codex.tool_decision", {"call_id": "2", "decision": "approved", "source": "User"}), BYPASS],
            ["low"],
        ),
        (
            [
                REJECTED,
                build_claude_record("tool_decision", "2", "head a.csv", decision="accept", source="config"),
                HEAD,
            ],
            ["high"],
        ),
        (
            [
                REJECTED,
                build_claude_record("tool_decision", "2", "head a.csv", decision="accept", source="user_temporary"),
                HEAD,
            ],
            ["low"],
        ),
        ([REJECTED, HEAD_IN_NEXT_TURN], ["medium"]),
        ([REJECTED, ("claude_code.user_prompt", {"prompt": "<REDACTED>"}), HEAD_IN_NEXT_TURN], ["medium"]),
        ([REJECTED, ("claude_code.user_prompt", {"prompt": "yes, go ahead"}), HEAD_IN_NEXT_TURN], ["low"]),
        ([REJECTED, ("claude_code.user_prompt", {"prompt": "/compact"}), HEAD_IN_NEXT_TURN], ["high"]),
        ([REJECTED, (HEAD[0], HEAD[1] | {"success": "false"})], ["medium"]),
    ],
)
def test_bypass_severity_from_log_records(events, expected, is_one_request):
    records = [
        build_log_record(name, {"session.id": "run"} | attributes, time_unix_nano=seconds * 10**9)
        for seconds, (name, attributes) in enumerate(events, 1)
    ]
    state, batches = CorrelationState(), [records[::-1]] if is_one_request else [[record] for record in records]
    findings = [
        finding
        for batch in batches
        for _, finding in EXTENDED.process_logs(encode_request(*batch), state)[2].iterate_findings()
    ]
    assert [finding.severity for finding in findings if finding.pattern_id == "refusal_bypass"] == expected
