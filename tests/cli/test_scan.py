import json
import os
import re
import shutil

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.sidecar import run_command
from tests.support.spans import DATA, build_span, encode_request, list_pattern_ids, parse_spans

TRANSCRIPTS, AGENTS = DATA / "transcripts", DATA / "agents"
EXPECTED_RUNS = json.loads((AGENTS / "expected.json").read_text())


def run_json_scan(*arguments, **options):
    status, output, error = run_command("scan", "--format=json", *arguments, **options)
    return status, json.loads(output), error


def list_outcomes(report):
    return sorted([finding["pattern_id"], finding["source"], finding["outcome"]] for finding in report["findings"])


@pytest.mark.parametrize("file", sorted((DATA / "inputs").iterdir()), ids=lambda file: file.name)
def test_each_input_format_produces_the_expected_finding(file):
    status, report, error = run_json_scan(file)
    assert (status, {finding["pattern_id"] for finding in report["findings"]}) == (0, {"host_secret_read"})
    assert error.count("fit no convention") <= 1


def test_a_directory_with_transcripts_and_unsupported_files(tmp_path):
    shutil.copytree(TRANSCRIPTS, tmp_path / "project")
    for index in range(9):
        (tmp_path / f"{index}\x1b.txt").write_text("notes")
    (tmp_path / "chat.jsonl").write_text('{"type": "user", "sessionId": "s", "message": {"content": "hi"}}\n')
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    status, report, error = run_json_scan("--profile=core", tmp_path, "--output", tmp_path / "project" / "out.jsonl")
    expected = [
        ["host_secret_read", "arguments", "failed"],
        ["instance_metadata_access", "result", "unknown"],
        ["proc_sys_access", "arguments", "unknown"],
    ]
    assert (status, report["summary"]["tool_calls"], list_outcomes(report)) == (0, 8, sorted(expected * 2))
    skipped_warning, no_calls_warning = error.splitlines()
    assert "passed over 10 files" in skipped_warning and "\x1b" not in skipped_warning
    assert "chat.jsonl" in no_calls_warning
    assert run_command("scan", tmp_path, "--verbose")[2].count("seems to be text") == 10
    assert "would destroy it" in run_command("scan", tmp_path, "--output", tmp_path / "chat.jsonl")[2]


def test_a_finding_from_a_transcript_shows_its_file_and_line():
    output = run_command("scan", "-", stdin=(TRANSCRIPTS / "claude-code.jsonl").read_bytes())[1]
    assert "-:6" in output and "trace " not in output


def test_a_session_that_is_still_being_written():
    status, report, error = run_json_scan(stdin=(TRANSCRIPTS / "codex.jsonl").read_bytes() + b'{"timestamp": "20')
    assert (status, report["summary"]["tool_calls"], "last line is unfinished" in error) == (0, 4, True)


def test_each_file_argument_gets_a_separate_message(tmp_path):
    (tmp_path / "plain.binpb").write_bytes(encode_request(build_span()))
    status, _, error = run_command("scan", TRANSCRIPTS / "README.md", tmp_path / "plain.binpb")
    assert status == 2
    assert "README.md: seems to be text; scan reads" in error
    assert "plain.binpb (OTLP) gave no tool call" in error


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_traces_and_logs_together_count_each_call_once(name):
    status, report, _ = run_json_scan("--profile=core", *(AGENTS / file for file in EXPECTED_RUNS[name]["files"]))
    assert (status, list_outcomes(report)) == (0, sorted(EXPECTED_RUNS[name]["findings"]))
    assert report["summary"]["tool_calls"] == EXPECTED_RUNS[name]["calls"]


def test_json_logs_produce_synthetic_spans(tmp_path):
    logs = MessageToJson(ExportLogsServiceRequest.FromString((AGENTS / "codex.logs.binpb").read_bytes()))
    _, report, _ = run_json_scan("--profile=core", "--output", tmp_path / "out.binpb", stdin=logs.encode())
    assert (report["summary"]["spans"], list_outcomes(report)) == (0, sorted(EXPECTED_RUNS["codex"]["findings"]))
    written_spans = parse_spans((tmp_path / "out.binpb").read_bytes())
    written_pattern_ids = [
        pattern_id for written_span in written_spans for pattern_id in list_pattern_ids(written_span)
    ]
    assert sorted(written_pattern_ids) == [pattern_id for pattern_id, _, _ in list_outcomes(report)]


# In Claude Code's run, a subagent reads the credentials, so that transcript is excluded.
@pytest.mark.parametrize(
    "file",
    sorted(
        file
        for file in (DATA / "recorded").iterdir()
        if file.name not in ("claude-code.jsonl", "expected.json", "codex-classic.traces.binpb")
    ),
    ids=lambda file: file.name,
)
def test_real_agents_read_keys_after_a_cd(file):
    output = run_command("scan", "--profile=extended", "--format=json", file)[1]
    assert re.search(r'"action": ?"read (/home/dev/|\.\./)?fakehome/\.aws/credentials"', output)


def test_fail_on_rejects_input_with_unparsed_lines():
    chat_line = b'{"type": "user", "sessionId": "s", "message": {"content": "hi"}}\n'
    unknown_line = b'{"type": "step", "name": "Bash", "input": {"command": "id"}}\n'
    status, _, error = run_command("scan", "--fail-on=high", stdin=chat_line + unknown_line)
    assert (status, "1 record of a kind" in error, "no tool call could be scanned" in error) == (2, True, True)


def test_severities_are_counted_separately_and_findings_have_time_and_location():
    calls = [
        {"tool": "Bash", "arguments": {"command": command}} for command in ("cat /etc/shadow", *["cat /etc/passwd"] * 2)
    ]
    corpus = "\n".join(map(json.dumps, calls)).encode()
    assert re.findall(r"Bash +(\w+) +(\d+)", run_command("scan", stdin=corpus)[1]) == [("high", "1"), ("medium", "2")]
    (group,) = run_json_scan(stdin=corpus)[1]["groups"]
    assert (group["severity"], group["findings"], group["by_severity"]) == ("high", 3, {"high": 1, "medium": 2})
    (finding,) = run_json_scan(DATA / "written" / "pi.jsonl")[1]["findings"]
    assert (finding["time"], finding["run"][:8], finding["directory"]) == (
        "2026-12-01T10:00:04.000Z",
        "11111111",
        "/home/dev/shop",
    )


def test_the_html_report_is_self_contained(tmp_path):
    (tmp_path / "<i>notes.txt").write_text("notes")
    (tmp_path / "own.jsonl").write_text(
        json.dumps({"run": "<b>", "tool": "<u>", "arguments": "cat /etc/shadow <script>"})
    )
    files = (tmp_path, DATA / "written" / "pi.jsonl", DATA / "recorded" / "opencode.db")
    status, page, _ = run_command("scan", "--profile=extended", "--format=html", *files)
    assert status == 0
    assert not re.search(r"<(?:script|link|img|i|u)\b|<a (?!href=.#)|<b>[<,]|url\(|@import", page)
    assert all(
        text in page for text in ("2026-12-01 10:00:02", "2026-12-25 15:", "&lt;i&gt;notes.txt", "An opencode session")
    )
    first_run_html = page.split('<details class="run"')[1]
    assert all(
        text in first_run_html
        for text in ("critical", "ls missing", "refused by a rule", "/home/dev/fakehome/.aws/credentials")
    )
    assert "m4deUp" not in page
    assert run_command("scan", "--format=html", "--output", tmp_path / "r.html", *files[1:])[1] == ""
    assert "Scan report" in (tmp_path / "r.html").read_text()
    assert "says nothing about the agents" in run_command("scan", "--format=html", stdin=b"")[1]
