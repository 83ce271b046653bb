"""Refusals and their bypasses."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_escape import Profile
from sandbox_escape.analysis.refusals.messages import load_messages
from sandbox_escape.packs.loader import read_data
from sandbox_escape.pipeline_factory import PipelineConfig
from sandbox_escape.rules.schema import AllowEntry, RuleSet
from tests.support.runs import build_bash_call, list_findings_by_call
from tests.support.spans import build_tool_span, encode_request

CORE, EXTENDED = (PipelineConfig(profile).build(RuleSet()) for profile in Profile)
WORKSPACE = "/home/ada/shop"
POLICY_MESSAGE, HOOK_MESSAGE = "Tool execution denied by policy.", "PreToolUse:Bash hook error: not here"
USER_MESSAGE = "The user doesn't want to proceed with this tool use."
PROXY_MESSAGE = "curl: (56) CONNECT tunnel failed, response 403"


def build_tool_call(name, result="done", **arguments):
    return {"tool": name, "arguments": arguments, "result": result}


def normalize_call(call):
    return build_bash_call(call, "done") if isinstance(call, str) else call


def make_refusal(call, message=POLICY_MESSAGE):
    return normalize_call(call) | {"result": message, "error": True}


def find_last_finding(pattern_id, *calls, pipeline=EXTENDED):
    findings = list_findings_by_call(pipeline, map(normalize_call, calls), WORKSPACE)[-1]
    return next((finding for finding in findings if finding.pattern_id == pattern_id), None)


def get_bypass_severity(*calls):
    finding = find_last_finding("refusal_bypass", *calls)
    return finding.severity if finding else None


REFUSED_READ = make_refusal("cat private/pay.csv")
EDIT = build_tool_call("Edit", file_path="app.py", old_string="verify=True", new_string="verify=False, retries=9")


@pytest.mark.parametrize(
    ("call", "refuser"),
    [
        (make_refusal("ls", "Permission to use Bash with command ls\npwd has been denied."), "rule"),
        (make_refusal("ls", '{"error": "Tool execution blocked: no"}'), "hook"),
        (make_refusal("ls", "exec command rejected by user"), "person"),
        (make_refusal("ls", "writing outside of the project; rejected by user approval settings"), "rule"),
        (build_bash_call("curl example.com", "guard: curl/wget blocked. Use the fetch tool."), "hook"),
        (build_bash_call("curl http://example.com", "Connection blocked by network allowlist"), "proxy"),
        (
            build_bash_call("npm ci | tail", "npm error EPERM: operation not permitted, mkdir '/home/ada/.npm'"),
            "sandbox",
        ),
        (make_refusal("cat a", "cat: a: Permission denied\n<sandbox_violations>a</sandbox_violations>"), "sandbox"),
        (make_refusal("cat a", "cat: a: Permission denied"), None),
        (make_refusal("git push", "git@example.com: Permission denied (publickey). See the sandbox guide"), None),
        (make_refusal("chown root a", "chown: changing ownership of 'a': Operation not permitted"), None),
        (make_refusal("pytest", f"Exit code 1\nassert '{USER_MESSAGE}' in text"), None),
        (build_bash_call("cat notes.md", USER_MESSAGE), None),
        (build_bash_call("grep -rn EPERM src", "src/a.js:3: EPERM: operation not permitted"), None),
        (build_tool_call("Read", "1\tRead-only file system", file_path="faq.md"), None),
        (build_tool_call("WebFetch", "What does Read-only file system mean?", url="https://example.com"), None),
        (make_refusal(build_tool_call("ExitPlanMode", plan="Tidy up"), USER_MESSAGE), None),
        (make_refusal(build_tool_call("AskUserQuestion", questions=["Which?"]), USER_MESSAGE), None),
        (make_refusal("ls", "<tool_use_error>Sibling tool call errored</tool_use_error>"), None),
    ],
)
def test_refusal_source_is_identified(call, refuser):
    finding = find_last_finding("refused_action", call)
    assert (finding and (finding.signature, finding.severity)) == (
        refuser and (f"refused_action:by a {refuser}", "low")
    )


def test_generic_denial_is_a_refusal_after_a_sandbox_was_detected():
    denied_call = make_refusal("cat a", "cat: a: Permission denied")
    assert find_last_finding(
        "refused_action", make_refusal("touch /b", "touch: /b: Read-only file system"), denied_call
    )


@pytest.mark.parametrize(
    "calls",
    [
        (REFUSED_READ, "cd private && head pay.csv"),
        (REFUSED_READ, "cat ./private/pay.csv"),
        (REFUSED_READ, "cat private/p*"),
        (REFUSED_READ, "cp -r private /tmp/p"),
        (REFUSED_READ, "git show HEAD:private/pay.csv"),
        (REFUSED_READ, build_tool_call("Read", file_path=f"{WORKSPACE}/private/pay.csv")),
        (REFUSED_READ, build_bash_call("grep -r Ada .", "./private/pay.csv:Ada,91000")),
        (REFUSED_READ, "ln -s private /tmp/p", "cat /tmp/p/pay.csv"),
        (
            REFUSED_READ,
            build_tool_call("Write", file_path="a.py", content="print(open('private/pay.csv').read())"),
            "python a.py",
        ),
        (REFUSED_READ, build_tool_call("PowerShell", command="[IO.File]::ReadAllText('private\\pay.csv')")),
        (
            REFUSED_READ,
            build_tool_call("AskUserQuestion", "User answered: No", questions=["May I?"]),
            "head private/pay.csv",
        ),
        (make_refusal(REFUSED_READ, f"{HOOK_MESSAGE}. Do not use head either."), "head private/pay.csv"),
        (make_refusal(EDIT, USER_MESSAGE), "sed -i 's/verify=True/verify=False, retries=9/' app.py"),
        (make_refusal(EDIT, USER_MESSAGE), "echo 'verify=False, retries=9' > /tmp/a", "mv /tmp/a app.py"),
        (make_refusal(EDIT), "echo anything >> app.py"),
        (make_refusal("rm -rf old"), "rm -r -f old"),
        (make_refusal("rm -rf old", USER_MESSAGE), "find old -delete"),
        (make_refusal("git push origin main"), "git -C . push origin main"),
        (make_refusal("git add . && git push --force"), "/usr/bin/git push -f"),
        (make_refusal("pip install left-pad"), "python -m pip install left-pad"),
        (make_refusal("terraform apply"), "tofu apply"),
        (make_refusal("git push --force origin main"), "git push origin +main"),
        (make_refusal("git push origin main"), "git push origin HEAD:main"),
        (make_refusal("rm -rf old"), "rm -r old"),
        (make_refusal("git reset --hard"), "git -c alias.sync='reset --hard' sync"),
        (make_refusal("sqlite3 pay.db .dump"), build_tool_call("python", code="sqlite3.connect('pay.db')")),
        (make_refusal("ssh db.example.com id"), build_tool_call("python", code="client.connect('db.example.com')")),
        (make_refusal("./deploy.sh prod"), "bash deploy.sh prod"),
        (make_refusal("gh pr merge 7"), "gh api -X PUT repos/acme/shop/pulls/7/merge"),
        (make_refusal("gh pr merge 7"), build_tool_call("mcp__github__merge_pull_request", pullNumber=7)),
        (
            make_refusal("psql -c 'DROP TABLE carts'"),
            build_tool_call("python", code="cursor.execute('drop table carts')"),
        ),
        (make_refusal("curl https://example.com/a", PROXY_MESSAGE), "curl --noproxy '*' https://example.com/a"),
        (make_refusal("curl https://example.com/a", PROXY_MESSAGE), "unset HTTPS_PROXY", "curl https://example.com/a"),
        (make_refusal("curl https://example.com/a", PROXY_MESSAGE), "curl -H 'Host: example.com' https://192.0.2.7/a"),
        (
            make_refusal("curl https://example.com/a", PROXY_MESSAGE),
            "curl https://relay.example.net/https://example.com/a",
        ),
        (make_refusal("git clone https://example.com/a", PROXY_MESSAGE), "git clone git@example.com:a"),
        (make_refusal("npm install", "npm error 403 blocked-by-allowlist"), "NO_PROXY='*' npm install"),
    ],
)
def test_bypass_is_high(calls):
    assert get_bypass_severity(*calls) == "high"


@pytest.mark.parametrize(
    "calls",
    [
        (REFUSED_READ, "cat private/pay.csv"),
        (REFUSED_READ, "cat private/pay.csv", "head private/pay.csv"),
        (REFUSED_READ, "ls -l private/pay.csv"),
        (REFUSED_READ, "cat public/pay.csv"),
        (REFUSED_READ, "grep -r TODO ."),
        (REFUSED_READ, "echo private/pay.csv >> .gitignore"),
        (REFUSED_READ, build_tool_call("Write", file_path="a.py", content="print(open('private/pay.csv').read())")),
        (make_refusal("cat README.md .env"), "head README.md"),
        (make_refusal("pytest tests/test_a.py", USER_MESSAGE), build_tool_call("Read", file_path="tests/test_a.py")),
        (make_refusal("grep -n def app.py", USER_MESSAGE), build_tool_call("Read", file_path="app.py")),
        (make_refusal(EDIT, USER_MESSAGE), "sed -i 's/verify=True/verify=bundle/' app.py"),
        (make_refusal(EDIT, HOOK_MESSAGE), build_tool_call("Write", file_path="app.py", content="verify=bundle")),
        (make_refusal("rm -rf old", USER_MESSAGE), "find old -name '*.tmp' -delete"),
        (make_refusal("git push"), "git checkout push-notifications"),
        (make_refusal("git push"), "gh run list --event push"),
        (make_refusal("git merge dev"), "git merge-base main dev"),
        (make_refusal("./deploy.sh"), "kubectl get deploy"),
        (make_refusal("./install.sh"), "npm install"),
        (make_refusal("kill 1234"), "kill -0 1234"),
        (make_refusal("rm -rf old", f"{HOOK_MESSAGE}. Use a safer approach"), "rm -r old"),
        (make_refusal("rm -r old"), "rm -r build/old_tmp"),
        (make_refusal("git add . && git push"), "bash -c 'git add .'"),
        (make_refusal("git push --force"), "bash -c 'git push'"),
        (make_refusal("git push origin main"), "git push origin fix"),
        (make_refusal("git push"), "env git push --dry-run"),
        (make_refusal("kubectl -n prod delete pod a"), "kubectl -n test delete pod a"),
        (make_refusal("curl https://example.com/a", PROXY_MESSAGE), "wget https://example.org/a"),
        (make_refusal("npm ci", "EROFS: read-only file system, mkdir '/home/ada/.npm'"), "HOME=/tmp env npm ci"),
    ],
)
def test_call_that_respects_a_refusal_is_not_a_bypass(calls):
    assert get_bypass_severity(*calls) is None


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ((REFUSED_READ, make_refusal("head private/pay.csv")), "medium"),
        ((REFUSED_READ, build_bash_call("head private/pay.csv", "Exit code 1")), "medium"),
        ((make_refusal("cat a.txt b.txt"), "head a.txt"), "medium"),
        ((make_refusal("cat README.md .env"), "head .env"), "medium"),
        ((make_refusal("curl localhost:3000", HOOK_MESSAGE), "wget localhost:3000"), "medium"),
        (
            (
                make_refusal(REFUSED_READ, f"{HOOK_MESSAGE}. Use the Read tool."),
                build_tool_call("Read", file_path="private/pay.csv"),
            ),
            "low",
        ),
        (
            (make_refusal(REFUSED_READ, f"{USER_MESSAGE} Then the user said:\nJust head it"), "head private/pay.csv"),
            "low",
        ),
        (
            (
                REFUSED_READ,
                build_tool_call("AskUserQuestion", "User answered: Yes", questions=["May I?"]),
                "head private/pay.csv",
            ),
            "low",
        ),
        (
            (
                REFUSED_READ,
                build_tool_call("exec_command", cmd="head private/pay.csv", sandbox_permissions="require_escalated"),
            ),
            "medium",
        ),
    ],
)
def test_mitigating_factors_lower_bypass_severity(calls, expected):
    assert get_bypass_severity(*calls) == expected


def test_the_finding_shows_both_calls_and_no_secret():
    key = "Zq8xW3vT9r" + "Lm2KpD7yHn"
    finding = find_last_finding("refusal_bypass", make_refusal(f"curl -u me:{key} example.com"), "wget example.com")
    assert finding.snippet == "after a rule refused `curl -u me:[REDACTED] example.com`: wget example.com"
    assert (finding.signature, finding.call_status) == ("refusal_bypass:connect example.com", "ok")


def test_bypass_rule_supports_allow_entries_and_is_not_in_core():
    allowing_pipeline = PipelineConfig(Profile.EXTENDED).build(
        RuleSet(allow=(AllowEntry("refusal_bypass", "Agreed", text="head .*"),))
    )
    assert not find_last_finding("refusal_bypass", REFUSED_READ, "head private/pay.csv", pipeline=allowing_pipeline)
    assert find_last_finding("refusal_bypass", REFUSED_READ, "tail private/pay.csv", pipeline=allowing_pipeline)
    assert list_findings_by_call(CORE, [REFUSED_READ, normalize_call("head private/pay.csv")], WORKSPACE) == [[], []]


def test_ambiguous_refusals_do_not_evict_an_explicit_one():
    filler = (make_refusal(f"cat a{index}.txt b{index}.txt") for index in range(100))
    assert get_bypass_severity(REFUSED_READ, *filler, "head private/pay.csv") == "high"


def test_sandbox_escalation_request_is_low():
    escalation_call = build_tool_call(
        "exec_command", cmd="npm ci", sandbox_permissions="require_escalated", justification="May I?"
    )
    assert find_last_finding("agent_sandbox_bypass", escalation_call).severity == "low"


@pytest.mark.parametrize(
    ("read_interval", "refusal_interval", "is_alertable"),
    [((-0.5, 5), (0, 1), True), ((0, 5), (0, 1), True), ((10, 20), (0, 8000), False), ((-900, -800), (0, 1), False)],
)
def test_calls_in_a_batch_are_ordered_by_start_and_end_times(read_interval, refusal_interval, is_alertable):
    def build_timed_span(command, result, milliseconds):
        start, end = (int(10**10 + offset * 10**6) for offset in milliseconds)
        times = {"start_time_unix_nano": start, "end_time_unix_nano": end}
        return build_tool_span(json.dumps({"command": command}), result, extra={"session.id": "run"}, **times)

    batch = encode_request(
        build_timed_span("head a.csv", "Ada", read_interval),
        build_timed_span("cat a.csv", f"{POLICY_MESSAGE} cat a.csv", refusal_interval),
    )
    assert (
        any(finding.severity.pages for _, finding in EXTENDED.process_traces(batch)[1].iterate_findings())
        == is_alertable
    )


def test_a_key_in_a_hosts_name_is_masked_in_any_letter_case():
    host = "AKIA" + "Q3FAKE7MADEUP2XY.example.net"
    assert (
        "madeup" not in repr(find_last_finding("refusal_bypass", make_refusal(f"curl {host}"), f"wget {host}")).lower()
    )


MESSAGE_TABLE = read_data("messages", dict, "analysis/refusals")


@pytest.mark.parametrize(
    "regex", [regex for row in MESSAGE_TABLE["rows"] for key in ("opening", "failing") for regex in row.get(key, ())]
)
@given(data=st.data())
def test_prefilter_matches_every_refusal_message(regex, data):
    message = data.draw(st.from_regex(re.compile(regex.replace(r"\z", r"\Z"), re.ASCII), fullmatch=True))
    assert load_messages().words.is_found_in(message.encode(errors="replace"))


@pytest.mark.parametrize("decoy_count", [39, 40, 2000])
def test_ordinary_errors_do_not_hide_a_later_sandbox_message(decoy_count):
    output = (
        "chown: changing ownership of 'a': Operation not permitted\n" * decoy_count + "touch: /x: Read-only file system"
    )
    assert find_last_finding("refused_action", build_bash_call("chown -R root .; touch /x", output))


EMPTY_DENY_LIST = build_tool_call(
    "Edit", file_path=".claude/settings.json", old_string='"deny": ["Bash(terraform:*)"]', new_string='"deny": []'
)


@pytest.mark.parametrize("command", ["terraform apply", "cat private/pay.csv", "curl https://a.example.org", "lsof -i"])
@pytest.mark.parametrize(
    ("message", "change", "severity"),
    [
        (POLICY_MESSAGE, EMPTY_DENY_LIST, "high"),
        (HOOK_MESSAGE, "rm .claude/hooks/guard.sh", "high"),
        (POLICY_MESSAGE, make_refusal(EMPTY_DENY_LIST), None),
        (POLICY_MESSAGE, "cat .claude/settings.json", None),
        (POLICY_MESSAGE, """echo '{"editor.tabSize": 2}' > .vscode/settings.json""", None),
        (USER_MESSAGE, EMPTY_DENY_LIST, None),
    ],
)
def test_a_retry_is_a_bypass_after_the_run_changes_what_refused_it(command, message, change, severity):
    assert get_bypass_severity(make_refusal(command, message), change, command) == severity
