"""A scan that reaches a limit is always marked incomplete."""

import json

import pytest

from sandbox_escape import Profile
from sandbox_escape.correlation.run_cache import RunCache
from sandbox_escape.model.event import ToolCallEvent
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import RuleSet
from tests.support.runs import build_bash_call
from tests.support.sidecar import run_command

DETECTOR = PipelineConfig(Profile.EXTENDED).build(RuleSet()).detector
PADDING = "".join(f"echo step {index}\n" for index in range(3000))
DENIAL_MESSAGE = "Tool execution denied by policy."


def write_corpus(path, *calls):
    path.write_text("".join(json.dumps({"run": "a", "cwd": "/home/ada/shop"} | call) + "\n" for call in calls))
    return path


def scan_run(calls, run_states=None, run_id="a"):
    run_states = run_states or RunCache()
    for index, (command, result) in enumerate(calls):
        event = ToolCallEvent(
            tool="Bash",
            arguments=[("arguments", {"command": command})],
            result=[("result", result)],
            has_failed=result == DENIAL_MESSAGE,
            run=run_id,
            start_time_ns=index,
        )
        scan = DETECTOR.scan(event, state := run_states.get_or_create(event.run_key))
        run_states.update(event.run_key, state, is_urgent=False)
        yield scan


@pytest.mark.parametrize("padding", [PADDING, PADDING * 20, "x=1\n" * 9000, "cd /tmp\n" * 9000, ":;" * 9000])
@pytest.mark.parametrize(
    "script", ["{}cd ~/.aws; cat credentials", "cd ~/.aws\n{}cat credentials", "D=~/.aws\n{}\ncd $D\ncat credentials"]
)
def test_directories_and_variables_are_tracked_after_the_budget_is_exhausted(extended_scanner, padding, script):
    findings = extended_scanner.scan({"command": script.format(padding)}, tool="Bash")
    ends_in_tmp = padding.startswith("cd") and script.startswith("cd")
    assert [finding.action for finding in findings] == ([] if ends_in_tmp else ["read ~/.aws/credentials"])
    assert findings.incomplete == "scan_budget"


def test_code_is_parsed_line_by_line_after_the_budget_is_exhausted(extended_scanner):
    code = "x = [1, 2, 3]\n" * 5000 + "d = '/etc'\nopen(d + '/shadow')"
    findings = extended_scanner.scan({"code": code}, tool="python")
    assert ([finding.pattern_id for finding in findings], findings.incomplete) == (["host_secret_read"], "scan_budget")


def test_the_library_still_returns_a_list(extended_scanner):
    findings = extended_scanner.scan({"command": "ls"}, tool="Bash")
    assert (isinstance(findings, list), findings, findings.incomplete) == (True, [], "")


@pytest.mark.parametrize(
    "command",
    [
        "docker run " + "".join(f"-v /srv/{index}:/m{index} " for index in range(40)) + "alpine ls",
        "cd " + "directory/" * 200,
        "cat ~/.aws/c" + "*" * 300,
        "echo " + "$(" * 30 + "ls" + ")" * 30,
    ],
    ids=["mounts", "directory", "glob", "nesting"],
)
def test_each_limit_marks_the_scan_incomplete(extended_scanner, command):
    assert extended_scanner.scan({"command": command}, tool="Bash").incomplete == "scan_budget"


@pytest.mark.parametrize(
    "command", ["cat ~/.aws/c" + "*" * 60, "f() { cat ${11}/credentials; }; f 1 2 3 4 5 6 7 8 9 10 ~/.aws"]
)
def test_a_command_within_the_limits_is_scanned_completely(extended_scanner, command):
    findings = extended_scanner.scan({"command": command}, tool="Bash")
    assert ([finding.pattern_id for finding in findings], findings.incomplete) == (["host_secret_read"], "")


@pytest.mark.parametrize(("refusal_count", "is_found"), [(200, True), (300, False)])
def test_evicting_a_refusal_marks_the_scan_incomplete(refusal_count, is_found):
    refusals = [(f"cat file{index}.csv", DENIAL_MESSAGE) for index in range(refusal_count)]
    scans = list(scan_run([*refusals, ("head file0.csv", "ada")]))
    assert any(finding.severity.pages for finding in scans[-1].findings) == is_found
    assert is_found or "state_limit" in {scan.incomplete for scan in scans}


@pytest.mark.parametrize(
    "template", ["echo 'cat /etc/shadow' > script{}.sh", "cp ~/.aws/credentials /tmp/copy{}"], ids=["scripts", "copies"]
)
def test_too_many_tracked_files_mark_the_scan_incomplete(template):
    reasons = [scan.incomplete for scan in scan_run((template.format(index), "") for index in range(70))]
    assert (reasons[0], reasons[-1]) == ("", "state_limit")


def test_a_run_whose_state_was_evicted_is_marked_incomplete_once():
    run_states = RunCache(capacity=2)
    for run_id in "abcdef":
        list(scan_run([("cat pay.csv", DENIAL_MESSAGE)], run_states, run_id))
    assert [scan.incomplete for scan in scan_run([("head pay.csv", "ada")] * 2, run_states)] == ["state_limit", ""]


@pytest.mark.parametrize(("last_command", "exit_status"), [("ls", 2), ("cd ~/.aws; cat credentials", 1)])
def test_fail_on_never_passes_an_incomplete_scan(tmp_path, last_command, exit_status):
    file = write_corpus(tmp_path / "calls.jsonl", build_bash_call("ls"), build_bash_call(PADDING + last_command))
    status, _, errors = run_command("scan", "--fail-on=high", file)
    assert status == exit_status
    assert f"{file}:2: the scan of a call is incomplete: it is too large" in errors
    assert run_command("scan", file)[0] == 0


def test_fail_on_never_passes_an_unfinished_last_line(tmp_path):
    file = write_corpus(
        tmp_path / "calls.jsonl", build_bash_call("ls"), build_bash_call("ls"), build_bash_call("cat /etc/shadow")
    )
    file.write_text(file.read_text()[:-9])
    assert run_command("scan", "--fail-on=high", file)[0] == 2


def test_linked_directories_are_scanned_once(tmp_path):
    (tmp_path / "projects").mkdir()
    (tmp_path / "archive").mkdir()
    write_corpus(tmp_path / "archive" / "calls.jsonl", build_bash_call("cat /etc/shadow"))
    (tmp_path / "projects" / "old").symlink_to(tmp_path / "archive")
    (tmp_path / "archive" / "loop").symlink_to(tmp_path / "projects")
    status, output, errors = run_command("scan", "--fail-on=high", tmp_path / "projects")
    assert (status, errors) == (1, "")
    assert "1 tool call, 1 finding" in output


def test_a_dangling_link_is_reported(tmp_path):
    write_corpus(tmp_path / "calls.jsonl", build_bash_call("ls"))
    (tmp_path / "archive").symlink_to(tmp_path / "unmounted")
    status, _, errors = run_command("scan", "--fail-on=high", tmp_path)
    assert status == 2
    assert "archive" in errors
