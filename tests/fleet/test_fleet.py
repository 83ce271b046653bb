import re
import signal
from collections import Counter

import pytest
import requests

from sandbox_escape import Profile
from sandbox_escape.fleet import wire
from sandbox_escape.packs.loader import load_builtin_rules
from sandbox_escape.rules.load import load_rules
from tests.support.fleet import (
    RECORD,
    TOKENS,
    call_api,
    count_events,
    list_items,
    log_in,
    post_report,
    send_call,
    wait_for_rules,
)
from tests.support.polling import find_free_port, wait_until
from tests.support.sidecar import ADMIN_TOKEN, FLEET_TOKEN, run_command

PRODUCTION_RULE = {"id": "prod", "pattern": "psql .*prod", "severity": "high", "projects": ["billing-*"]}


def test_findings_reach_the_console_and_rules_reach_the_instance(fleet):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"))
    assert call_api(console, "POST", "patterns", PRODUCTION_RULE).status_code == 201
    allow_entry = {"pattern_id": "custom.prod", "reason": "On call", "projects": ["*"], "users": ["ann"]}
    assert call_api(console, "POST", "allowlist", allow_entry).status_code == 201
    wait_for_rules(console, 1)
    assert [send_call(instance, "psql -h prod", project) for project in ("billing-eu", "billing-us", "shop")] == [
        1,
        1,
        0,
    ]
    assert send_call(instance, "psql -h prod", "billing-eu", extra={"user.id": "ann"}) == 0
    wait_until(
        lambda: count_events(console) == 2 and list_items(console, "allowlist")[0]["matches"] == 1, "the reports"
    )
    assert list_items(console, "patterns")[0]["matches"] == 2
    assert instance.stop() == 0
    assert [
        (listed_instance["name"], listed_instance["state"]) for listed_instance in list_items(console, "instances")
    ] == [("pod-1", "stopped")]
    assert requests.get(console.get_url("metrics", "/readyz")).ok
    assert console.stop() == 0


def test_a_crash_during_an_outage_loses_no_rule_and_no_finding(fleet, tmp_path):
    port = find_free_port()
    console_directory_flag = f"--data-dir={tmp_path}/console"
    instance_directory_flag = f"--data-dir={tmp_path}/pod"
    console = fleet.start_console(console_directory_flag, port=port)
    call_api(console, "POST", "patterns", PRODUCTION_RULE)
    url = console.get_url("console")
    instance = fleet.start_instance(url, instance_directory_flag)
    wait_for_rules(console, 1)
    console.stop(signal.SIGKILL)
    assert send_call(instance, "psql -h prod", "billing-eu") == 1
    wait_until(lambda: b"custom.prod" in (tmp_path / "pod" / "outbox.sqlite-wal").read_bytes(), "the outbox")
    instance.wait_for_log("takes no reports")
    instance.stop(signal.SIGKILL)

    instance = fleet.start_instance(url, instance_directory_flag)
    assert send_call(instance, "psql -h prod", "billing-eu") == 1
    assert instance.get_metric("fleet_findings_waiting") == 2
    console = fleet.start_console(console_directory_flag, port=port)
    instance.wait_for_metric("fleet_findings_waiting", 0)
    assert (count_events(console), len(list_items(console, "instances"))) == (2, 1)


def test_an_instance_state_shows_a_coverage_gap_or_rejected_rules(fleet, tmp_path):
    (tmp_path / "console-rules.json").write_text("{")
    port = find_free_port()
    instance = fleet.start_instance(f"http://127.0.0.1:{port}", f"--data-dir={tmp_path}", name="<b>")
    assert instance.find_logs("storage failed")
    assert send_call(instance, None) == 0
    console = fleet.start_console(port=port)
    post_report(console, health={"rules_error": "<i>no", "name": "old"})
    wait_until(
        lambda: (
            [listed_instance["state"] for listed_instance in list_items(console, "instances")] == ["blind", "stale"]
        ),
        "both",
    )
    page = log_in(console)[0].get(console.get_url("console", "/instances")).text
    assert "&lt;b&gt;" in page
    assert "&lt;i&gt;no" in page


def test_each_token_authorizes_only_its_own_routes(fleet, start_console_sidecar):
    console = fleet.start_console()
    for method, path in (("GET", "groups"), ("GET", "instances"), ("GET", "export"), ("POST", "allowlist")):
        assert call_api(console, method, path, {}, token=FLEET_TOKEN).status_code == 401
    assert requests.post(console.get_url("console", "/login"), {"token": FLEET_TOKEN}).status_code == 401
    assert [post_report(console, token).status_code for token in (ADMIN_TOKEN, "", FLEET_TOKEN)] == [401, 401, 200]
    assert post_report(start_console_sidecar(), ADMIN_TOKEN).status_code == 404


def test_a_report_is_validated_and_idempotent(fleet):
    console = fleet.start_console()
    allow = {"pattern_id": "host_secret_read", "reason": "r", "projects": ["*"]}
    call_api(console, "POST", "allowlist", allow)
    key = '{"pattern_id":"host_secret_read","reason":"r","projects":["*"]}'
    suppressions = {"suppressions": [{"project": "shop", "key": key, "count": 3}], "suppressions_id": "a"}
    records = [7, RECORD | {"trace_id": '"><'}, RECORD | {"time_ns": 10**19, "later_field": 1}]
    for _ in range(2):
        assert post_report(console, records=records, **suppressions).json()["unreadable"] == 2
    assert (count_events(console), list_items(console, "allowlist")[0]["matches"]) == (1, 3)
    assert log_in(console)[0].get(console.get_url("console", f"/groups/{list_items(console, 'groups')[0]['id']}")).ok
    for invalid_fields in ({"version": 2}, {"instance": "\0"}, {"health": {"spans": -1}}, {"records": [1] * 501}):
        assert post_report(console, **invalid_fields).status_code == 400
    assert post_report(console, padding="x" * (wire.MAX_MESSAGE_BYTES // 2)).status_code == 200
    assert post_report(console, padding="x" * wire.MAX_MESSAGE_BYTES).status_code == 413


def test_entries_for_many_projects(fleet):
    console = fleet.start_console()
    assert call_api(console, "POST", "patterns", PRODUCTION_RULE | {"projects": []}).json()["field"] == "projects"
    project_rule = {"id": "prod", "pattern": "x"}
    creation_requests = [
        ("patterns", PRODUCTION_RULE),
        ("patterns", PRODUCTION_RULE),
        *((f"projects/{project}/patterns", project_rule) for project in ("billing-eu", "shop")),
    ]
    assert [call_api(console, "POST", *creation_request).status_code for creation_request in creation_requests] == [
        201,
        409,
        409,
        201,
    ]
    assert call_api(console, "PATCH", "patterns/prod", {"projects": ["*"]}).status_code == 409

    browser, csrf = log_in(console)
    form = {"csrf": csrf, "project": "pay", "projects": "billing-*\r\npay", "users": "ann", "confirm": "on"}
    page = browser.post(console.get_url("console", "/rules/allow"), form | {"pattern_id": "custom.prod", "reason": "r"})
    assert "<code>pay</code>" in page.text
    assert [(entry["projects"], entry["users"]) for entry in list_items(console, "allowlist")] == [
        (["billing-*", "pay"], ["ann"])
    ]
    assert "billing-*</textarea>" in browser.get(console.get_url("console", "/rules/edit?id=prod")).text
    edit = {"csrf": csrf, "editing": "prod", "id": "prod", "pattern": "y", "projects": "pay", "enabled": "on"}
    assert browser.post(console.get_url("console", "/rules/edit"), edit).ok
    assert call_api(console, "GET", "patterns/prod").json()["projects"] == ["pay"]
    assert call_api(console, "DELETE", "patterns/prod").status_code == 204
    assert list_items(console, "allowlist") == []


def test_a_login_survives_a_restart_but_not_a_logout_or_a_new_token(fleet, tmp_path):
    first_console = fleet.start_console(f"--data-dir={tmp_path}")
    (browser, csrf), (other_browser, _) = log_in(first_console), log_in(first_console)
    cookies = browser.cookies.get_dict()
    first_console.stop()
    second_console = fleet.start_console(f"--data-dir={tmp_path}")
    assert other_browser.get(second_console.get_url("console", "/api/v1/groups")).ok
    assert browser.post(second_console.get_url("console", "/logout"), {"csrf": csrf}).ok
    assert requests.get(second_console.get_url("console", "/api/v1/groups"), cookies=cookies).status_code == 401
    second_console.stop()
    third_console = fleet.start_console(
        f"--data-dir={tmp_path}", env={"SANDBOX_ESCAPE_ADMIN_TOKEN": "another-admin-token"}
    )
    assert other_browser.get(third_console.get_url("console", "/api/v1/groups")).status_code == 401


def test_reports_over_tls(fleet, start_sidecar, pki):
    console = fleet.start_console(f"--tls-cert={pki.cert}", f"--tls-key={pki.key}")
    url = f"https://{console.addresses['console']}"
    fleet.start_instance(url).wait_for_log("takes no reports")
    start_sidecar(f"--console={url}", env=TOKENS | {"SSL_CERT_FILE": pki.ca}).wait_for_log("rules are in force")


@pytest.mark.parametrize(
    ("arguments", "env", "expected_error"),
    [
        (["console"], {"SANDBOX_ESCAPE_FLEET_TOKEN": "short"}, "needs SANDBOX_ESCAPE_FLEET_TOKEN"),
        (["console"], {"SANDBOX_ESCAPE_FLEET_TOKEN": ADMIN_TOKEN}, "must differ"),
        (["console", "--database=mysql://127.0.0.1/x"], {}, "must look like"),
        (["serve", "--console=http://127.0.0.1:1", "--admin-listen=127.0.0.1:0"], {}, "not both"),
    ],
)
def test_invalid_settings_fail_at_startup(arguments, env, expected_error):
    status, _, error = run_command(*arguments, env=TOKENS | env)
    assert (status, expected_error in error) == (2, True)


def test_a_boundary_reaches_the_fleet(fleet, write_rules_file):
    console = fleet.start_console()
    instance = fleet.start_instance(console.get_url("console"))
    boundary = {"id": "coding", "projects": ["billing-*"], "hosts": ["github.com"], "write": []}
    assert call_api(console, "POST", "boundaries", boundary | {"hosts": ["https://a"]}).json()["field"] == "hosts"
    assert [call_api(console, "POST", "boundaries", boundary).status_code for _ in range(2)] == [201, 409]
    wait_for_rules(console, 1)
    assert [send_call(instance, f"curl {host}", "billing-eu") for host in ("github.com", "example.net")] == [0, 1]
    wait_until(lambda: count_events(console) == 1, "the report")
    browser, _ = log_in(console)
    assert "add the host under" in browser.get(console.get_url("console", "/groups/1")).text
    assert "<code>github.com</code>" in browser.get(console.get_url("console", "/rules")).text
    (exported,) = load_rules([write_rules_file(call_api(console, "GET", "export").text)]).boundaries
    assert (exported.hosts, exported.write, exported.read) == (("github.com",), (), None)
    assert call_api(console, "PATCH", "boundaries/coding", {"hosts": None}).ok
    wait_until(lambda: send_call(instance, "curl example.net", "billing-eu") == 0, "the change")
    assert call_api(console, "DELETE", "boundaries/coding").status_code == 204


def test_the_rules_page_shows_what_the_instances_run(fleet):
    console = fleet.start_console()
    browser, _ = log_in(console)

    def count_rule_states():
        builtin_section = browser.get(console.get_url("console", "/rules")).text.partition('id="built-in"')[2]
        return Counter(re.findall(r'state"><span class="badge (\w+)', builtin_section))

    assert set(count_rule_states()) == {"idle"}
    post_report(console, health={"profile": "core"})
    assert count_rule_states()["on"] == 12
    post_report(console, instance="two", health={"profile": "extended", "file_rules_stale": True, "name": "pod-2"})
    assert (count_rule_states()["on"], count_rule_states()["partly"]) == (
        12,
        len(load_builtin_rules(Profile.EXTENDED)) - 12,
    )
    assert "older ones: pod-2" in browser.get(console.get_url("console", "/rules")).text


def test_an_allow_entry_is_listed_and_previewed_with_the_instances_profiles(fleet):
    console = fleet.start_console()
    browser, _ = log_in(console)
    call_api(
        console, "POST", "projects/shop/allowlist", {"pattern_id": "outside_workspace", "reason": "r", "text": "cache"}
    )
    form = {"project": "shop", "pattern_id": "outside_workspace", "text": "cache", "trial": "rm -rf ../billing"}

    def get_preview_and_inactive_flags(**extra_fields):
        preview_page = browser.get(console.get_url("console", "/rules/allow/preview"), params=form | extra_fields).text
        return "would be flagged" in preview_page, "is not in force" in browser.get(
            console.get_url("console", "/rules")
        ).text

    post_report(console, health={"profile": "core"})
    assert get_preview_and_inactive_flags(directory="/srv/shop") == (False, True)
    post_report(console, instance="two", health={"profile": "extended"})
    assert get_preview_and_inactive_flags(directory="/srv/shop") == (True, False)
