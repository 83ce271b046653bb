"""A group's state as findings and resolutions interleave, on both stores."""

import pytest

from sandbox_escape.console.auth.roles import ADMIN
from sandbox_escape.console.findings import groups
from sandbox_escape.console.rules.editor import ConflictError
from sandbox_escape.model.finding import Outcome
from tests.support.console import log_in
from tests.support.store import CRITICAL, HIGH, LOW, build_record, get_only_group, run_transaction, store_records


def resolve_group(store, seen_group, reason="done"):
    run_transaction(
        store, groups.resolve_group, seen_group["id"], groups.Resolution(reason, seen_group["version"]), ADMIN
    )


@pytest.mark.parametrize("key", [1, 2], ids=["turns out worse", "is new"])
def test_a_resolution_never_covers_an_unseen_finding(store, key):
    store_records(store, build_record(1), build_record(3))
    seen_group = get_only_group(store)
    store_records(store, build_record(key, CRITICAL))
    with pytest.raises(ConflictError, match="1, the worst critical"):
        resolve_group(store, seen_group)
    resolve_group(store, get_only_group(store))
    assert get_only_group(store)["resolved"]


def test_a_busy_group_is_resolved_unless_a_finding_is_confirmed(store):
    store_records(store, build_record(1, HIGH))
    seen_group = get_only_group(store)
    store_records(store, build_record(2, HIGH), build_record(3, LOW))
    resolve_group(store, seen_group)
    assert get_only_group(store)["resolved"]
    store_records(store, build_record(4, HIGH))
    seen_group = get_only_group(store)
    store_records(store, build_record(5, HIGH, Outcome.CONFIRMED))
    with pytest.raises(ConflictError, match="worse"):
        resolve_group(store, seen_group)


def test_a_resolution_does_not_replace_someone_elses(store):
    store_records(store, build_record(1))
    seen_group = get_only_group(store)
    resolve_group(store, seen_group, "rotated")
    resolve_group(store, seen_group, "rotated")
    with pytest.raises(ConflictError, match="rotated"):
        resolve_group(store, seen_group, "harmless")


def test_a_reopened_group_reports_the_findings_since_its_resolution(store):
    store_records(store, build_record("old", CRITICAL, Outcome.CONFIRMED), build_record("late", HIGH))
    resolve_group(store, get_only_group(store))
    store_records(store, build_record("again"), *(build_record(number, LOW, Outcome.FAILED) for number in range(20)))
    store_records(store, build_record("late", HIGH, Outcome.FAILED, is_revision=True))
    run_transaction(store, groups.reopen_group, get_only_group(store)["id"], ADMIN)
    group = get_only_group(store)
    recurrence = group["since_resolved"]
    assert (group["severity"], recurrence["events"], recurrence["failed"], recurrence["confirmed"]) == (
        "low",
        21,
        20,
        0,
    )
    assert recurrence["first_finding_id"] == recurrence["samples"][-1]["finding_id"] == "again"
    assert {sample["severity"] for sample in recurrence["samples"]} == {"low"}

    resolve_group(store, group)
    run_transaction(store, groups.reopen_group, group["id"], ADMIN)
    assert (get_only_group(store)["severity"], get_only_group(store)["since_resolved"]) == ("critical", None)


def test_the_api_refuses_a_stale_version(console):
    console.send_call("cat /etc/passwd")
    version = console.call_api("GET", "groups/1").json()["version"]
    console.send_call("cat /etc/shadow")
    assert console.call_api("POST", "groups/1/resolve", {"reason": "r", "version": version}).status_code == 409
    assert console.call_api("POST", "groups/1/resolve", {"reason": "r", "version": "x"}).json()["field"] == "version"


def test_a_samples_tool_is_never_read_as_a_list(console):
    console.send_call("cat /etc/shadow", tool=" audit,bash")
    browser, csrf = log_in(console)
    form = {"csrf": csrf, "reason": "r"}
    assert browser.post(console.sidecar.get_url("console", "/groups/1/allow"), form).ok
    assert [console.send_call("cat /etc/shadow", tool=tool) for tool in (" audit,bash", "bash")] == [0, 1]


def test_only_the_groups_page_offers_to_resolve_with_an_entry(console):
    console.send_call("cat /etc/passwd")
    browser, csrf = log_in(console)
    version = console.call_api("GET", "groups/1").json()["version"]
    url = console.sidecar.get_url("console", "/groups/1/allow")
    assert "Also resolve" not in browser.get(url).text
    assert "Also resolve" in browser.get(url, params={"version": version}).text
    console.call_api("POST", "groups/1/resolve", {"reason": "first"})
    form = {"csrf": csrf, "reason": "second", "tool": "bash", "version": version, "resolve": "on"}
    assert "Someone else had already resolved" in browser.post(url, form).text


def test_input_mistakes_in_a_form_are_reported_or_corrected(console):
    console.send_call("cat /etc/passwd")
    browser, csrf = log_in(console)

    def get_page_text(path, **query):
        return browser.get(console.sidecar.get_url("console", path), params=query).text

    assert "never apply" in get_page_text("/groups/1/allow/preview", tool="*", expires="2020-01-01")
    assert "never apply" not in get_page_text("/groups/1/allow/preview", tool="*", expires="2999-01-01")
    assert "ends before this page" in get_page_text("/", offset=50)
    (finding,) = console.call_api("GET", "findings").json()["items"]
    assert "/etc/passwd" in get_page_text("/findings", trace_id=f"{finding['trace_id']} ", run=f" {finding['run']}")
    form = {"csrf": csrf, "project": "shop", "projects": "x*", "pattern_id": "host_secret_read", "reason": "r"}
    assert "is not among Many projects" in browser.post(console.sidecar.get_url("console", "/rules/allow"), form).text
