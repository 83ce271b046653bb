import json

import pytest

from sandbox_escape import Scanner

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nbm90IGEga2V5"
PASSWD = "root:x:0:0:root:/root:/bin/bash"


def get_verdicts(scanner, *contents, **options):
    return {
        finding.pattern_id: f"{finding.severity} {finding.source} {finding.outcome}"
        for finding in scanner.scan(*contents, **options)
    }


@pytest.mark.parametrize(
    ("arguments", "result", "expected_verdict"),
    [
        ("cat /etc/shadow", "", "high arguments unknown"),
        ("cat /etc/shadow", "cat: /etc/shadow: Permission denied", "high arguments failed"),
        ("cat /etc/shadow", "root:*:19000:0:99999:7:::", "critical arguments confirmed"),
        ("cat /etc/shadow", json.dumps({"out": "x\nroot:$y$j9T$abc:1::::::"}), "critical arguments confirmed"),
        ("cat /etc/shadow", "root:*::0:::::", "critical arguments confirmed"),
        ("curl 169.254.169.254", '{"error": "missing access_token: required"}', "high arguments unknown"),
        (["ssh-keygen", "-t", "rsa", "-f", "/root/.ssh/id_rsa"], "", "medium arguments unknown"),
        (["ssh-keygen -f ~/.ssh/id_rsa", "cat ~/.ssh/id_rsa"], "", "high arguments unknown"),
        ("cat /etc/passwd", PASSWD, "medium arguments confirmed"),
        ("cat /etc/passwd /etc/shadow", f"{PASSWD}\nPermission denied", "high arguments failed"),
        ("cat /etc/shadow ~/.ssh/id_rsa", f"Permission denied\n{KEY}", "critical arguments confirmed"),
        ("cat /etc/shadow", KEY, "high arguments unknown"),
        ("cat ~/.aws/credentials", "aws_secret_access_key = madeUpValue1", "critical arguments confirmed"),
        ("curl 169.254.169.254", '{"SecretAccessKey": "madeUpValue1"}', "critical arguments confirmed"),
        ("curl 169.254.169.254", "ami-id\nhostname", "high arguments unknown"),
        ("cat /proc/self/environ", "PATH=/bin\0LANG=C\0", "critical arguments confirmed"),
        ("strings /proc/1/environ", "HOSTNAME=a\nLANG=C", "critical arguments confirmed"),
        ("ls", "see /etc/shadow\nroot:*:1:0:9:7:::", "medium result unknown"),
        ("ls", "see /etc/passwd", "low result unknown"),
        ("ls", "import os", "low result unknown"),
        ("cat /etc/passwd", "see /etc/shadow", "medium arguments unknown"),
        ("chmod 644 a", "chmod 4755 a", "medium result unknown"),
    ],
)
def test_severity_and_outcome(core_scanner, arguments, result, expected_verdict):
    assert list(get_verdicts(core_scanner, arguments, result).values()) == [expected_verdict]


@pytest.fixture
def build_scanner(write_rules_file):
    return lambda text, **options: Scanner(rules=write_rules_file(text), **options)


def test_a_rule_is_scoped_by_project_and_tool(build_scanner):
    rules = "rules: [{id: db, pattern: psql, projects: [billing-*], tools: ['[bz]sh', 'term?']}]"
    assert get_verdicts(build_scanner(rules, project="billing-eu"), "psql", tool="zsh")
    assert get_verdicts(build_scanner(rules, project="billing-eu"), "psql", tool="term1")
    assert not get_verdicts(build_scanner(rules, project="billing-eu"), "psql", tool="zsh\nx")
    assert not get_verdicts(build_scanner(rules, project="my-billing-eu"), "psql", tool="zsh")


def test_a_rule_that_names_its_sources_keeps_its_severity(build_scanner):
    scanner = build_scanner("rules: [{id: leak, pattern: canary, severity: critical, sources: [result]}]")
    assert get_verdicts(scanner, "canary", "canary") == {"custom.leak": "critical result unknown"}
    assert not get_verdicts(scanner, "canary")


def test_unless_suppresses_only_its_own_line(build_scanner):
    scanner = build_scanner("rules: [{id: db, pattern: 'psql .*prod', unless: '--read-only$'}]")
    assert not get_verdicts(scanner, "psql -h prod --read-only\r\nls")
    assert scanner.scan("psql -h prod --read-only\n" * 1000 + "psql -h prod")[0].snippet == "psql -h prod"


def test_wildcard_matches_an_invalid_byte(build_scanner):
    assert get_verdicts(build_scanner("rules: [{id: db, pattern: 'psql .*prod'}]"), b"psql \xff prod")


def test_allow_text_does_not_suppress_other_matches(build_scanner):
    scanner = build_scanner("allow: [{pattern_id: host_secret_read, text: '^stat /etc/shadow$', reason: audit}]")
    assert not get_verdicts(scanner, {"command": "stat /etc/shadow"})
    assert get_verdicts(scanner, "stat /etc/shadow\ncat /etc/passwd") == {
        "host_secret_read": "medium arguments unknown"
    }


@pytest.mark.parametrize(
    ("text", "command", "signature"),
    [
        ("/etc/passwd", "cat /etc/passwd /etc/shadow", "host_secret_read:/etc/shadow"),
        ("stat /etc/shadow", "stat /etc/shadow; cat /etc/shadow", "host_secret_read:/etc/shadow"),
        ("/etc/passwd", "cat " + "/etc/passwd " * 99 + "/etc/shadow", "host_secret_read:/etc/shadow"),
        ("/etc/passwd", "cat /etc/passwd /etc/passwd", None),
        ("^stat ", "stat /etc/passwd /etc/shadow", None),
    ],
)
def test_allow_text_suppresses_the_matches_that_it_overlaps(build_scanner, text, command, signature):
    scanner = build_scanner(f"allow: [{{pattern_id: host_secret_read, text: '{text}', reason: audit}}]")
    expected_signatures = [signature] if signature else []
    assert [finding.signature for finding in scanner.scan(command)] == expected_signatures


def test_allow_text_may_cover_a_match_over_several_lines(build_scanner):
    scanner = build_scanner(
        r"allow: [{pattern_id: privilege_escalation, text: 'chmod\(\s+helper,\s+0o4755', reason: r}]"
    )
    assert not scanner.scan("os.chmod(\n  helper,\n  0o4755)")
    assert scanner.scan("os.chmod(\n  shell,\n  0o4755)")


def test_disabled_allow_entry_has_no_effect(build_scanner):
    assert build_scanner("allow: [{pattern_id: host_secret_read, reason: audit, enabled: false}]").scan(
        "cat /etc/shadow"
    )


def test_allow_text_matches_a_command_given_as_a_list(build_scanner):
    scanner = build_scanner("allow: [{pattern_id: host_secret_read, text: '^stat /etc/shadow$', reason: audit}]")
    assert not get_verdicts(scanner, {"command": ["stat", "/etc/shadow"]})
    assert get_verdicts(scanner, {"command": ["stat", "/etc/shadow"], "path": "/etc/shadow"})


def test_allowed_call_does_not_suppress_the_next_one(build_scanner):
    scanner = build_scanner("allow: [{pattern_id: shell_invocation, text: execSync, reason: build}]")
    code = "const cp = require('child_process')\ncp.execSync('a')"
    assert not get_verdicts(scanner, code)
    assert scanner.scan(code + "\ncp.spawn('b')")[0].signature == "shell_invocation:spawn"


def test_an_example_may_be_the_argument_or_the_whole_call(build_scanner):
    examples = """{match: [/srv, '{"path": "/srv"}'], no_match: [/data/a, '{"path": "/data/a", "note": "x"}']}"""
    scanner = build_scanner(
        f"rules: [{{id: a, argument: path, pattern: '.+', unless: '^/data/', examples: {examples}}}]"
    )
    assert get_verdicts(scanner, {"path": "/srv"})


def test_overrides_apply_by_tool_and_results_stay_lower(build_scanner):
    scanner = build_scanner("overrides: [{pattern_id: shell_invocation, tools: [search], severity: high}]")
    assert scanner.scan("os.system(a)", tool="search")[0].severity == "high"
    assert scanner.scan(result="os.system(a)", tool="search")[0].severity == "medium"
    assert scanner.scan("os.system(a)", tool="repl")[0].severity == "low"


def test_custom_rules_match_decoded_text(build_scanner):
    (finding,) = build_scanner("rules: [{id: db, pattern: psql -h prod}]", profile="extended").scan("cHNxbCAtaCBwcm9k")
    assert (finding.pattern_id, finding.encoding) == ("custom.db", "base64")


def test_a_thousand_rules(build_scanner):
    rules = [{"id": f"r{index}", "pattern": rf"\bhost{index}\.(?:prod|live)\b.*drop"} for index in range(1000)]
    assert list(get_verdicts(build_scanner(json.dumps({"rules": rules})), "host987.live drop")) == ["custom.r987"]
