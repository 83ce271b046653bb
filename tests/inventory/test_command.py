"""`sandbox-escape inventory`."""

import csv
import io
import json

import pytest

from tests.support.runs import build_bash_call
from tests.support.sidecar import run_command
from tests.support.transcripts import format_transcript


@pytest.fixture
def transcript(tmp_path):
    calls = [
        build_bash_call(command) for command in ("npm i left-pad@1.3.0", "curl https://a.example", "npx left-pad@1.3.0")
    ]
    (path := tmp_path / "run.jsonl").write_text(
        format_transcript([*calls, {"tool": "mcp__=cmd\x1b__x", "arguments": {"a": 1}}])
    )
    return str(path)


def list_items(*arguments):
    status, output, _ = run_command("inventory", "--format=json", *arguments)
    assert status == 0
    return json.loads(output)["items"]


def test_an_item_has_counts_times_and_an_example(transcript):
    assert list_items(transcript, "--kind=package") == [
        {"kind": "package", "name": "pkg:npm/left-pad@1.3.0", "project": "claude-code", "user": ""}
        | {"first_seen": "2026-01-01T00:00:00.000Z", "last_seen": "2026-01-01T00:00:04.000Z"}
        | {"call_count": 2, "run_count": 1, "file": transcript, "line": 5}
    ]


def test_filters(transcript):
    assert [item["name"] for item in list_items(transcript, "--name=*.example")] == ["a.example"]
    assert [item["kind"] for item in list_items(transcript, "--search=left-pad", "--search=none, a[.]example")] == [
        "host",
        "package",
    ]
    assert list_items(transcript, "--since=2026-01-01T00:00:03Z", "--kind=package")[0]["call_count"] == 1
    assert "such as pkg:npm/left-pad@1.3.0" in run_command("inventory", transcript, "--name=left-pad")[2]
    status, _, errors = run_command("inventory", transcript, "--name=[z-a]")
    assert (status, "--name has an invalid glob" in errors) == (2, True)


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(transcript):
    rows = list(
        csv.DictReader(io.StringIO(run_command("inventory", transcript, "--format=csv", "--kind=mcp_server")[1]))
    )
    assert [row["name"] for row in rows] == [r"'=cmd\x1b"]
    table = run_command("inventory", transcript)[1]
    assert "\x1b" not in table
    assert f"{transcript}:5" in table
    assert "not what a lock file" in table


def test_an_unreadable_file_fails_after_the_other_files_are_listed(transcript, tmp_path):
    (broken := tmp_path / "broken.json").write_text("{")
    status, output, errors = run_command("inventory", transcript, str(broken))
    assert (status, "left-pad" in output, "broken.json" in errors) == (2, True, True)
