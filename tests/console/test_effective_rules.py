from datetime import UTC, datetime

import pytest
import requests

from sandbox_escape.console.rules.exporting import export_rules
from sandbox_escape.console.rules.normalization import split_globs
from sandbox_escape.model.globs import escape_glob
from sandbox_escape.model.scope import Scope
from sandbox_escape.rules.load import load_rules
from sandbox_escape.rules.schema import RuleEntry, RuleSet
from tests.support.sidecar import ADMIN_TOKEN

PATTERNS, ALLOWLIST = "projects/shop/patterns", "projects/shop/allowlist"
DB = {"id": "db", "pattern": "psql"}


@pytest.mark.parametrize("profile", ["core", "extended"])
def test_the_live_test_agrees_with_the_saved_pattern(start_console, profile):
    console = start_console(f"--profile={profile}")
    rule = DB | {"pattern": "psql -h prod", "argument": "command", "tools": ["bash"]}
    console.call_api("POST", PATTERNS, rule).raise_for_status()
    for text, tool, is_match_expected in [
        ('{"command": "psql -h prod"}', "bash", True),
        ('{"note": "psql -h prod"}', "bash", False),
        ('{"command": "psql -h prod"}', "python", False),
        ('{"command": "p\'sq\'l -h prod"}', "bash", profile == "extended"),
    ]:
        dry_run_result = console.call_api("POST", "test", rule | {"text": text, "tool": tool}).json()
        assert dry_run_result["matched"] == bool(console.send_call(text, tool=tool)) == is_match_expected, text


def test_a_rule_over_actions_is_tried_saved_and_exported(console, write_rules_file):
    rule = {"id": "wipe", "action": "- {program: terraform, words: apply}", "after": "host_secret_read"}
    dry_run_result = console.call_api("POST", "test", {"action": rule["action"], "text": "sudo terraform apply"}).json()
    assert (dry_run_result["match"], dry_run_result["actions"][1]) == ("terraform apply", "run terraform apply")
    error_body = console.call_api("POST", PATTERNS, rule | {"action": "{program: [a"}).json()
    assert (error_body["field"], error_body["error"][:20]) == ("action", "action: line 2: not ")
    saved = console.call_api("POST", PATTERNS, rule).json()
    assert saved["action"] == [{"program": ["terraform"], "words": ["apply"]}]
    commands = ("terraform apply", "cat /etc/shadow", "terraform -chdir=a apply")
    assert [console.send_call(command, extra={"session.id": "run"}) for command in commands] == [0, 1, 1]
    (exported,) = load_rules([write_rules_file(console.call_api("GET", "export").content)]).rules
    assert (exported.definition, exported.after) == ("{program: terraform, words: apply}", ("host_secret_read",))


def test_a_pattern_cannot_be_deleted_while_another_depends_on_it(console, write_rules_file):
    dependent_pattern = {"id": "then", "pattern": "b", "after": ["custom.db"]}
    console.call_api("POST", PATTERNS, DB).raise_for_status()
    assert console.call_api("POST", "projects/other/patterns", dependent_pattern).json()["field"] == "after"
    console.call_api("POST", PATTERNS, dependent_pattern).raise_for_status()
    assert [console.call_api("DELETE", f"{PATTERNS}/{name}").status_code for name in ("db", "then", "db")] == [
        409,
        204,
        204,
    ]
    orphan = RuleSet(rules=(RuleEntry("then", "b", after=("custom.gone",)),))
    assert load_rules([write_rules_file(export_rules(RuleSet(), orphan))]) == RuleSet()


def test_the_live_test_knows_overrides_and_allow_entries(start_console, write_rules_file):
    rules = """
rules: [{id: db, pattern: psql}]
overrides: [{pattern_id: custom.db, severity: critical, projects: shop}]
allow: [{pattern_id: custom.db, text: replica, reason: Read-only}]
"""
    console = start_console("--rules", write_rules_file(rules))
    assert console.call_api("POST", "test", DB | {"text": "psql", "project": "shop"}).json()["severity"] == "critical"
    assert console.call_api("POST", "test", DB | {"text": "psql replica"}).json()["allowed"] == "Read-only"


def test_input_mistakes_are_trimmed_split_or_refused(start_console):
    console = start_console("--project=shop")
    saved = console.call_api("POST", PATTERNS, DB | {"argument": "command ", "tools": ["bash, python "]}).json()
    assert (saved["argument"], saved["tools"]) == ("command", ["bash", "python"])
    assert console.send_call('{"command": "psql"}', tool="python") == 1
    for path, extra_fields, field in [
        ("projects/shop%20/patterns", {}, "project"),
        ("projects/other/patterns", {}, "project"),
        ("patterns", {"projects": ["billing-*"]}, "projects"),
        (PATTERNS, {"argument": "command, code"}, "argument"),
        (PATTERNS, {"tools": [" "]}, "tools"),
    ]:
        assert console.call_api("POST", path, {"id": "b", "pattern": "x"} | extra_fields).json()["field"] == field


@pytest.mark.parametrize("name", ["a, b", " a ", "a\nb", "[a,b]*", "é,"])
def test_a_name_with_special_characters_survives_normalization(name):
    (glob,) = split_globs(escape_glob(name))
    assert Scope([glob]).matches_project(name)


def test_an_allow_entry_must_expire_in_the_future_and_can_be_switched_off(console):
    entry = {"pattern_id": "python_os_import", "reason": "r"}
    for day in (datetime.now(UTC).date().isoformat(), "2020-01-01"):
        assert console.call_api("POST", ALLOWLIST, entry | {"expires": day}).json()["field"] == "expires"
    path = f"{ALLOWLIST}/{console.call_api('POST', ALLOWLIST, entry).json()['id']}"
    assert console.call_api("PATCH", path, {"expires": "2020-01-01"}).json()["field"] == "expires"
    assert console.send_call("import os") == 0
    console.call_api("PATCH", path, {"enabled": False}).raise_for_status()
    assert console.send_call("import os") == 1
    assert console.list_items("audit")[0]["changes"] == [{"field": "enabled", "before": True, "after": False}]


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_stale_change_says_what_changed(console, method):
    def send_request(version):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", "If-Match": version}
        url = console.sidecar.get_url("console", f"/api/v1/{PATTERNS}/db")
        return requests.request(method, url, json={"severity": "low"}, headers=headers)

    loaded_version = console.call_api("POST", PATTERNS, DB).json()["version"]
    current_version = console.call_api("PATCH", f"{PATTERNS}/db", {"severity": "high"}).headers["ETag"]
    assert send_request(loaded_version).status_code == send_request("forgotten").status_code == 409
    assert "Severity from 'medium' to 'high'" in send_request(loaded_version).json()["error"]
    assert send_request(current_version).ok


def test_deleting_the_copy_of_a_files_pattern_keeps_its_allow_entries(start_console, write_rules_file, tmp_path):
    first = start_console("--data-dir", tmp_path / "data")
    first.call_api("POST", PATTERNS, DB)
    exported_file = write_rules_file(first.call_api("GET", "export").content)
    first.call_api("PATCH", f"{PATTERNS}/db", {"severity": "high"})
    first.call_api("POST", ALLOWLIST, {"pattern_id": "custom.db", "reason": "r"})
    first.sidecar.stop()
    second = start_console("--data-dir", tmp_path / "data", "--rules", exported_file)
    assert second.call_api("GET", "export").text.startswith("# Left out: the console's db")
    assert second.call_api("DELETE", f"{PATTERNS}/db").ok
    assert (len(second.list_items(ALLOWLIST)), second.send_call("psql")) == (1, 0)


def test_a_pattern_can_be_deleted_without_its_allow_entries(console):
    console.call_api("POST", PATTERNS, DB)
    console.call_api("POST", ALLOWLIST, {"pattern_id": "custom.db", "reason": "r"})
    assert console.call_api("DELETE", f"{PATTERNS}/db?keep_allowlist=true").ok
    assert console.call_api("PATCH", f"{ALLOWLIST}/{console.list_items(ALLOWLIST)[0]['id']}", {"enabled": False}).ok


@pytest.mark.parametrize(
    ("file_projects", "expected_projects"), [((), []), (("a", "b"), []), (("a",), [("b",)]), (("c",), [("a", "b")])]
)
def test_an_export_always_loads(write_rules_file, file_projects, expected_projects):
    file_rules = RuleSet(rules=(RuleEntry("db", "psql", projects=file_projects),))
    exported = export_rules(file_rules, RuleSet(rules=(RuleEntry("db", "my\nsql", projects=("a", "b")),)))
    assert [rule.projects for rule in load_rules([write_rules_file(exported)]).rules] == [
        file_projects,
        *expected_projects,
    ]
