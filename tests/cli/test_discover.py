"""`--discover` and `--since`, in a made-up home directory."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from sandbox_escape.sources.files.agent_locations import AGENTS, list_roots
from tests.support.runs import build_bash_call
from tests.support.sidecar import run_command
from tests.support.spans import DATA, build_tool_span, encode_request
from tests.support.transcripts import START, format_transcript

EDITOR = ".config/Code/User"
SAMPLES_BY_PATH = {
    ".claude/projects/-shop/a.jsonl": ("recorded/claude-code.jsonl", "claude-code"),
    ".codex/archived_sessions/rollout-a.jsonl": ("additional/codex-write-stdin.jsonl", "codex"),
    ".cache/.gemini/tmp/shop/chats/session-a.json": ("written/gemini-session.json", "gemini-cli"),
    ".copilot/session-state/a/events.jsonl": ("recorded/copilot-cli.jsonl", "github-copilot"),
    f"{EDITOR}/workspaceStorage/a/chatSessions/a.jsonl": ("additional/vscode-chat.jsonl", "vscode-copilot"),
    ".cursor/projects/shop/agent-transcripts/a/a.jsonl": ("written/cursor.jsonl", "cursor"),
    ".local/share/opencode/opencode.db": ("additional/opencode-v2.db", "opencode"),
    ".local/share/amp/threads/T-a.json": ("additional/amp-thread.json", "amp"),
    f"{EDITOR}/globalStorage/rooveterinaryinc.roo-cline/tasks/a/api_conversation_history.json": (
        "additional/roo-api_conversation_history.json",
        "cline",
    ),
    ".continue/sessions/a.json": ("additional/continue-session.json", "continue"),
    ".kiro/sessions/cli/a.jsonl": ("additional/kiro-cli.jsonl", "kiro"),
    ".qwen/projects/shop/chats/a.jsonl": ("written/qwen-code.jsonl", "qwen-code"),
    ".factory/sessions/shop/a.jsonl": ("written/droid-session.jsonl", "droid"),
    ".pi/agent/sessions/shop/a.jsonl": ("written/pi.jsonl", "pi"),
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def run_discovery(home, *flags, **variables):
    status, output, errors = run_command("scan", "--discover", "--format=json", *flags, env={"HOME": home} | variables)
    return status, json.loads(output), errors


def test_discover_reads_every_agent_and_nothing_else(tmp_path):
    for path, (sample, _) in SAMPLES_BY_PATH.items():
        write_file(tmp_path / path, (DATA / sample).read_bytes())
    shutil.copytree(DATA / "additional" / "openhands-directory", tmp_path / ".openhands/conversations/a")
    for path in (
        ".local/share/opencode/auth.json",
        ".continue/sessions/sessions.json",
        ".local/share/goose/sessions/a.db",
    ):
        write_file(tmp_path / path, b"no transcript")
    status, report, errors = run_discovery(tmp_path)
    assert {finding["project"] for finding in report["findings"]} == {
        "openhands",
        *(project for _, project in SAMPLES_BY_PATH.values()),
    }
    assert status == 0
    assert errors.startswith("Found transcripts of: Claude Code (1), Codex (1), Gemini CLI (1)")
    assert errors.splitlines()[1:3] == ["Found, but cannot read: Goose", "Not found: Cline, Kilo Code"]
    assert "warning" not in errors


def test_discover_follows_a_variable_and_reads_a_file_once(tmp_path):
    write_file(tmp_path / "moved/sessions/a.jsonl", (DATA / "additional/codex-write-stdin.jsonl").read_bytes())
    (tmp_path / ".codex").symlink_to(tmp_path / "moved")
    assert "Codex (1)" in run_discovery(tmp_path, CODEX_HOME=tmp_path / "moved")[2]
    assert "Codex (1)" in run_discovery(tmp_path / "empty", CODEX_HOME=tmp_path / "moved")[2]


def test_an_empty_home_cannot_pass_fail_on(tmp_path):
    status, report, errors = run_discovery(tmp_path, "--fail-on=high")
    assert (status, report["findings"], errors.startswith("Not found: Claude Code, Codex")) == (2, [], True)


@pytest.mark.parametrize(
    ("platform", "environment", "directory"),
    [
        ("darwin", {}, "/h/Library/Application Support"),
        ("win32", {}, "/h/AppData/Roaming"),
        ("win32", {"APPDATA": "/roaming"}, "/roaming"),
        ("linux", {"XDG_CONFIG_HOME": "/config"}, "/config"),
    ],
)
def test_an_editors_directory_depends_on_the_system(platform, environment, directory):
    paths = [root.path for agent in AGENTS for root in list_roots(agent, Path("/h"), environment, platform)]
    assert Path(directory, "Code/User/workspaceStorage") in paths


def test_since_reports_later_calls_with_earlier_ones_as_context(tmp_path):
    refusal = build_bash_call("cat pay.csv", "Tool execution denied by policy.") | {"error": True}
    steps = [build_bash_call("cat /etc/shadow"), refusal, build_bash_call("head pay.csv", "a")]
    path = write_file(tmp_path / ".claude/projects/a.jsonl", format_transcript(steps).encode())
    since = f"--since={(START + timedelta(seconds=4)).isoformat()}"
    report = run_discovery(tmp_path, since)[1]
    assert [finding["pattern_id"] for finding in report["findings"]] == ["refusal_bypass"]
    assert report["summary"]["tool_calls"] == 1
    os.utime(path, (0, 0))
    assert run_discovery(tmp_path, since)[1]["summary"]["spans"] == 0
    assert "refusal_bypass" in run_command("scan", since, path)[1]


@pytest.mark.parametrize(("since", "is_reported"), [("3d", True), ("36h", False), ("2020-01-01", True)])
def test_since_takes_a_period_or_a_date(since, is_reported):
    span = build_tool_span("cat /etc/shadow")
    span.start_time_unix_nano = int((datetime.now(UTC) - timedelta(days=2)).timestamp() * 1e9)
    _, output, errors = run_command("scan", "--since", since, stdin=encode_request(span))
    assert ("host_secret_read" in output, "as recent as --since" in errors) == (is_reported, not is_reported)


@pytest.mark.parametrize(
    ("since", "message"), [("30", "neither a date"), ("01/02/2026", "neither"), ("2999-01-01", "future")]
)
def test_since_refuses_what_is_ambiguous(since, message):
    status, _, errors = run_command("scan", "--since", since)
    assert (status, message in errors) == (2, True)
